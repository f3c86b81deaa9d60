"""A task's limits, followed through an infix expression."""

from collections.abc import Iterator

from exprgen.expressions.operators import ATOM, BINARY, OPERATORS, POWER, SUM
from exprgen.tasks.limits import BINARY_TERMINALS, OPERATOR_TERMINALS, Limits, OpenOperator, Shape

_BRACKET = SUM - 1  # its precedence: so low that no operator closes it


class InfixLimits(Limits):
    _late_operators = BINARY
    _joiner_tiers = (("OVER", "TIMES"), ("PLUS",), ("MINUS",), ("POWER",))

    def _read(self, shape: Shape, terminal: str, in_ending: bool) -> Shape | None:
        nesting, operand = shape.nesting, shape.operand or 0
        if terminal in self._leaves:
            return self._with_leaf(shape, terminal, nesting, 0)
        if terminal == "OPEN":
            return shape._replace(nesting=(*nesting, OpenOperator(0, self._bans(nesting), _BRACKET)))
        name = OPERATOR_TERMINALS.get(terminal)  # None for a closing bracket
        precedence = SUM if name is None else OPERATORS[name].precedence
        if shape.operand is not None:
            # The operators that bind at least as tightly are now complete, except that ** groups to the right.
            while nesting and nesting[-1].precedence >= precedence + (precedence == POWER):
                nesting, operand = nesting[:-1], operand | nesting[-1].holds
        if name is None:
            return shape._replace(nesting=nesting[:-1], operand=operand) if nesting else None
        opened = self._open(nesting, name, operand, precedence=precedence)
        if opened is None:
            return None
        # Forgetting an operator that can affect nothing lets more prefixes share one shape.
        matters = self._watched or precedence == ATOM or self._banned_inside[name]
        return Shape(opened if matters else nesting, None, shape.nodes - 1, shape.constants, shape.missing)

    def _leaves_due(self, shape: Shape) -> tuple[int, int]:
        return (1, 1) if shape.operand is None else (0, 0)

    def _ending_terminals(self, shape: Shape) -> Iterator[str]:
        if shape.operand is not None:
            yield from (self._free_joiners or BINARY_TERMINALS) if shape.missing else ()
            yield "CLOSE"
        elif shape.nesting and shape.nesting[-1].precedence == ATOM:  # after a function's name
            yield "OPEN"
        else:
            yield from self._ending_leaves(shape)
            # Bans among binary operators can leave (a + b)*(c + d) as the only way to use every variable.
            brackets = 0 if self._free_joiners else shape.missing.bit_count() - 1
            if (
                brackets > 0
                and [each.precedence for each in shape.nesting[-brackets:]] != [_BRACKET] * brackets
                and not self.step_in_ending(shape, next(self._ending_leaves(shape)))
            ):
                yield "OPEN"
