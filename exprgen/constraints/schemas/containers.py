"""The rules of an object and of an array. Each rule is a place in one, with all that the rest of it depends on."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from exprgen.constraints.patterns import pattern_term
from exprgen.constraints.schemas.strings import QUOTE
from exprgen.engine.rules.rule import Fresh, Rule, Symbol, Symbols
from exprgen.engine.terms.operators import either, literal, sequence
from exprgen.engine.terms.term import Term

# Bounded, so that no text loops on whitespace. It covers compact, spaced and indented JSON.
SPACE = pattern_term(r"| |\n[ \t]{0,64}")
LEADING_SPACE = either([SPACE, literal("\n\n")])  # models leave an empty line after their thinking
OPEN_OBJECT, OPEN_ARRAY = literal("{"), literal("[")

_COLON, _COMMA = pattern_term(" ?: ?"), sequence(literal(","), SPACE)
_FIRST_KEY, _NEXT_KEY = sequence(SPACE, QUOTE), sequence(_COMMA, QUOTE)
_CLOSE_OBJECT, _CLOSE_ARRAY = (sequence(SPACE, literal("}")),), (sequence(SPACE, literal("]")),)


class Way(NamedTuple):
    """One way to write a property's value or an item. *Demands* are those that some property, or item, must meet."""

    value: Symbol
    meets: frozenset[int] = frozenset()  # by their numbers
    only_for: frozenset[int] = frozenset()  # those that narrow the value, so that this way is of no use without them


class Property(NamedTuple):
    key: Term  # after its opening quote
    ways: list[Way]
    required: bool = False
    reserved: tuple[bytes, ...] = ()  # for keys that the schema does not name: the named ones that match too


class _InObject(NamedTuple):
    next_named: int  # the index of the first named property that may still come
    written: int  # counted only as far as it matters
    demands: frozenset[int]
    others: tuple[int, ...]  # how many keys there have been of each kind that is not named


class ObjectRules:
    """Named properties come in their order, and then any others."""

    def __init__(self, named: list[Property], others: list[Property], demands: int, fewest: int, most: float) -> None:
        self._named, self._others, self._fewest, self._most = named, others, fewest, most
        self._next_required = [len(named)] * (len(named) + 1)
        for index in reversed(range(len(named))):
            self._next_required[index] = index if named[index].required else self._next_required[index + 1]
        self._places: dict[_InObject, _BetweenProperties] = {}
        self._options: dict[tuple, list[Symbols]] = {}
        self.first = self._between(_InObject(0, 0, frozenset(range(demands)), (0,) * len(others)))

    def may_close(self, place: _InObject) -> bool:
        return self._next_required[place.next_named] == len(self._named) and not self._is_short(place)

    def has_room(self, place: _InObject) -> bool:
        return place.written < self._most and (place.next_named < len(self._named) or bool(self._others))

    def properties(self, place: _InObject, short: bool) -> Iterator[Symbols]:
        """Each that may come next. With `short`, only those with which a shortest ending can begin."""
        key: tuple
        index, written, demands, others = place
        last, is_short = self._next_required[index], self._is_short(place)
        written = written + 1 if written < max(self._fewest, 1) or self._most < math.inf else written
        first = last if short and not is_short and last < len(self._named) else index
        for at in range(first, min(last + 1, len(self._named))):
            if (key := (at, written, demands)) not in self._options:
                self._options[key] = [
                    (self._named[at].key, _COLON, value, self._between(_InObject(at + 1, written, left, others)))
                    for value, left in _useful(self._named[at].ways, demands)
                ]
            yield from self._options[key]
        for kind, other in enumerate(self._others if last == len(self._named) else []):
            counts = (*others[:kind], others[kind] + 1, *others[kind + 1 :])
            if (key := (kind, written, demands, others)) not in self._options:
                fresh = Fresh(other.key, other.reserved, others[kind])
                self._options[key] = [
                    (fresh, _COLON, value, self._between(_InObject(last, written, left, counts)))
                    for value, left in _useful(other.ways, demands)
                ]
            for option in self._options[key]:
                helps = place.written < self._fewest or option[-1].place.demands != demands  # type: ignore[union-attr]
                if helps or not (short and is_short):
                    yield option

    def _is_short(self, place: _InObject) -> bool:
        return place.written < self._fewest or bool(place.demands)

    def _between(self, place: _InObject) -> _BetweenProperties:
        return self._places.get(place) or self._places.setdefault(place, _BetweenProperties(self, place))


