"""The values that `enum` and `const` list, and all the others."""

from typing import Any

from exprgen.constraints.schemas.numbers import Span
from exprgen.constraints.schemas.strings import spelt
from exprgen.constraints.schemas.values import ANY_VALUE, Values
from exprgen.engine.terms.operators import other_than
from exprgen.engine.terms.term import Term
from exprgen.engine.terms.words import words


def scalars_among(members: list[Any]) -> Values:
    scalars = [each for each in members if not isinstance(each, list | dict)]
    return Values({spelt(int(each) if _is_whole_float(each) else each): each for each in scalars})


def all_but(scalars: Values) -> Values:
    numbers = sorted(each for each in scalars.listed.values() if type(each) in (int, float))
    lower = [Span().lower, *((number, True) for number in numbers)]
    negated_upper = [*((-number, True) for number in numbers), Span().negated_upper]
    return ANY_VALUE._replace(
        listed={text: value for text, value in ANY_VALUE.listed.items() if text not in scalars.listed},
        numbers=tuple(map(Span, lower, negated_upper)),
        strings=other_than(listed_strings(scalars)),
    )


def listed_strings(values: Values) -> Term:
    return words(each.encode(errors="surrogatepass") for each in values.listed.values() if isinstance(each, str))


def schema_of(value: list | dict) -> dict[str, Any]:
    """The schema that only this array or object meets."""
    if isinstance(value, list):
        items = [{"enum": [item]} for item in value]
        return {"type": "array", "items": items, "minItems": len(value), "maxItems": len(value)}
    properties = {name: {"enum": [each]} for name, each in value.items()}
    return {"type": "object", "properties": properties, "required": list(value), "additionalProperties": False}


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()
