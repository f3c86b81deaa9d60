"""A task's limits, followed through an infix expression."""

from collections.abc import Iterator

from exprgen.expressions.definitions import definition
from exprgen.expressions.operators import ATOM, BINARY, POWER, SUM
from exprgen.tasks.limits import BINARY_TERMINALS, Limits, OpenOperator, Shape

_FEW = 5  # open brackets and missing variables together
_BRACKET = SUM - 1  # its precedence: so low that no operator closes it


class InfixLimits(Limits):
    _late_operators = BINARY
    _joiner_tiers = (("OVER", "TIMES"), ("PLUS",), ("MINUS",), ("POWER",))

    def read(self, shape: Shape, terminal: str, in_ending: bool) -> Shape | None:
        nesting, operand = shape.nesting, shape.operand or 0
        if terminal in self.leaves:
            return self._with_leaf(shape, terminal, nesting, 0)
        if terminal == "OPEN":
            commas = nesting[-1].lacking if nesting and nesting[-1].precedence == ATOM else 0
            if commas:  # the brackets take them over from their function
                nesting = (*nesting[:-1], nesting[-1]._replace(lacking=0))
            return shape._replace(nesting=(*nesting, OpenOperator(0, self._bans(nesting), _BRACKET, commas)))
        name = self._operators.get(terminal)  # None for a comma or a closing bracket
        precedence = SUM if name is None else definition(name).precedence
        if shape.operand is not None:
            # The operators that bind at least as tightly are now complete, except that ** groups to the right.
            while nesting and nesting[-1].precedence >= precedence + (precedence == POWER):
                nesting, operand = nesting[:-1], operand | nesting[-1].holds
        if name is None:
            if not nesting or bool(nesting[-1].lacking) != (terminal == "COMMA"):
                return None
            if terminal == "COMMA":
                bracket = nesting[-1]._replace(holds=operand, lacking=0)
                return shape._replace(nesting=(*nesting[:-1], bracket), operand=None)
            return shape._replace(nesting=nesting[:-1], operand=operand | nesting[-1].holds)
        commas = definition(name).arity - 1 if precedence == ATOM else 0
        opened = self._open(nesting, name, operand, precedence=precedence, lacking=commas)
        if opened is None:
            return None
        # Forgetting an operator that can affect nothing lets more prefixes share one shape.
        matters = self._watched or precedence == ATOM or self._banned_inside[name]
        return Shape(opened if matters else nesting, None, shape.nodes - 1, shape.constants, shape.missing)

    def _outlasts_inner(self, entry: OpenOperator) -> bool:
        return entry.precedence != ATOM

    def leaves_due(self, shape: Shape) -> tuple[int, int]:
        due = (shape.operand is None) + sum([each.lacking for each in shape.nesting])
        return due, due

    def ending_terminals(self, shape: Shape) -> Iterator[str]:
        if shape.operand is not None:
            # Where the brackets close hardly changes the cost, so with many of either, only one order is tried.
            brackets = sum([each.precedence == _BRACKET for each in shape.nesting])
            closes_first = self.free_joiners and brackets and brackets + shape.missing.bit_count() > _FEW
            if shape.missing and not closes_first:
                yield from self.free_joiners or BINARY_TERMINALS
            yield from ("CLOSE", "COMMA")
        elif shape.nesting and shape.nesting[-1].precedence == ATOM:  # after a function's name
            yield "OPEN"
        else:
            yield from self._ending_leaves(shape)
            # Bans among binary operators can leave (a + b)*(c + d) as the only way to use every variable.
            brackets = 0 if self.free_joiners else shape.missing.bit_count() - 1
            if (
                brackets > 0
                and [each.precedence for each in shape.nesting[-brackets:]] != [_BRACKET] * brackets
                and not self._checked(shape, next(self._ending_leaves(shape)), in_ending=True)
            ):
                yield "OPEN"
