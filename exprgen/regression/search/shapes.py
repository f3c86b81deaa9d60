"""Functions of one term at many scales, as factors that another term might lack."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from exprgen.expressions.definitions import array_function
from exprgen.regression.search.formulas import BRACKETS, ONE, Factor, Term, call
from exprgen.regression.search.pool import lowest

_SIZES = np.geomspace(0.03, 30, 15)  # of the argument, on a typical row
_NEAR_ONE = np.array([0.5, 0.8, 0.95, 0.99])  # of its largest value; some functions end or have a pole at 1


class _Kind(NamedTuple):
    function: str
    adds_one: bool = False  # to the argument
    takes_one: bool = False  # from the result

    def __call__(self, argument: np.ndarray) -> np.ndarray:
        return (array_function(self.function) if self.function else np.positive)(
            self.adds_one + argument
        ) - self.takes_one

    def __str__(self) -> str:
        return f"{self.function}({'1 + ' * self.adds_one}u){' - 1' * self.takes_one}"

    @property
    def starts_at_zero(self) -> bool:
        """Then it takes the place of its argument, which the other term already holds."""
        return bool(self(np.zeros(1)) == 0)


class Shapes:
    """`logs` has a row for each function at each scale at which it is positive."""

    def __init__(self, argument: Term, values: np.ndarray, functions: Sequence[str]) -> None:
        kinds = [_Kind(BRACKETS, adds_one=True), *map(_Kind, functions)]
        # Growth and saturation from 0.
        kinds += [kind for kind in (_Kind("log", adds_one=True), _Kind("exp", takes_one=True)) if kind[0] in functions]
        typical = np.median(np.abs(values))
        positive = np.append(_SIZES / typical, _NEAR_ONE / np.abs(values).max())
        self._argument, self._kinds, self._scales, logs = argument, list[_Kind](), list[float](), []
        for kind in kinds:
            scales = np.append(positive, -positive) if kind.adds_one or kind.takes_one else positive
            scales = np.array([1 / typical]) if kind == _Kind("exp") else scales  # its power is its scale
            scaled = scales[:, None] * values
            own = np.log(np.where(scaled == 0, 1, kind(scaled) / scaled) if kind.starts_at_zero else kind(scaled))
            logs.append(own[usable := np.isfinite(own.sum(1))])
            self._kinds += [kind] * len(logs[-1])
            self._scales += scales[usable].tolist()
        self.logs = np.concatenate(logs)
        self._firsts = {kind: self._kinds.index(kind) for kind in dict.fromkeys(self._kinds)}
        self._has_any_power = np.array([kind in (kinds[0], _Kind("exp")) for kind in self._kinds], dtype=bool)
        self._highest = np.array([np.inf if kind == _Kind("exp") else 4 for kind in self._kinds])

    def best(
        self, effect: np.ndarray, basis: np.ndarray, residuals: np.ndarray
    ) -> Iterator[tuple[str, int, float, float]]:
        """For each kind of function: the place of its best scale, its power, and the error that it leaves."""
        products = self.logs @ (np.vstack([residuals, basis]) * effect).T
        sizes, overlaps = self.logs**2 @ effect**2 - np.vecdot(products[:, 1:], products[:, 1:]), products[:, 0]
        powers = (overlaps / sizes).clip(-self._highest, self._highest)
        whole = np.where(np.abs(powers) < 1, np.sign(powers), powers.round().clip(-2, 2))
        powers = np.where(self._has_any_power, powers, whole)
        errors = np.where(sizes > 0, residuals @ residuals - powers * (2 * overlaps - powers * sizes), np.inf)
        for (kind, first), end in zip(self._firsts.items(), [*self._firsts.values(), len(errors)][1:], strict=True):
            for place in lowest(errors[first:end], 1):
                yield str(kind), first + place, powers[first + place].item(), errors[first + place].item()

    def term(self, place: int, power: float) -> Term:
        kind, argument = self._kinds[place], self._argument.times(self._scales[place])
        factor = call(kind.function, *[ONE] * kind.adds_one, argument)
        if kind.takes_one:
            factor = call(BRACKETS, Term(1.0, (factor,)), Term(-1.0))
        factor = Factor(factor.base, power, free=kind.function == BRACKETS)
        return (argument.power(-power) if kind.starts_at_zero else ONE).times(1, factor)
