"""The schema of a Pydantic model or a dataclass, made as strict as the class is.

Pydantic's own schema allows keys that the class would drop, and leaves out some of what it checks. Each such check is
put in keywords that exprgen enforces, or else the field is refused.
"""

import re
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from exprgen.constraints.schemas.formats import CLOCK_WITH_SECONDS, DATE, IPV4
from exprgen.constraints.schemas.keywords import PLACES, REFUSAL
from exprgen.errors import GrammarError, one_line

Schema = dict[str, Any]

_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_NUMERIC = (*_BOUNDS, "multiple_of", "max_digits", "decimal_places")
_FLOAT_DIGITS = 15
_LABEL, _LAST_LABEL = "[a-z0-9]+(-[a-z0-9]+)*", "[a-z][a-z0-9]*(-[a-z0-9]+)*"
_PORT = "[0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}"
_HOST = rf"://(({_LABEL}\.)*{_LAST_LABEL}|{IPV4})(:({_PORT}))?([/?#]|$)"
_RESERVED_DOMAINS = "arpa|invalid|local|localhost|onion|test"
_EMAIL = rf"^[\w+-]+(\.[\w+-]+)*@({_LABEL}\.)+(?!({_RESERVED_DOMAINS})$)[a-z]{{2,}}$"
_LONGEST_EMAIL = 64  # then no part of it passes its own limit
_PLAIN_DECIMAL = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
_KEYS = {
    "int": "^(0|-?[1-9][0-9]{0,17})$",
    "float": _PLAIN_DECIMAL,
    "decimal": _PLAIN_DECIMAL,
    "bool": "^(true|false)$",
}
_UNENFORCED_TYPES = {"complex", "fraction", "json"}
_UNENFORCED_FORMATS = {
    *("base64", "base64url", "color", "directory-path", "file-path", "multi-host-uri", "name-email", "zoneinfo"),
    *(f"ipv{version}{kind}" for version in ("4", "6", "any") for kind in ("interface", "network")),
}


def schema_of_class(kind: Any) -> Schema:
    try:
        return _adapter(kind).json_schema(schema_generator=_Strict)
    except PydanticUserError as error:
        raise GrammarError(f"{getattr(kind, '__name__', kind)} has no JSON Schema: {one_line(error)}") from None


def instance_of(kind: Any, text: str) -> Any:
    return _adapter(kind).validate_json(text)


_adapter = lru_cache(maxsize=64)(TypeAdapter)


class _Strict(GenerateJsonSchema):
    """Each method is given Pydantic's core schema of one type."""

    def generate_inner(self, schema: Any) -> Schema:
        result, kind = super().generate_inner(schema), schema.get("type")
        if kind in _UNENFORCED_TYPES or result.get("format") in _UNENFORCED_FORMATS:
            return _refused(f"Pydantic checks its type, {result.get('format', kind)}, in code")
        if kind in ("date", "datetime", "time", "timedelta") and schema.keys() & {*_BOUNDS, "now_op"}:
            return _refused(f"it limits a {kind}")
        if _is_path(schema.get("validation_alias")):
            return _refused("its alias is a path")
        if result.get("format") == "email":
            result |= {"allOf": [{"pattern": _EMAIL, "maxLength": _LONGEST_EMAIL}]}
        # A limit after a validator, or on a union, keeps Pydantic's name, or is given as if for a string.
        if kind == "function-after" and result.get("type") != "string":
            for side in ("min", "max"):
                if (length := result.get(f"{side}Length")) is not None:
                    result |= {f"{side}Items": length, f"{side}Properties": length}
        return _with_limits(result, {name: result.pop(name) for name in _NUMERIC if name in result})

    def model_schema(self, schema: Any) -> Schema:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> Schema:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _closed(super().typed_dict_schema(schema))

    def default_schema(self, schema: Any) -> Schema:
        """Without the default, which need not be JSON."""
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> Schema:
        result, keys = super().dict_schema(schema), schema.get("keys_schema", {})
        if keys.keys() & _NUMERIC:
            return _refused("it limits the numbers in its keys")
        if pattern := _KEYS.get(keys.get("type")):
            result["propertyNames"] = {"pattern": pattern}
        return _closed(result) if "patternProperties" in result else result

    def tagged_union_schema(self, schema: Any) -> Schema:
        """The tag is needed even where it has a default."""
        result = super().tagged_union_schema(schema)
        return result | {"required": [result["discriminator"]["propertyName"]]} if "discriminator" in result else result

    def chain_schema(self, schema: Any) -> Schema:
        """A pattern after a validator is a step of its own."""
        first, *later = schema["steps"]
        of_strings = [step["schema"] for step in later if step.get("schema", {}).get("type") == "str"]
        return {"allOf": [self.generate_inner(step) for step in (first, *of_strings)]}

    def str_schema(self, schema: Any) -> Schema:
        options = ("min_length", "max_length", "strip_whitespace")
        of_model = {name: value for name in options if (value := getattr(self._config, f"str_{name}"))}
        result = super().str_schema(schema := of_model | schema)
        if schema.get("strip_whitespace") and schema.keys() & {"min_length", "pattern"}:
            result["not"] = {"pattern": r"^\s|\s$"}
        return result

    def bytes_schema(self, schema: Any) -> Schema:
        """Its limit counts bytes, and the schema's characters."""
        return super().bytes_schema(schema) | ({"pattern": r"^[\x00-\x7f]*$"} if "max_length" in schema else {})

    def decimal_schema(self, schema: Any) -> Schema:
        return _with_limits({"type": "number"}, {name: schema[name] for name in _NUMERIC if name in schema})

    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": f"^{DATE}T{CLOCK_WITH_SECONDS}$"}
        return super().datetime_schema(schema)

    def url_schema(self, schema: Any) -> Schema:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or [])) or "(?!file:)[a-z][a-z0-9]*"
        result: Schema = super().url_schema(schema) | {"pattern": f"^({schemes}){_HOST}"}
        if "maxLength" in result:
            result["maxLength"] -= 1  # Pydantic may add a slash
        return result


def _with_limits(schema: Schema, limits: dict[str, Any]) -> Schema:
    """Pydantic's limits on a number, as keywords."""
    try:
        numbers = {name: Decimal(str(value)) for name, value in limits.items()}
    except InvalidOperation:
        return _refused("it limits something that is no number")
    keywords = _BOUNDS | {"multiple_of": "multipleOf"}
    parts: list[Schema] = [
        {keywords[name]: int(number) if number == number.to_integral_value() else float(number)}
        for name, number in numbers.items()
        if name in keywords and number.is_finite()
    ]
    places, digits = limits.get("decimal_places"), limits.get("max_digits")
    if digits is not None:
        splits = range(min(digits, _FLOAT_DIGITS) + 1) if places is None else [places]
        wholes = {count: 10 ** (digits - count) for count in splits}
        options = [{PLACES: count, "exclusiveMinimum": -top, "exclusiveMaximum": top} for count, top in wholes.items()]
        parts.append({"anyOf": options})
    elif places is not None:
        parts.append({PLACES: places})
    return {"allOf": [schema, *parts]} if parts else schema


def _is_path(alias: Any) -> bool:
    """Whether every choice of the alias leads into some other value."""
    if not isinstance(alias, list):
        return False
    return all(len(path) > 1 for path in (alias if isinstance(alias[0], list) else [alias]))


def _refused(reason: str) -> Schema:
    return {REFUSAL: reason}


def _closed(schema: Schema) -> Schema:
    if "properties" in schema or "patternProperties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