class _BetweenProperties(Rule):
    __slots__ = ("_onward", "_owner", "place", "shares_scope")

    def __init__(self, owner: ObjectRules, place: _InObject) -> None:
        self._owner, self.place, self.shares_scope = owner, place, place.written > 0
        opening = _NEXT_KEY if place.written else _FIRST_KEY
        self._onward: list[Symbols] = [(opening, _BeforeKey(owner, place))] if owner.has_room(place) else []

    def options(self) -> Sequence[Symbols]:
        return [_CLOSE_OBJECT, *self._onward] if self._owner.may_close(self.place) else self._onward

    def short_options(self) -> Sequence[Symbols]:
        return self.options()[:1]


class _BeforeKey(Rule):
    __slots__ = ("_owner", "_place")

    shares_scope = True

    def __init__(self, owner: ObjectRules, place: _InObject) -> None:
        self._owner, self._place = owner, place

    def options(self) -> Sequence[Symbols]:
        return list(self._owner.properties(self._place, short=False))

    def short_options(self) -> Sequence[Symbols]:
        return list(self._owner.properties(self._place, short=True))


class ArrayRules:
    """`ways` go by index, and the last of them serve for all later items. `unique` is the term of items that differ."""

    def __init__(
        self, ways: list[list[Way]], demands: tuple[int, ...], fewest: int, most: float, unique: Term | None = None
    ) -> None:
        self._ways, self._fewest, self._most, self._unique = ways, fewest, most, unique
        self._settled = max(len(ways) - 1, fewest, 1)  # from this index on, one item is like the next
        self._places: dict[tuple[int, tuple[int, ...]], Rule] = {}
        self.first = self._between(0, demands)

    def options(self, index: int, lacking: tuple[int, ...], short: bool) -> Iterator[Symbols]:
        """`lacking` says how many more items must meet each demand."""
        if index >= self._fewest and not any(lacking):
            yield _CLOSE_ARRAY
            if short:
                return
        if index >= self._most:
            return
        opening, demands = _COMMA if index else SPACE, frozenset(at for at, times in enumerate(lacking) if times)
        following = index + (index < self._settled or self._most < math.inf or self._unique is not None)
        if self._unique:
            yield opening, Fresh(self._unique, (), index), self._between(following, lacking)
            return
        for value, left in _useful(self._ways[min(index, len(self._ways) - 1)], demands):
            if not short or index < self._settled or left != demands:
                lacks = tuple(times - (at in demands - left) for at, times in enumerate(lacking))
                yield opening, value, self._between(following, lacks)

    def _between(self, index: int, lacking: tuple[int, ...]) -> Rule:
        key = (index, lacking)
        return self._places.get(key) or self._places.setdefault(key, _BetweenItems(self, index, lacking))


class _BetweenItems(Rule):
    __slots__ = ("_index", "_lacking", "_owner", "shares_scope")

    def __init__(self, owner: ArrayRules, index: int, lacking: tuple[int, ...]) -> None:
        self._owner, self._index, self._lacking, self.shares_scope = owner, index, lacking, index > 0

    def options(self) -> Sequence[Symbols]:
        return list(self._owner.options(self._index, self._lacking, short=False))

    def short_options(self) -> Sequence[Symbols]:
        return list(self._owner.options(self._index, self._lacking, short=True))


def _useful(ways: list[Way], demands: frozenset[int]) -> list[tuple[Symbol, frozenset[int]]]:
    """Each value, with the demands that it leaves."""
    return [(way.value, demands - way.meets) for way in ways if way.only_for <= demands]
