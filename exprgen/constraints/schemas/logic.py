"""The values that meet some claims: the keywords that combine subschemas, worked out on unions of shapes."""

from collections.abc import Callable, Iterator
from typing import Any

from exprgen.constraints.schemas.document import Node
from exprgen.constraints.schemas.enums import all_but, listed_strings, scalars_among, schema_of
from exprgen.constraints.schemas.keywords import applies, argument, names_in, of_own_keywords
from exprgen.constraints.schemas.unevaluated import unevaluated
from exprgen.constraints.schemas.values import (
    ANY_ARRAY,
    ANY_OBJECT,
    ANY_VALUE,
    NO_VALUE,
    ArrayShape,
    Claim,
    Claims,
    ObjectShape,
    Values,
    any_of,
)
from exprgen.engine.terms.operators import either
from exprgen.engine.terms.term import ANYTHING, NOTHING, Term

MAX_SHAPES = 1_000  # of arrays or of objects, for one value
MAX_SHAPES_TRIED = 300_000  # in a whole schema

_DEEPEST_LOOK = 3  # into properties, to find that a shape is empty or lies within another
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_COMBINING = {
    *("$ref", "$dynamicRef", "$recursiveRef", "enum", "const", "allOf", "anyOf", "oneOf", "not", "if"),
    *("unevaluatedItems", "unevaluatedProperties", *_DEPENDENCIES),
}


class _UnfinishedError(Exception):
    """The values of a subschema are needed while they are being worked out."""


