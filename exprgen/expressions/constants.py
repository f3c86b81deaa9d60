"""Fits the constants of one expression by least squares."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
from scipy.optimize import leastsq

from exprgen.expressions.operators import OPERATORS
from exprgen.expressions.tree import Expr, Node

_STARTS = 32
_MAX_ITERATIONS = 30
_EXPONENT_ROUNDS = 3
_EXPONENTS = (2, 3, 4, 1, 5, 6, -1, -2, 0.5, -0.5, -3, 7, 8, 9, 1.5)
_OTHERS = (1, 2, -1, 0.5, 3, -2, -0.5, 4, 1.5, 5, 0.1, -0.1, 2.5, 6, -3, 10)
_PENALTY = 1e100
_PROBE = 2.0**200  # so large that no term is rounded away beside the others

Model = Callable[[np.ndarray], np.ndarray]  # constants [count, ...] -> predictions [..., rows]


class Problem:
    """An expression on some data, with everything that holds no constant worked out once."""

    def __init__(self, expr: Expr, columns: Mapping[str, np.ndarray], target: np.ndarray) -> None:
        self.count, self._target = expr.constant_count, target
        self._scale = max([float(np.abs(columns[name]).max()) for name in expr.variables], default=0) or 1.0
        self._exponents: list[int] = []
        indices = iter(range(self.count - 1, -1, -1))

        def leaf(node: Node) -> _Part:
            if node.kind != "constant":
                return _Part(columns[node.name] if node.kind == "variable" else np.float64(node.value))
            index = next(indices)
            return _Part(lambda constants: constants[index], [index], index)

        root = expr.fold(leaf, self._apply)
        self.predict: Model = root.value if callable(root.value) else lambda _: root.value  # type: ignore[assignment,return-value]
        self._linear = root.linear

    def error(self, constants: np.ndarray) -> float:
        """The sum of squared residuals; infinite outside the domain."""
        residuals = self.predict(constants) - self._target
        error = float(residuals @ residuals)
        return error if error < np.inf else np.inf

    def solve(self) -> np.ndarray:
        if not self.count:
            return np.empty(0)
        kinds = [0 if index in self._linear else 1 + (index in self._exponents) for index in range(self.count)]
        best = self._screen(_starts(tuple(kinds), self._scale))
        # On negative x an exponent cannot slide between whole numbers, so each tries the others in turn.
        for _ in range(min(kinds.count(2) - 1, _EXPONENT_ROUNDS)):
            starts = np.tile(best[:, None, None], (1, len(self._exponents), len(_EXPONENTS) + 1))
            starts[self._exponents, range(len(self._exponents)), 1:] = _EXPONENTS
            starts[self._linear] = 0
            best = self._screen(starts.reshape(self.count, -1))
        best = self._solve_linear(best) if self._linear else best
        return best if len(self._linear) == self.count else self.refine(best)

    def refine(self, start: np.ndarray) -> np.ndarray:
        """Levenberg-Marquardt. A constant that cannot move without leaving the domain stays: x**2 on negative x."""
        free = np.flatnonzero(np.isfinite(self._jacobian(start)).all(1))
        if not 0 < len(free) <= len(self._target):
            return start
        constants = start.copy()

        def residuals(values: np.ndarray) -> np.ndarray:
            constants[free] = values
            return np.fmax(np.fmin(self.predict(constants) - self._target, _PENALTY), -_PENALTY)

        def jacobian(values: np.ndarray) -> np.ndarray:
            constants[free] = values
            slopes = self._jacobian(constants)[free]
            return np.where(np.isfinite(slopes), slopes, 0.0)

        constants[free] = leastsq(
            residuals, start[free], Dfun=jacobian, col_deriv=True, full_output=True, maxfev=_MAX_ITERATIONS, ftol=1e-7
        )[0]
        return constants if self.error(constants) <= self.error(start) else start

    def _screen(self, starts: np.ndarray) -> np.ndarray:
        """Tries many values of the other constants at once, with least squares for those that enter linearly."""
        linear = self._linear
        if starts.shape[1] == 1:
            return starts[:, 0]
        basis, residuals = self._linear_system(starts)
        starts = starts.copy()
        if linear:
            gram = basis @ basis.mT
            gram += np.eye(len(linear)) * (gram * 1e-13 + 1e-300)  # two constants may do one job
            gram[~np.isfinite(gram).all((1, 2))] = np.eye(len(linear))
            weights = np.linalg.solve(gram, basis @ residuals[..., None])
            starts[linear] = weights[..., 0].T
            residuals = residuals - (weights.mT @ basis)[:, 0]
        return starts[:, np.fmin(np.einsum("ij,ij->i", residuals, residuals), np.inf).argmin()]

    def _solve_linear(self, start: np.ndarray) -> np.ndarray:
        """The screen's normal equations are fast, but lose a slope against a large offset, such as a timestamp's."""
        constants = start.copy()
        constants[self._linear] = 0
        (basis,), (residuals,) = self._linear_system(constants[:, None])
        sizes = np.abs(basis).max(1) + 1e-300
        if not np.isfinite(sizes.sum() + residuals.sum()):
            return start
        constants[self._linear] = np.linalg.lstsq(basis.T / sizes, residuals, rcond=1e-14)[0] / sizes
        return constants if self.error(constants) <= self.error(start) else start

    def _linear_system(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each linear constant multiplies, [starts, linear, rows], and the residuals with all of them at 0."""
        probes = np.repeat(starts[:, :, None], len(self._linear) + 1, axis=2)  # [count, starts, 1 + linear]
        probes[self._linear, :, range(1, len(self._linear) + 1)] = _PROBE
        values = np.broadcast_to(self.predict(probes[..., None]), (*probes.shape[1:], len(self._target)))
        return (values[:, 1:] - values[:, :1]) / _PROBE, self._target - values[:, 0]

    def _jacobian(self, constants: np.ndarray) -> np.ndarray:
        steps = 1e-8 * np.abs(constants) + 1e-10 * (constants == 0)
        values = self.predict((constants[:, None] + steps[:, None] * _nudges(self.count))[..., None])
        return np.broadcast_to((values[1:] - values[0]) / steps[:, None], (self.count, len(self._target)))

    def _apply(self, name: str, left: "_Part", right: "_Part | None" = None) -> "_Part":
        function, first = getattr(np, OPERATORS[name].numpy), left.value
        if right is None:
            value = (lambda constants: function(first(constants))) if callable(first) else function(first)
            return _Part(value, left.linear if name == "neg" else [])
        second = right.value
        if name == "**" and right.index is not None:
            self._exponents.append(right.index)
        if callable(first) and callable(second):
            value = lambda constants: function(first(constants), second(constants))  # noqa: E731
        elif callable(first):
            value = lambda constants: function(first(constants), second)  # noqa: E731
        else:
            value = (
                (lambda constants: function(first, second(constants))) if callable(second) else function(first, second)
            )
        linear = {"+": left.linear + right.linear, "*": max(left.linear, right.linear, key=len), "/": left.linear}
        return _Part(value, linear.get("+" if name == "-" else name, []))


class _Part:
    """A subtree: its value or a function of the constants, those it is linear in, and its index if it is one."""

    def __init__(
        self, value: Model | np.ndarray | np.float64, linear: list[int] | None = None, index: int | None = None
    ) -> None:
        self.value, self.linear, self.index = value, linear or [], index


@lru_cache(maxsize=1024)
def _starts(kinds: tuple[int, ...], scale: float) -> np.ndarray:
    """[count, starts]. A constant's kind is 0 if it is linear, 2 if it is an exponent, and 1 otherwise."""
    pools = [(0,), (*_OTHERS, 1 / scale, -1 / scale, 2 * scale, -2 * scale), _EXPONENTS]
    searched = [kind for kind in kinds if kind]
    count = _STARTS if len(searched) > 1 else len(pools[max(kinds)])
    rng = np.random.default_rng(0)
    rows = [np.resize(pools[kind], count) for kind in kinds]
    return np.array([[row[0], *rng.permutation(row[1:])] for row in rows], dtype=float)


@lru_cache(maxsize=64)
def _nudges(count: int) -> np.ndarray:
    return np.eye(count, count + 1, 1)
