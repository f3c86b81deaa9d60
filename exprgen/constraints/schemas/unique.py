"""The items of an array with `uniqueItems`, as one term in which each value has one text.

Then two items are equal exactly when their texts are, which the engine can check. So an object or an array among them
is written on one line, with a space after each comma and colon, and an object has only the keys that its schema names.
"""

from typing import NoReturn

from exprgen.constraints.schemas.document import Node
from exprgen.constraints.schemas.logic import Logic
from exprgen.constraints.schemas.numbers import number_term
from exprgen.constraints.schemas.strings import QUOTE, after_quote, spelt
from exprgen.constraints.schemas.values import ArrayShape, Claims, ObjectShape
from exprgen.engine.terms.operators import either, literal, optional, repeat, sequence
from exprgen.engine.terms.term import EMPTY, NOTHING, Term
from exprgen.engine.terms.words import words

_DEEPEST = 6
_COMMA = literal(", ")


class UniqueItems:
    def __init__(self, logic: Logic, origin: Node) -> None:
        self._logic, self._origin = logic, origin

    def term(self, claims: Claims, depth: int = 0) -> Term:
        values = self._logic.values(claims)
        if depth > _DEEPEST:
            self._refuse(f"are nested more than {_DEEPEST} deep")
        spans = [number_term(span, one_spelling=True) for span in values.numbers]
        strings = sequence(QUOTE, after_quote(values.strings, one_spelling=True))
        order = list(dict.fromkeys(name for shape in values.objects for name in (*shape.order, *shape.required)))
        objects = [self._object(shape, order, depth + 1) for shape in values.objects]
        arrays = [self._array(shape, depth + 1) for shape in values.arrays]
        return either([words(values.listed), *spans, strings, *objects, *arrays])

    def _object(self, shape: ObjectShape, order: list[str], depth: int) -> Term:
        names = [name for name in order if name in shape.order or name in shape.required]
        counted = shape.fewest > len(shape.required) or shape.most < len(names)
        if shape.refusal or shape.some or counted or not names or any(keys.claims for keys in shape.every):
            self._refuse("may be objects whose keys the schema does not list")
        # What may follow, if some property has come before and if none has.
        later = first = EMPTY
        for name in reversed(names):
            own = sequence(literal(spelt(name).decode() + ": "), self.term(shape.claims_on(name), depth))
            if name in shape.required:
                first, later = sequence(own, later), sequence(_COMMA, own, later)
            else:
                first, later = either([sequence(own, later), first]), sequence(optional(sequence(_COMMA, own)), later)
        return sequence(literal("{"), first, literal("}"))

    def _array(self, shape: ArrayShape, depth: int) -> Term:
        if shape.refusal or shape.some or (shape.unique and shape.most > 1) or shape.rest == ():
            self._refuse("may be arrays of anything, or with conditions on their items as a whole")
        length = max(len(shape.prefix), 1)
        item = sequence(_COMMA, self.term(shape.rest, depth))
        items = repeat(item, max(0, shape.fewest - length), shape.most - length)
        for index in reversed(range(length)):
            item = sequence(_COMMA if index else EMPTY, self.term(shape.claims_on(index), depth))
            items = either([sequence(item, items), EMPTY if shape.fewest <= index <= shape.most else NOTHING])
        return sequence(literal("["), items, literal("]"))

    def _refuse(self, what: str) -> NoReturn:
        self._origin.refuse("uniqueItems", f"its items {what}")
