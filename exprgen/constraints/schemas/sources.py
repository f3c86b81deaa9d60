"""`exprgen.json_schema`: a schema in any of the forms that users have it in."""

import json
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeAliasType, cast, get_origin

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.schemas.syntax import MAX_SCHEMA_LENGTH, build_schema
from exprgen.engine.rules.rule import Rules
from exprgen.errors import GrammarError, one_line


def json_schema(schema: dict[str, Any] | bool | str | PathLike[str] | type) -> Constraint:
    """JSON that is valid under a schema: a dict, JSON text, a file, a Pydantic model or a dataclass.

    An output's `value` is the parsed JSON, or an instance of the class.
    """
    if is_class(schema):
        return _of_class(cast(type, schema))
    if isinstance(schema, PathLike):
        schema = _parsed(_read(Path(schema)), f"the schema {schema}")
    elif isinstance(schema, str):
        if schema.endswith(".json") and len(schema.split()) == 1:
            raise GrammarError(f"a str is read as the schema itself; for the file, pass Path({schema!r})")
        schema = _parsed(schema.removeprefix("\ufeff"), "the schema")
    return _of_text(_as_text(schema))


def is_class(source: object) -> bool:
    """Also such as `list[Person]`."""
    return isinstance(source, type | TypeAliasType) or get_origin(source) is not None


@lru_cache(maxsize=16)
def _of_text(text: str) -> Constraint:
    return Constraint(Rules(partial(build_schema, text)), json.loads)


@lru_cache(maxsize=16)
def _of_class(kind: Any) -> Constraint:
    from exprgen.constraints.schemas.classes import instance_of, schema_of_class  # Pydantic is slow to import

    return Constraint(Rules(partial(build_schema, _as_text(schema_of_class(kind)))), partial(instance_of, kind))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(8 * MAX_SCHEMA_LENGTH + 1)
    except OSError as error:
        raise GrammarError(f"cannot read the schema {path}: {one_line(error)}") from None


def _parsed(text: str | bytes, name: str) -> Any:
    if len(text) > 8 * MAX_SCHEMA_LENGTH:
        _refuse_length()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GrammarError(f"{name} is not JSON: {one_line(error)}") from None


def _as_text(schema: Any) -> str:
    """It serves as a key of the cache, and as a copy that the caller cannot change."""
    try:
        text = json.dumps(schema, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"the schema is not JSON: {one_line(error)}") from None
    if len(text) > MAX_SCHEMA_LENGTH:
        _refuse_length()
    return text


def _refuse_length() -> NoReturn:
    raise GrammarError(f"the schema is longer than the limit of {MAX_SCHEMA_LENGTH:,} characters, without whitespace")
