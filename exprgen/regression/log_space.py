"""The logarithm of a product of powers and exponentials, which is often linear in the constants."""

import numpy as np

from exprgen.regression.least_squares import Problem, Target
from exprgen.regression.parts import Part, combine, constant, known


class LogSpace:
    """log|expression|, in which a constant that was a factor or a base stands for its own logarithm."""

    def __init__(self, root: Part) -> None:
        self._logged: list[int] = []
        self.root = self._logarithm(root)

    def problem(self, target: np.ndarray, emphasis: float) -> Problem:
        """A row counts as its target's size to the power `emphasis`: above 0, noise near zero does little harm."""
        sizes = np.abs(target)
        usable = sizes > 0
        weights = (sizes / sizes.max()) ** emphasis * usable
        # Rows whose target is 0 have no logarithm. They take another row's place, at no weight.
        rows = np.where(usable, np.arange(len(sizes)), sizes.argmax())
        return Problem(combine("*", _on_rows(self.root, rows), known(weights)), Target(np.log(sizes[rows]) * weights))

    def starts(self, fitted: np.ndarray) -> np.ndarray:
        """[count, starts] for the expression itself. A logarithm loses the sign, so each factor is also negated."""
        starts = np.tile(fitted[:, None], len(self._logged) + 1)
        starts[self._logged] = np.exp(starts[self._logged])
        starts[self._logged, range(1, len(self._logged) + 1)] *= -1
        return starts

    def _logarithm(self, part: Part) -> Part:
        if part.index is not None:
            self._logged.append(part.index)
            return constant(part.index)
        if part.name in ("*", "/"):
            left, right = part.operands
            return combine("+" if part.name == "*" else "-", self._logarithm(left), self._logarithm(right))
        if part.name == "**":
            return combine("*", part.operands[1], self._logarithm(part.operands[0]))
        if part.name == "sqrt":
            return combine("*", known(np.array(0.5)), self._logarithm(part.operands[0]))
        if part.name in ("neg", "abs"):
            return self._logarithm(part.operands[0])
        return part.operands[0] if part.name == "exp" else combine("log", combine("abs", part))


def _on_rows(part: Part, rows: np.ndarray) -> Part:
    if part.operands:
        return combine(part.name, *map(_on_rows, part.operands, (rows, rows)))
    return known(part.value[rows]) if part.varies else part
