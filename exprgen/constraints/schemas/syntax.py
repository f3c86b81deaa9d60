"""A schema's sets of values as the engine's rules."""

import json
from collections.abc import Iterator
from itertools import combinations

from exprgen.constraints.schemas.containers import (
    LEADING_SPACE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    ArrayRules,
    ObjectRules,
    Property,
    Way,
)
from exprgen.constraints.schemas.document import Document
from exprgen.constraints.schemas.logic import Logic
from exprgen.constraints.schemas.numbers import number_term
from exprgen.constraints.schemas.strings import QUOTE, after_quote, spelt
from exprgen.constraints.schemas.unique import UniqueItems
from exprgen.constraints.schemas.values import ArrayShape, Claims, Keys, ObjectShape, Values, both
from exprgen.engine.rules.rule import Built, ListedRule, Rule, Symbol, Symbols
from exprgen.engine.terms.distances import Distances
from exprgen.engine.terms.operators import all_of, either, other_than, sequence
from exprgen.engine.terms.term import ANYTHING, NOTHING, Term
from exprgen.engine.terms.words import words
from exprgen.errors import GrammarError

MAX_SCHEMA_LENGTH = 2_000_000
MAX_PROPERTIES = 100_000  # in all the shapes of objects together
MAX_DEMANDS = 8  # that some key or item be there, in one shape
MAX_KINDS_OF_KEY = 64

_MANY_WORDS = 200


def build_schema(text: str) -> Built:
    try:
        return _Builder(Document(json.loads(text))).build()
    except RecursionError:
        raise GrammarError("the schema, or a chain of its references, is nested too deeply") from None


