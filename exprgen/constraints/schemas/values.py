"""Sets of JSON values, as unions of shapes. What lies inside an array or an object stays a list of claims.

Every set here errs on the small side: each of its values surely meets the claims that it was made from.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from exprgen.constraints.schemas.document import Node
from exprgen.constraints.schemas.numbers import Span
from exprgen.engine.terms.operators import all_of, either
from exprgen.engine.terms.term import ANYTHING, NOTHING, Term

Claim = tuple[Node, bool]  # a subschema, and whether a value must be valid under it or invalid
Claims = tuple[Claim, ...] | None  # all of them must hold; None if no value will do


class Refusal(NamedTuple):
    """It is raised only if a value could really have the shape that holds it."""

    node: Node
    keyword: str
    reason: str


class Keys(NamedTuple):
    """Claims on the values of some keys."""

    names: Term
    but: frozenset[str]
    claims: Claims

    def has(self, name: str) -> bool:
        return name not in self.but and (self.names is ANYTHING or self.names.matches(name))


class ObjectShape(NamedTuple):
    order: tuple[str, ...] = ()  # the names that the schema lists
    named: Mapping[str, Claims] = {}
    required: tuple[str, ...] = ()
    every: tuple[Keys, ...] = ()  # all such keys meet the claims
    some: tuple[Keys, ...] = ()  # one such key is there and meets them
    fewest: int = 0
    most: float = math.inf
    refusal: Refusal | None = None

    def meet(self, other: ObjectShape) -> ObjectShape | None:
        if self is ANY_OBJECT or other is ANY_OBJECT:
            return other if self is ANY_OBJECT else self
        named = {**self.named, **other.named}
        for name in self.named.keys() & other.named.keys():
            named[name] = both(self.named[name], other.named[name])
        shape = ObjectShape(
            _united(self.order, other.order),
            named,
            _united(self.required, other.required),
            _united(self.every, other.every),
            _united(self.some, other.some),
            max(self.fewest, other.fewest),
            min(self.most, other.most),
            self.refusal or other.refusal,
        )
        return shape if max(shape.fewest, len(shape.required)) <= shape.most else None

    def claims_on(self, name: str) -> Claims:
        claims = self.named.get(name, ())
        for keys in self.every:
            if keys.has(name):
                claims = both(claims, keys.claims)
        return claims


class Items(NamedTuple):
    """So many items, from some index on, meet the claims."""

    first: int
    times: int
    claims: Claims


class ArrayShape(NamedTuple):
    prefix: tuple[Claims, ...] = ()
    rest: Claims = ()
    some: tuple[Items, ...] = ()
    fewest: int = 0
    most: float = math.inf
    unique: Node | None = None  # the subschema that asks for it
    refusal: Refusal | None = None

    def meet(self, other: ArrayShape) -> ArrayShape | None:
        places = range(max(len(self.prefix), len(other.prefix)))
        shape = ArrayShape(
            tuple(both(self.claims_on(index), other.claims_on(index)) for index in places),
            both(self.rest, other.rest),
            _united(self.some, other.some),
            max(self.fewest, other.fewest),
            min(self.most, other.most),
            self.unique or other.unique,
            self.refusal or other.refusal,
        )
        return shape if shape.fewest <= shape.most else None

    def claims_on(self, index: int) -> Claims:
        return self.prefix[index] if index < len(self.prefix) else self.rest


ANY_OBJECT, ANY_ARRAY, ANY_NUMBER = ObjectShape(), ArrayShape(), Span()


class Values(NamedTuple):
    listed: Mapping[bytes, Any] = {}  # single values that are no array or object, by their usual text
    numbers: tuple[Span, ...] = ()
    strings: Term = NOTHING
    arrays: tuple[ArrayShape, ...] = ()
    objects: tuple[ObjectShape, ...] = ()

    @property
    def is_empty(self) -> bool:
        """False may also mean that it is hard to tell."""
        return not (self.listed or self.numbers or self.arrays or self.objects) and self.strings is NOTHING

    def holds(self, text: bytes, value: Any) -> bool:
        if text in self.listed:
            return True
        if isinstance(value, str):
            return self.strings is ANYTHING or self.strings.matches(value)
        return value is not None and not isinstance(value, bool) and any(span.holds(value) for span in self.numbers)

    def meet_scalars(self, other: Values) -> Values:
        listed = {text: value for text, value in self.listed.items() if other.holds(text, value)}
        listed |= {text: value for text, value in other.listed.items() if self.holds(text, value)}
        spans = [span for own in self.numbers for theirs in other.numbers if (span := own.meet(theirs))]
        return Values(listed, tuple(dict.fromkeys(spans)), all_of([self.strings, other.strings]))


NO_VALUE = Values()
ANY_VALUE = Values(
    {b"null": None, b"true": True, b"false": False}, (ANY_NUMBER,), ANYTHING, (ANY_ARRAY,), (ANY_OBJECT,)
)


def both(first: Claims, second: Claims) -> Claims:
    if first is None or second is None:
        return None
    if not first or not second:
        return first or second
    return None if any((node, not valid) in first for node, valid in second) else _united(first, second)


def any_of(options: Iterable[Values]) -> Values:
    listed, numbers, strings, arrays, objects = zip(NO_VALUE, *options, strict=True)
    return Values(
        {text: value for each in listed for text, value in each.items()},
        _shapes(numbers, ANY_NUMBER),
        either(strings),
        _shapes(arrays, ANY_ARRAY),
        _shapes(objects, ANY_OBJECT),
    )


def _shapes(unions: Iterable[tuple], anything: tuple) -> tuple:
    shapes = tuple({id(shape): shape for union in unions for shape in union}.values())
    return (anything,) if anything in shapes else shapes


def _united(first: tuple, second: tuple) -> tuple:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second
