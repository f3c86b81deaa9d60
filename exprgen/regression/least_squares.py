"""Least squares from given starting values. Constants that enter linearly are always solved for, never searched."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgelss
from scipy.optimize import leastsq

from exprgen.regression.parts import Part

_EXACT = 1e-22  # a share of the target's variation that is down to rounding
_OUTSIDE_DOMAIN = 1e100  # stands in for residuals that are not finite
_TINY = np.finfo(float).tiny


class Fit(NamedTuple):
    constants: np.ndarray
    error: float  # 1 - R², or infinite outside the domain


class Target:
    """The values to fit. Residuals are multiplied by `weight`, so that their squares add up to 1 - R² in any units."""

    def __init__(self, values: np.ndarray, weight: float | None = None) -> None:
        self.values = values
        largest = max(float(np.abs(values).max()), _TINY)
        variation = float((values / largest).std()) * len(values) ** 0.5
        self.weight = weight or min(1 / largest / (variation or 1), 1 / _TINY)

    def error(self, predicted: np.ndarray) -> float:
        residuals = (predicted - self.values) * self.weight
        error = float(residuals @ residuals)
        return error if error < np.inf else np.inf


class Problem:
    """An expression and its target."""

    def __init__(self, root: Part, target: Target) -> None:
        self.root, self.target = root, target
        self.linear = sorted(root.linear)
        self.searched = root.constants - root.linear
        self.powers = [part for part in root.walk() if part.name == "**" and part.operands[1].constants]

    def measure(self, constants: np.ndarray) -> Fit:
        return Fit(constants, self.target.error(self.root.evaluate(constants)))

    def screen(self, starts: np.ndarray) -> np.ndarray:
        """The error of each of many starts, [count, starts], once its linear constants are solved for."""
        starts = starts[..., None].copy()
        starts[self.linear] = 0
        residuals = (self.target.values - self.root.evaluate(starts)) * self.target.weight
        if self.linear:
            basis, _ = self._basis(residuals.shape)
            gram, moments = basis @ basis.mT, basis @ residuals[..., None]
            if len(self.linear) == 1:
                weights = moments / (gram + _TINY)
            else:
                ridge = np.eye(len(self.linear)) * 1e-12  # two constants may do one job
                weights = np.linalg.solve(np.where(np.isfinite(gram), gram, 0) + ridge, moments)
            residuals -= (weights.mT @ basis)[:, 0]
        return np.fmin(np.vecdot(residuals, residuals), np.inf)

    def solve_linear(self, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Sets the linear constants in place. Gives the residuals and, if there is a finite one, the basis."""
        for index in self.linear:
            constants[index] = 0
        residuals = (self.target.values - self.root.evaluate(constants)) * self.target.weight
        if not self.linear:
            return residuals, None
        basis, sizes = self._basis(residuals.shape)
        if not np.isfinite(sizes.sum() + residuals.sum()):
            return residuals + np.inf, None
        weights = _weights(basis, residuals)
        constants[self.linear] = weights / sizes[:, 0] / self.target.weight
        return residuals - weights @ basis, basis

    def refine(self, start: np.ndarray, steps: int, tolerance: float) -> Fit:
        """Levenberg-Marquardt on the searched constants, until a step gains less than `tolerance` of the error."""
        descent = _Descent(self, start)
        return descent.run(steps, tolerance) if descent.free else descent.first

    def _basis(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """What each linear constant multiplies, [..., linear, rows], divided by its largest value; and those values."""
        slopes = self.root.slopes(self.root.linear)
        basis = np.empty((*shape[:-1], len(self.linear), shape[-1]))
        for position, index in enumerate(self.linear):
            basis[..., position, :] = slopes[index]
        sizes = np.abs(basis).max(-1, keepdims=True) + _TINY
        basis /= sizes
        return basis, sizes


class _Descent:
    """One run of variable projection. The optimiser sees moves from the start, scaled to have the same effect each."""

    def __init__(self, problem: Problem, start: np.ndarray) -> None:
        self._problem, self._constants = problem, start.copy()
        self._residuals, self._basis = problem.solve_linear(self._constants)
        self.first = problem.measure(self._constants.copy())
        self.free: list[int] = []
        if not problem.searched or not _EXACT < self.first.error < np.inf:
            return
        # The exponent of a negative number cannot move without leaving the domain.
        held = [power.operands[1].constants for power in problem.powers if (power.operands[0].value < 0).any()]
        movable = sorted(problem.searched.difference(*held))
        if not movable:
            return
        slopes = self._slopes(movable)
        own = self._beyond_linear(slopes)
        effects = np.abs(own).max(1)
        useful = effects > 1e-12 * np.abs(slopes).max(1) + _TINY  # in C*exp(x + C), the second has no job of its own
        self.free = [index for index, is_useful in zip(movable, useful.tolist(), strict=True) if is_useful]
        self._origin, self._effects, self._first_slopes = start[self.free], effects[useful], own[useful]
        self._moves = [0.0] * len(self.free)

    def run(self, steps: int, tolerance: float) -> Fit:
        count, rows = len(self.free), len(self._residuals)
        # A faint extra row for each constant keeps the step defined with few rows, or when two constants do one job.
        padding, slopes = np.zeros(count), np.eye(count, rows + count, rows) * 1e-10

        def residuals(moves: np.ndarray) -> np.ndarray:
            self._move(moves)
            return np.concatenate([np.fmax(np.fmin(self._residuals, _OUTSIDE_DOMAIN), -_OUTSIDE_DOMAIN), padding])

        def jacobian(moves: np.ndarray) -> np.ndarray:
            own = self._first_slopes
            if moves.any():
                self._move(moves)
                if self._problem.linear:
                    self._problem.root.evaluate(self._constants)
                own = self._beyond_linear(self._slopes(self.free))
            slopes[:, :rows] = own / -self._effects[:, None]
            return slopes

        radius = 3 * self.first.error**0.5  # of the first step
        moves, *_ = leastsq(
            residuals,
            np.zeros(count),
            Dfun=jacobian,
            col_deriv=True,
            full_output=True,  # or it warns at `maxfev`
            maxfev=steps,
            ftol=tolerance,
            xtol=1e-12,
            factor=radius,
        )
        self._move(moves)
        last = self._problem.measure(self._constants)
        return last if last.error <= self.first.error else self.first

    def _move(self, moves: np.ndarray) -> None:
        if moves.tolist() != self._moves:
            self._moves = moves.tolist()
            self._constants[self.free] = self._origin + moves / self._effects
            self._residuals, self._basis = self._problem.solve_linear(self._constants)

    def _slopes(self, indices: list[int]) -> np.ndarray:
        found = self._problem.root.slopes(set(indices), self._problem.target.weight)
        slopes = np.empty((len(indices), len(self._residuals)))
        for position, index in enumerate(indices):
            slopes[position] = found[index]
        slopes[~np.isfinite(slopes)] = 0  # as for sqrt(C*x) where x is 0
        return slopes

    def _beyond_linear(self, slopes: np.ndarray) -> np.ndarray:
        """What is left of each slope after the linear constants have made up for all they can."""
        return slopes if self._basis is None else slopes - _weights(self._basis, slopes.T).T @ self._basis


def _weights(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Unlike the screen's normal equations, this keeps a slope beside a large offset, such as a timestamp's."""
    count, rows = basis.shape
    if count == 1:
        return basis @ values / (basis[0] @ basis[0] + _TINY)
    if count > rows:
        return np.linalg.lstsq(basis.T, values, rcond=1e-14)[0]
    return dgelss(basis.T, values, cond=1e-14)[1][:count]  # lstsq without its overhead
