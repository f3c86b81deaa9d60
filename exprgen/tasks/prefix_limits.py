"""A task's limits, followed through a prefix expression."""

from collections.abc import Iterator

from exprgen.expressions.definitions import definition
from exprgen.tasks.limits import BINARY_TERMINALS, Doubt, Limits, Nesting, OpenOperator, Shape

_DOUBTS = {"*": Doubt.PRODUCT_OR_NEGATION, "**": Doubt.POWER_OR_ROOT}
_LITERALS = ("MINUS_ONE", "HALF")  # these only ever settle a doubt, and are no nodes of their own


class PrefixLimits(Limits):
    _late_operators = frozenset({"**", "sqrt"})
    _joiner_tiers = (("PLUS",), ("OVER",), ("MINUS",), ("TIMES",), ("POWER",))

    def read(self, shape: Shape, terminal: str, in_ending: bool) -> Shape | None:
        nesting = self._settle_doubt(shape.nesting, terminal)
        if nesting is None or shape.operand is not None:
            return None
        if terminal == "MINUS_ONE":
            return shape._replace(nesting=nesting)
        if terminal == "HALF" or terminal in self.leaves:
            nesting = _after_operand(nesting)
            operand = None if nesting else 0
            if terminal == "HALF":
                return shape._replace(nesting=nesting, operand=operand)
            return self._with_leaf(shape, terminal, nesting, operand)
        name = self._operators[terminal]
        # A short ending uses them only to join two operands.
        if name in _DOUBTS and not in_ending and (name == "*" or self._limits.has_roots):
            nesting = (*nesting, OpenOperator(0, self._bans(nesting), lacking=2, doubt=_DOUBTS[name]))
        else:
            nesting = self._open(nesting, name, 0, lacking=definition(name).arity)
        return None if nesting is None else shape._replace(nesting=nesting, nodes=shape.nodes - 1)

    def _settle_doubt(self, nesting: Nesting, terminal: str) -> Nesting | None:
        """Opens the innermost operator as what it is, if `terminal` begins the operand that decides that."""
        doubt = nesting[-1].doubt if nesting else None
        if doubt is Doubt.PRODUCT_OR_NEGATION and terminal != "HALF":
            name, lacking = ("neg", 1) if terminal == "MINUS_ONE" else ("*", 2)
        elif doubt is Doubt.POWER_OR_ROOT and nesting[-1].lacking == 1 and terminal != "MINUS_ONE":
            name, lacking = "sqrt" if terminal == "HALF" else "**", 1
        else:
            return None if terminal in _LITERALS else nesting
        # Under the bans that it was begun with: `clipped` may have dropped the entry that they came from.
        opened = self._open(nesting, name, nesting[-1].holds, lacking=lacking)
        return opened and (*nesting[:-1], opened[-1])

    def leaves_due(self, shape: Shape) -> tuple[int, int]:
        nesting = shape.nesting
        most = (shape.operand is None) + sum([each.lacking - 1 for each in nesting])
        # An operator in doubt may get a literal in place of a leaf, unless its second operand has begun.
        literals = sum([each.doubt is not None and (each.lacking == 2 or each is nesting[-1]) for each in nesting])
        return most - literals, most

    def ending_terminals(self, shape: Shape) -> Iterator[str]:
        if shape.operand is not None:
            return
        missing, (least, most) = shape.missing.bit_count(), self.leaves_due(shape)
        waits = self.free_joiners and least > 1  # a later operand can take all the variables that are left over
        leaves = list(self._ending_leaves(shape))
        if waits or not (self.free_joiners and missing > most):
            yield from leaves
        # A literal would only take the place of a variable that has to be written anyway.
        if missing < most or self._watched or not self.read(shape, leaves[0], in_ending=True):
            yield from _LITERALS
        if missing > least and not waits:
            yield from self.free_joiners or BINARY_TERMINALS

    def _outlasts_inner(self, entry: OpenOperator) -> bool:
        return entry.lacking > 1 or entry.doubt is not None


def _after_operand(nesting: Nesting) -> Nesting:
    """Closes each operator for which this was the last operand. The next one out then lacks only its second."""
    holds = 0
    while nesting and nesting[-1].lacking == 1:
        nesting, holds = nesting[:-1], holds | nesting[-1].holds
    return (*nesting[:-1], nesting[-1]._replace(lacking=1, holds=nesting[-1].holds | holds)) if nesting else ()
