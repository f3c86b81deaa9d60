"""The schema of a Pydantic model or a dataclass, made as strict as the class is."""

import re
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from exprgen.errors import GrammarError, one_line

_HOST = r"://[a-z][a-z0-9]*(-[a-z0-9]+)*(\.[a-z][a-z0-9]*(-[a-z0-9]+)*)*(:[0-9]{1,4})?([/?#]|$)"
_KEYS = {"int": "^(0|-?[1-9][0-9]{0,17})$", "float": r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$", "bool": "^(true|false)$"}


def schema_of_class(kind: Any) -> dict[str, Any]:
    try:
        return _adapter(kind).json_schema(schema_generator=_Strict)
    except PydanticUserError as error:
        raise GrammarError(f"{getattr(kind, '__name__', kind)} has no JSON Schema: {one_line(error)}") from None


def instance_of(kind: Any, text: str) -> Any:
    return _adapter(kind).validate_json(text)


_adapter = lru_cache(maxsize=64)(TypeAdapter)


class _Strict(GenerateJsonSchema):
    """Pydantic's own schema allows keys that the class would drop, and some values that it would refuse."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().typed_dict_schema(schema))

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        result = super().dict_schema(schema)
        if pattern := _KEYS.get(schema.get("keys_schema", {}).get("type")):
            result["propertyNames"] = {"pattern": pattern}
        return _closed(result) if "patternProperties" in result else result

    def url_schema(self, schema: Any) -> dict[str, Any]:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or [])) or "[a-z]+"
        return {**super().url_schema(schema), "pattern": f"^({schemes}){_HOST}"}


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    if "properties" in schema or "patternProperties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