class _Builder:
    def __init__(self, document: Document) -> None:
        self._root, self._logic, self._distances = document.root, Logic(), Distances()
        self._symbols: dict[int, tuple[Values, Symbol]] = {}  # by the identity of the values, which it keeps alive
        self._unfilled: list[tuple[ListedRule, Values]] = []
        self._prepared: list[Symbol] = []
        self._properties = 0

    def build(self) -> Built:
        start = self._symbol(((self._root, True),))
        for rule, values in self._unfilled:
            rule.listed += [(OPEN_ARRAY, self._array(shape)) for shape in values.arrays]
            rule.listed += [(OPEN_OBJECT, self._object(shape)) for shape in values.objects]
        return Built((LEADING_SPACE, start), "no JSON value meets the schema", self._prepared)

    def _symbol(self, claims: Claims) -> Symbol:
        values = self._logic.values(claims)
        if id(values) not in self._symbols:
            options = list(self._scalars(values))
            symbol: Symbol
            if len(options) > 1 or values.arrays or values.objects or (options and len(options[0]) > 1):
                symbol = ListedRule(options)
                self._unfilled.append((symbol, values))
            else:
                symbol = options[0][0] if options else NOTHING
            self._symbols[id(values)] = values, symbol
            self._prepared.append(symbol)
        return self._symbols[id(values)][1]

    def _scalars(self, values: Values) -> Iterator[Symbols]:
        """Each kind is a terminal of its own, so that schemas which combine them differently still share it."""
        texts = [*values.listed]
        if any(span.fractions for span in values.numbers) or self._root.document.draft > 4:
            texts += [spelt(value) for value in values.listed.values() if isinstance(value, float)]  # 1.0 beside 1
        if len(texts) > _MANY_WORDS:  # the first step into them is slow, so it is taken when they are compiled
            self._prepared.append(names := words(text[1:] for text in texts if text.startswith(b'"')))
            texts = [text for text in texts if not text.startswith(b'"')]
            yield QUOTE, names
        numbers = either(number_term(span) for span in values.numbers)
        terms = [words(texts), numbers, sequence(QUOTE, after_quote(values.strings))]
        yield from ((term,) for term in terms if term is not NOTHING)

    def _array(self, shape: ArrayShape) -> Rule:
        self._check(shape)
        if shape.unique and shape.most > 1:
            if shape.prefix or shape.some:
                shape.unique.refuse("uniqueItems", "its items are also held to their places, or to contains")
            unique = UniqueItems(self._logic, shape.unique).term(shape.rest)
            return ArrayRules([], (), shape.fewest, shape.most, unique).first
        ways = [
            self._ways(
                shape.claims_on(index),
                {at: items.claims for at, items in enumerate(shape.some) if items.first <= index},
            )
            for index in range(max([len(shape.prefix), *(items.first for items in shape.some)]) + 1)
        ]
        return ArrayRules(ways, tuple(items.times for items in shape.some), shape.fewest, shape.most).first

    def _object(self, shape: ObjectShape) -> Rule:
        self._check(shape)
        exempt = [name for keys in shape.every + shape.some for name in sorted(keys.but)]
        names = dict.fromkeys([*shape.order, *shape.required, *shape.named, *exempt])
        self._properties += len(names) + 1
        if self._properties > MAX_PROPERTIES:
            raise GrammarError(f"the schema's alternatives have more than {MAX_PROPERTIES:,} properties in all")
        named, required = [], set(shape.required)
        for name in names:
            demands = {at: keys.claims for at, keys in enumerate(shape.some) if keys.has(name)}
            if (ways := self._ways(shape.claims_on(name), demands)) or name in required:
                named.append(Property(words([spelt(name)[1:]]), ways, name in required))
        others = []
        for kind, matched in self._kinds_of_key(shape):
            claims: Claims = ()
            for keys in shape.every:
                claims = both(claims, keys.claims) if keys.names in matched else claims
            if ways := self._ways(
                claims, {at: keys.claims for at, keys in enumerate(shape.some) if keys.names in matched}
            ):
                reserved = tuple(spelt(name)[1:] for name in names if _is_key(kind, name))
                others.append(Property(after_quote(kind, one_spelling=True), ways, reserved=reserved))
        return ObjectRules(named, others, len(shape.some), shape.fewest, shape.most).first

    def _kinds_of_key(self, shape: ObjectShape) -> list[tuple[Term, set[Term]]]:
        """Parts the keys that the schema does not name by the patterns that they match."""
        allowed = other_than(either(keys.names for keys in shape.every if keys.claims is None))
        kinds: list[tuple[Term, set[Term]]] = [(allowed, {ANYTHING})] if self._has_text(allowed) else []
        splitting: list[Keys] = [keys for keys in shape.every if keys.claims is not None] + list(shape.some)
        for pattern in dict.fromkeys(keys.names for keys in splitting if keys.names is not ANYTHING):
            inside = [(all_of([kind, pattern]), matched | {pattern}) for kind, matched in kinds]
            outside = [(all_of([kind, other_than(pattern)]), matched) for kind, matched in kinds]
            kinds = [(kind, matched) for kind, matched in inside + outside if self._has_text(kind)]
            if len(kinds) > MAX_KINDS_OF_KEY:
                claims = next(keys.claims for keys in splitting if keys.names is pattern)
                (claims[0][0] if claims else self._root).refuse(
                    "patternProperties", "the patterns overlap in too many ways"
                )
        return kinds

    def _has_text(self, term: Term) -> bool:
        return self._distances.of(term) < float("inf")

    def _ways(self, claims: Claims, demands: dict[int, Claims]) -> list[Way]:
        if not demands:
            return [] if (symbol := self._symbol(claims)) is NOTHING else [Way(symbol)]
        free = frozenset(at for at, demand in demands.items() if demand == ())
        narrowing = [at for at, demand in demands.items() if demand]
        ways = []
        for chosen in (each for size in range(len(narrowing) + 1) for each in combinations(narrowing, size)):
            narrowed = claims
            for at in chosen:
                narrowed = both(narrowed, demands[at])
            if (symbol := self._symbol(narrowed)) is not NOTHING:
                ways.append(Way(symbol, free.union(chosen), frozenset(chosen)))
        return ways

    def _check(self, shape: ArrayShape | ObjectShape) -> None:
        if shape.refusal:
            shape.refusal.node.refuse(shape.refusal.keyword, shape.refusal.reason)
        if len(shape.some) > MAX_DEMANDS:
            node = next((each.claims[0][0] for each in shape.some if each.claims), self._root)
            node.refuse("oneOf, not or contains", f"a value must hold more than {MAX_DEMANDS} things in any order")


def _is_key(kind: Term, name: str) -> bool:
    return kind is ANYTHING or kind.matches(name)
