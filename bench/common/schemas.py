"""Files of schemas with their instances, and the judge of outputs."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema
import referencing

_FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER  # it has those of all the earlier drafts


class Case(NamedTuple):
    name: str
    schema: Any
    valid: list[str]
    invalid: list[str]


def read_cases(path: Path) -> list[Case]:
    """A line has `name`, `schema` and `tests`, each with `valid` and `data`. Instances are spelt as MaskBench does."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        rows = [json.loads(line) for line in file if line.strip()]

    def texts(row: dict[str, Any], valid: bool) -> list[str]:
        return [json.dumps(test["data"], ensure_ascii=False) for test in row["tests"] if test["valid"] == valid]

    return [Case(row["name"], row["schema"], texts(row, True), texts(row, False)) for row in rows]


def is_valid_json(schema: Any, text: str) -> bool:
    """Under `jsonschema` with every format checked, and with no key twice. No reference is fetched."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError:
        return False
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, format_checker=_FORMATS, registry=referencing.Registry()).is_valid(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return members
