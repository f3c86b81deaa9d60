"""What each keyword that speaks of one type allows of that type, and in which ways a value of it can fail.

A function here returns the shapes that pass or, where a value must be invalid, those that fail.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from exprgen.constraints.patterns import MAX_SHORTEST_MATCH, Reading, pattern_term
from exprgen.constraints.schemas.document import Node
from exprgen.constraints.schemas.formats import checked_since, format_term
from exprgen.constraints.schemas.numbers import Span
from exprgen.constraints.schemas.values import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_VALUE,
    ArrayShape,
    Claims,
    Items,
    Keys,
    ObjectShape,
    Refusal,
    Values,
)
from exprgen.engine.terms.operators import all_of, either, other_than, sized
from exprgen.engine.terms.term import ANYTHING, NOTHING, Term
from exprgen.errors import GrammarError

MAX_LEAST_COUNT = 2_000  # of items or properties
MAX_DIVISOR_DIGITS = 7  # with more, a step can take a minute

# Keywords of our own, for the schemas of classes.
PLACES = "x-exprgen-places"  # the most digits after the point
REFUSAL = "x-exprgen-refusal"  # why the field cannot be enforced

_MOST_PLACES = 400  # a float has no more
_TYPES = {"null", "boolean", "integer", "number", "string", "array", "object"}
# A keyword outside its drafts is enforced, since its author meant it. But validators skip it, so nothing fails by it.
_DRAFTS = {
    **dict.fromkeys(["const", "contains", "propertyNames"], range(6, 9999)),
    **dict.fromkeys(["dependentRequired", "dependentSchemas", "minContains", "maxContains"], range(2019, 9999)),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], range(2019, 9999)),
    "if": range(7, 9999),
    "prefixItems": range(2020, 9999),
    "dependencies": range(2019),
}
_KINDS: dict[type | tuple[type, ...], str] = {
    str: "a string",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    (int, float): "a number",
}


def applies(node: Node, keyword: str, valid: bool) -> bool:
    return keyword in node.schema and (valid or keyword not in _DRAFTS or node.document.draft in _DRAFTS[keyword])


def argument(node: Node, keyword: str, kind: Any, default: Any = None) -> Any:
    value = node.schema.get(keyword, default)
    if keyword in node.schema and (not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool)):
        node.refuse(keyword, f"it must be {_KINDS[kind]}")
    return value


def names_in(node: Node, keyword: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        node.refuse(keyword, "it must be a list of names")
    return tuple(dict.fromkeys(names))


def claims_of(node: Node, keyword: str, schema: Any, valid: bool) -> Claims:
    if isinstance(schema, bool) or schema == {}:
        return () if (schema is not False) == valid else None
    return ((node.child(keyword, schema), valid),)


def of_types(node: Node, valid: bool) -> Values:
    given = node.schema["type"]
    types = set(names_in(node, "type", [given] if isinstance(given, str) else given))
    if not types <= _TYPES:
        node.refuse("type", f"there is no type {min(types - _TYPES)!r}")
    types |= {"integer"} if "number" in types else set()
    types = types if valid else _TYPES - types
    span = Span(integers="integer" in types, fractions="number" in types)
    kinds = {b"null": "null", b"true": "boolean", b"false": "boolean"}
    return Values(
        {text: value for text, value in ANY_VALUE.listed.items() if kinds[text] in types},
        (span,) if span.integers or span.fractions else (),
        ANYTHING if "string" in types else NOTHING,
        (ANY_ARRAY,) if "array" in types else (),
        (ANY_OBJECT,) if "object" in types else (),
    )


def of_numbers(node: Node, valid: bool) -> Iterator[Span]:
    for keyword, exclusive, sign in (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)):
        is_flag = isinstance(node.schema.get(exclusive), bool)  # as in draft 4
        bounds = [(keyword, is_flag and node.schema[exclusive]), *([] if is_flag else [(exclusive, True)])]
        for name, left_out in bounds:
            if (bound := argument(node, name, (int, float))) is not None:
                side = sign if valid else -sign
                limit = (side * bound, left_out == valid)
                yield Span(lower=limit) if side > 0 else Span(negated_upper=limit)
    if valid and (places := _count(node, PLACES, math.inf, math.inf)) < _MOST_PLACES:
        yield Span(multiple_of=frozenset([Fraction(1, 10**places)]))
    if (divisor := argument(node, "multipleOf", (int, float))) is not None:
        if not 1e-12 <= divisor <= 1e15:
            node.refuse("multipleOf", "it must be from 1e-12 to 1e15")
        if len(Decimal(str(divisor)).normalize().as_tuple().digits) > MAX_DIVISOR_DIGITS:
            node.refuse("multipleOf", f"it has more than {MAX_DIVISOR_DIGITS} significant digits")
        yield Span(multiple_of=frozenset([divisor])) if valid else Span(no_multiple_of=frozenset([divisor]))


def of_strings(node: Node, valid: bool) -> Term:
    terms = [sized(ANYTHING, *counts) for counts in _counts(node, "minLength", "maxLength", valid, MAX_SHORTEST_MATCH)]
    if (pattern := argument(node, "pattern", str)) is not None:
        terms.append(_matching(node, "pattern", pattern, valid))
    name = argument(node, "format", str)
    if (since := checked_since(name)) and (valid or since <= node.document.draft):
        terms.append(format_term(name, valid))
    return all_of(terms) if valid else either(terms)


def of_arrays(node: Node, valid: bool) -> Iterator[ArrayShape]:
    schema = node.schema
    for fewest, most in _counts(node, "minItems", "maxItems", valid, MAX_LEAST_COUNT):
        yield ArrayShape(fewest=fewest, most=most)
    if isinstance(schema.get("items"), list):
        listing, others = "items", "additionalItems"
    else:
        listing, others = "prefixItems", "items"
    prefix = [claims_of(node, listing, each, valid) for each in argument(node, listing, list, [])]
    rest = claims_of(node, others, schema.get(others, True), valid)
    if valid:
        yield ArrayShape(tuple(prefix), rest)
        if prefix and listing == "prefixItems" and not applies(node, listing, False):
            yield ArrayShape((), rest)  # a validator of an older draft holds every item to `items`
    else:
        for index, claims in enumerate(prefix if applies(node, listing, False) else []):
            if claims is not None:
                yield ArrayShape(((),) * index + (claims,), fewest=index + 1)
        if rest is not None:
            yield ArrayShape(some=(Items(len(prefix), 1, rest),))
    if argument(node, "uniqueItems", bool):
        refusal = Refusal(node, "uniqueItems", "a value must be invalid by it, so two items would have to be equal")
        yield ArrayShape(unique=node) if valid else ArrayShape(fewest=2, refusal=refusal)
    if applies(node, "contains", valid):
        yield from _containing(node, valid)


def of_objects(node: Node, valid: bool, strings_of: Callable[[Claims], Term]) -> Iterator[ObjectShape]:
    properties = argument(node, "properties", dict, {})
    required = names_in(node, "required", node.schema.get("required", []))
    named = {name: claims_of(node, "properties", each, valid) for name, each in properties.items()}
    others = list(_other_keys(node, valid, frozenset(properties), strings_of))
    for fewest, most in _counts(node, "minProperties", "maxProperties", valid, MAX_LEAST_COUNT):
        yield ObjectShape(fewest=fewest, most=most)
    if valid:
        if named or required or others:
            yield ObjectShape(tuple(named), named, required, tuple(others))
        return
    for name in required:
        yield ObjectShape(named={name: named.pop(name, None)})  # it is missing, or its value fails
    for name, claims in named.items():
        if claims is not None:
            yield ObjectShape(named={name: claims}, required=(name,))
    for keys in others:
        yield ObjectShape(some=(keys,))


def every_shape(shapes: Iterator[Any], anything: Any) -> tuple:
    """The one shape that is all of these, if there is one."""
    shape = anything
    for other in shapes:
        shape = shape and shape.meet(other)
    return (anything if shape == anything else shape,) if shape else ()


def of_own_keywords(node: Node, valid: bool, strings_of: Callable[[Claims], Term]) -> Values:
    """Of all the keywords above."""
    if REFUSAL in node.schema:
        node.refuse("the field", str(node.schema[REFUSAL]))
    types = of_types(node, valid) if "type" in node.schema else ANY_VALUE if valid else Values()
    numbers, arrays, objects = of_numbers(node, valid), of_arrays(node, valid), of_objects(node, valid, strings_of)
    if valid:  # a keyword for a type that is ruled out is never read
        return Values(
            types.listed,
            types.numbers and every_shape(numbers, types.numbers[0]),
            NOTHING if types.strings is NOTHING else of_strings(node, valid),
            types.arrays and every_shape(arrays, ANY_ARRAY),
            types.objects and every_shape(objects, ANY_OBJECT),
        )
    return Values(
        types.listed,
        types.numbers if ANY_NUMBER in types.numbers else (*types.numbers, *numbers),
        ANYTHING if types.strings is ANYTHING else of_strings(node, valid),
        types.arrays or tuple(arrays),
        types.objects or tuple(objects),
    )


def _other_keys(
    node: Node, valid: bool, listed: frozenset[str], strings_of: Callable[[Claims], Term]
) -> Iterator[Keys]:
    """Where validators may differ on a key, a claim on every key covers it, and a claim on some key does not."""
    unmatched = []
    for pattern, schema in argument(node, "patternProperties", dict, {}).items():
        surely, surely_not = (_matching(node, "patternProperties", pattern, side) for side in (True, False))
        unmatched.append(other_than(surely) if valid else surely_not)
        claims = claims_of(node, "patternProperties", schema, valid)
        if claims != (() if valid else None):
            yield Keys(other_than(surely_not) if valid else surely, frozenset(), claims)
    claims = claims_of(node, "additionalProperties", node.schema.get("additionalProperties", True), valid)
    if claims != (() if valid else None):
        yield Keys(all_of(unmatched), listed, claims)
    if applies(node, "propertyNames", valid):
        names = strings_of(claims_of(node, "propertyNames", node.schema["propertyNames"], valid))
        yield Keys(other_than(names), frozenset(), None) if valid else Keys(names, frozenset(), ())


def _containing(node: Node, valid: bool) -> Iterator[ArrayShape]:
    claims = claims_of(node, "contains", node.schema["contains"], valid)
    counts = applies(node, "minContains", False)
    times = _count(node, "minContains", 1, MAX_LEAST_COUNT)
    if applies(node, "maxContains", valid) or (not valid and counts and times > 1):
        keyword = "maxContains" if "maxContains" in node.schema else "minContains"
        yield ArrayShape(refusal=Refusal(node, keyword, "the items that match cannot be kept below a count"))
    elif valid:
        yield ArrayShape(some=(Items(0, times if counts else max(times, 1), claims),))
    elif times:
        yield ArrayShape(rest=claims)


def _counts(node: Node, lower: str, upper: str, valid: bool, limit: int) -> list[tuple[int, float]]:
    fewest, most = _count(node, lower, 0, limit), _count(node, upper, math.inf, math.inf)
    if valid:
        return [(fewest, most)] if fewest or most < math.inf else []
    # To fail by a huge limit would take more tokens than any budget has.
    return [(0, fewest - 1)] * (fewest > 0) + [(most + 1, math.inf)] * (most < limit)


def _count(node: Node, keyword: str, default: float, limit: float) -> Any:
    if keyword not in node.schema:
        return default
    count = argument(node, keyword, (int, float))
    if count < 0 or count != int(count):
        node.refuse(keyword, "it must be a whole number, and not negative")
    if count > limit:
        node.refuse(keyword, f"the limit is {limit:,}")
    return int(count)


def _matching(node: Node, keyword: str, pattern: str, matches: bool) -> Term:
    """Strings that surely match or, if that is not wanted, surely do not."""
    try:
        term = pattern_term(pattern, Reading.NARROW if matches else Reading.WIDE, anywhere=True)
    except GrammarError as error:
        node.refuse(keyword, str(error))
    return term if matches else other_than(term)