class Logic:
    def __init__(self) -> None:
        self._known: dict[Claim | Claims, Values] = {(): ANY_VALUE, None: NO_VALUE}
        self._open: set[Claim] = set()
        self._depth = self._shapes_tried = 0
        self._place: tuple[Node, str] | None = None  # the keyword that is being worked on

    def values(self, claims: Claims) -> Values:
        try:
            return self._of_claims(claims)
        except _UnfinishedError as error:
            error.args[0].refuse("$ref", "it leads back to itself before any value is read")
            raise

    def _of_claims(self, claims: Claims) -> Values:
        if claims not in self._known:
            assert claims
            # Lists of claims mostly grow by one at a time.
            known = len(claims) - 1 if claims[:-1] in self._known else 0
            values = self._known[claims[:known]]
            for node, valid in claims[known:]:
                self._place = self._place or (node, "allOf")
                values = self._meet(values, self._of(node, valid))
            self._known[claims] = values
        return self._known[claims]

    def _of(self, node: Node, valid: bool) -> Values:
        claim = (node, valid)
        if claim not in self._known:
            if isinstance(node.schema, bool):
                return ANY_VALUE if node.schema == valid else NO_VALUE
            if claim in self._open:
                raise _UnfinishedError(node)
            self._open.add(claim)
            place = self._place
            try:
                self._known[claim] = self._passing(node) if valid else any_of(self._failing(node))
            finally:
                self._open.remove(claim)
                self._place = place
        return self._known[claim]

    def _passing(self, node: Node) -> Values:
        """The subschema's own keywords come first: they rule out most of what the others would combine."""
        if "$ref" in node.schema and node.document.draft < 2019:  # there it hides its neighbours
            return self._of(node.target(), True)
        values = of_own_keywords(node, True, self._strings)
        for keyword in [keyword for keyword in node.schema if keyword in _COMBINING]:
            self._place = node, keyword
            values = self._narrowed(values, node, keyword, True)
        return values

    def _failing(self, node: Node) -> Iterator[Values]:
        if "$ref" in node.schema and node.document.draft < 2019:
            yield self._of(node.target(), False)
            return
        yield of_own_keywords(node, False, self._strings)
        for keyword in node.schema:
            if keyword in _COMBINING and applies(node, keyword, False):
                self._place = node, keyword
                yield self._narrowed(ANY_VALUE, node, keyword, False)

    def _narrowed(self, values: Values, node: Node, keyword: str, valid: bool) -> Values:
        """Those of the values that pass one keyword or, if they must not be valid, fail it."""
        given = node.schema[keyword]
        if keyword == "$ref":
            return self._with(values, node.target(), valid)
        if keyword == "not":
            return self._with(values, node.child(keyword, given), not valid)
        if keyword in ("enum", "const"):
            return self._among(values, node, keyword, valid)
        if keyword == "if":
            return self._conditional(values, node, valid)
        if keyword in _DEPENDENCIES:
            return self._dependent(values, node, keyword, valid)
        if keyword.startswith("unevaluated"):
            return self._meet(values, unevaluated(node, keyword, valid))
        if keyword.startswith("$"):
            node.refuse(keyword, "what it refers to depends on the way to it; use $ref")
        branches = [node.child(keyword, each) for each in argument(node, keyword, list)]
        if keyword == "oneOf":
            return self._exactly_one(values, branches) if valid else self._none_or_two(values, branches)
        if (keyword == "allOf") == valid:
            return self._with_all(values, branches, valid)
        return any_of([self._with(values, branch, valid) for branch in branches])

    def _with(self, values: Values, node: Node, valid: bool) -> Values:
        return values if values.is_empty else self._meet(values, self._of(node, valid), spare=not valid)

    def _with_all(self, values: Values, nodes: list[Node], valid: bool) -> Values:
        for node in nodes:
            values = self._with(values, node, valid)
        return values

    def _among(self, values: Values, node: Node, keyword: str, valid: bool) -> Values:
        members = [node.schema[keyword]] if keyword == "const" else argument(node, keyword, list)
        scalars = scalars_among(members)
        others = [node.child(keyword, schema_of(each)) for each in members if isinstance(each, list | dict)]
        if valid:
            return self._meet(values, any_of([scalars, *(self._of(other, True) for other in others)]))
        return self._with_all(self._meet(values, all_but(scalars)), others, False)

    def _exactly_one(self, values: Values, branches: list[Node]) -> Values:
        return any_of(
            self._with_all(self._with(values, branch, True), branches[:index] + branches[index + 1 :], False)
            for index, branch in enumerate(branches)
        )

    def _none_or_two(self, values: Values, branches: list[Node]) -> Values:
        passing = [self._with(values, branch, True) for branch in branches]
        pairs = [self._with(own, other, True) for index, own in enumerate(passing) for other in branches[:index]]
        return any_of([self._with_all(values, branches, False), *pairs])

    def _conditional(self, values: Values, node: Node, valid: bool) -> Values:
        condition = node.child("if", node.schema["if"])
        then, otherwise = (node.child(keyword, node.schema.get(keyword, True)) for keyword in ("then", "else"))
        if then.schema is True and otherwise.schema is True:
            return values if valid else NO_VALUE
        sides = ((True, then), (False, otherwise))
        return any_of([self._with(self._with(values, condition, side), outcome, valid) for side, outcome in sides])

    def _dependent(self, values: Values, node: Node, keyword: str, valid: bool) -> Values:
        failing = []
        for name, need in argument(node, keyword, dict).items():
            schema = {"required": list(names_in(node, keyword, need))} if isinstance(need, list) else need
            present = self._meet(values, Values(objects=(ObjectShape(required=(name,)),)))
            present = self._with(present, node.child(keyword, schema), valid)
            if valid:
                absent = ANY_VALUE._replace(objects=(ObjectShape(named={name: None}),))
                values = any_of([self._meet(values, absent), present])
            failing.append(present)
        return values if valid else any_of(failing)

    def _strings(self, claims: Claims) -> Term:
        values = self._of_claims(claims)
        return either([values.strings, listed_strings(values)])

    def _meet(self, first: Values, second: Values, spare: bool = False) -> Values:
        """With `spare`, a shape that already lies within one of the second's is kept whole, and not cut up."""
        if first is ANY_VALUE or second is ANY_VALUE:
            return second if first is ANY_VALUE else first
        arrays = self._meet_shapes(first.arrays, second.arrays, self._array_within if spare else None)
        objects = self._meet_shapes(first.objects, second.objects, self._object_within if spare else None)
        return first.meet_scalars(second)._replace(arrays=arrays, objects=objects)

    def _meet_shapes[ShapeT: (ArrayShape, ObjectShape)](
        self, first: tuple[ShapeT, ...], second: tuple[ShapeT, ...], within: Callable[[ShapeT, ShapeT], bool] | None
    ) -> tuple[ShapeT, ...]:
        shapes: list[ShapeT] = []
        for own in first:
            self._shapes_tried += len(second)
            if within and any(within(own, other) for other in second):
                shapes.append(own)
                continue
            met = [shape for other in second if (shape := own.meet(other))]
            shapes += met if len(first) == len(second) == 1 else [each for each in met if not self._is_void(each)]
            if len(shapes) > MAX_SHAPES or self._shapes_tried > MAX_SHAPES_TRIED:
                assert self._place
                self._place[0].refuse(self._place[1], "its alternatives combine in too many ways")
        return tuple(shapes)

    def _is_void(self, shape: ArrayShape | ObjectShape) -> bool:
        """Whether something that it needs surely has no value."""
        if isinstance(shape, ObjectShape):
            needed = [shape.claims_on(name) for name in shape.required]
        else:
            needed = [shape.claims_on(index) for index in range(min(shape.fewest, len(shape.prefix) + 1))]
        return None in needed or any(
            self._look(lambda values: values.is_empty, claims) for claims in needed if claims and len(claims) > 1
        )

    def _look(self, question: Callable[..., bool], *claims: Claims) -> bool:
        """Asks about the values inside a shape. False if they are too deep, or are not known yet."""
        if self._depth >= _DEEPEST_LOOK:
            return False
        self._depth += 1
        try:
            return question(*map(self._of_claims, claims))
        except _UnfinishedError:
            return False
        finally:
            self._depth -= 1

    def _implies(self, first: Claims, second: Claims) -> bool:
        if first is None or (second is not None and set(second) <= set(first)):
            return True
        return self._look(self._values_within, first, second)

    def _values_within(self, first: Values, second: Values) -> bool:
        return (
            all(second.holds(*each) for each in first.listed.items())
            and all(any(span.meet(other) == span for other in second.numbers) for span in first.numbers)
            and (first.strings in (NOTHING, second.strings) or second.strings is ANYTHING)
            and all(any(self._array_within(own, other) for other in second.arrays) for own in first.arrays)
            and all(any(self._object_within(own, other) for other in second.objects) for own in first.objects)
        )

    def _object_within(self, own: ObjectShape, other: ObjectShape) -> bool:
        return other is ANY_OBJECT or (
            not other.every
            and not other.refusal
            and other.fewest <= max(own.fewest, len(own.required))
            and own.most <= other.most
            and all(name in own.required for name in other.required)
            and all(self._implies(own.claims_on(name), claims) for name, claims in other.named.items())
            and all(self._has_key(own, keys) for keys in other.some)
        )

    def _has_key(self, shape: ObjectShape, keys: Any) -> bool:
        return keys in shape.some or any(
            keys.has(name) and self._implies(shape.claims_on(name), keys.claims) for name in shape.required
        )

    def _array_within(self, own: ArrayShape, other: ArrayShape) -> bool:
        places = range(max(len(own.prefix), len(other.prefix)) + 1)
        return other is ANY_ARRAY or (
            not other.unique
            and not other.refusal
            and other.fewest <= own.fewest
            and own.most <= other.most
            and all(self._implies(own.claims_on(index), other.claims_on(index)) for index in places)
            and all(
                items in own.some
                or (
                    items.times == 1 <= own.fewest - items.first
                    and self._implies(own.claims_on(items.first), items.claims)
                )
                for items in other.some
            )
        )
