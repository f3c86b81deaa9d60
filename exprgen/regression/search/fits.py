"""Hands a formula to the fitter of constants, and reads off how each of its parts moves the result."""

import math
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from exprgen.regression.least_squares import Problem, Target
from exprgen.regression.parts import Part, PowerProduct, combine, constant, known
from exprgen.regression.search.formulas import Call, Factor, Sum, Term, complexity, constant_count, product, total

EXACT = 1e-21  # a share of the target's variation that is down to rounding
_HIGHEST_POWER = 20
_LEAST_STRENGTH = 8  # a coefficient squared, over its variance


class Rows:
    """Some rows of data, with columns and target near 1 in size. A residual counts in proportion to its weight."""

    def __init__(self, columns: np.ndarray, target: np.ndarray, weights: np.ndarray) -> None:
        self.columns, self.target, self.count = columns, target, len(target)
        self.mean = np.average(target, weights=weights**2)
        self.weights = weights / np.linalg.norm(weights * (target - self.mean))  # so the mean has an error of 1
        self.weighted = Target(target * self.weights, weight=1.0)
        self.positive = [number for number, column in enumerate(columns) if column.min() > 0]
        self.logs = np.log(np.abs(columns))

    def values(self, formula: Sum) -> np.ndarray:
        tree = _Tree(formula, self)
        return np.broadcast_to(tree.bare.evaluate(np.array(tree.constants)), self.count)


class Fit:
    """A formula whose constants have been fitted."""

    def __init__(self, formula: Sum, error: float, rows: Rows, fragility: float = 0.0) -> None:
        self.formula, self.error, self.rows = formula, max(error, EXACT), rows
        self.constants, self.complexity = constant_count(formula), complexity(formula, len(rows.columns)) + fragility
        self.size = self.complexity + 2.5 * self.constants

    @cached_property
    def cost(self) -> float:
        return description_length(self.error, self.rows.count, self.constants, self.complexity)


def description_length(error: float, rows: int, constants: int, complexity: float) -> float:
    """The length, in nats, of a message that gives a formula and then its residuals. The least is the best."""
    if (spare := rows - constants) < 2:
        return math.inf
    return spare / 2 * math.log(error * rows / spare) + constants / 2 * math.log(rows) + complexity


def fitted(formula: Sum, rows: Rows, steps: int = 20, tolerance: float = 1e-3) -> Fit | None:
    """From the constants that it has. None if it is not finite."""
    tree = _Tree(formula, rows)
    if not (formula and np.isfinite(start := np.array(tree.constants)).all()):
        return None
    constants, error = Problem(tree.root, rows.weighted).refine(start, steps, tolerance)
    if error == np.inf:
        return None
    # Constants whose effects nearly cancel need many digits, which a description has to pay for. A straight line is
    # spared: over years or timestamps its two constants always cancel.
    tree.root.evaluate(constants)
    effects = [np.abs(slope * constants[index]).sum() for index, slope in tree.root.slopes(tree.root.constants).items()]
    fragility = np.log(np.fmax.reduce(np.array(effects) / np.abs(rows.weighted.values).sum() / 10, initial=1))
    if all(_is_linear(term) for term in formula):
        fragility = 0
    return Fit(_with_constants(formula, iter(constants.tolist())), error, rows, float(fragility))


def _is_linear(term: Term) -> bool:
    return len(term.factors) <= 1 and all(isinstance(base, int) and power == 1 for base, power, _ in term.factors)


class Handle(NamedTuple):
    """A term, and the slopes of the weighted result along it."""

    term: Term
    slope: np.ndarray  # along its coefficient
    beside: np.ndarray | None  # along a number added to its sum; only a sum's first term has it


class Slopes:
    """A fit to first order."""

    def __init__(self, fit: Fit) -> None:
        tree = _Tree(fit.formula, fit.rows, probes=True)
        self.constants = np.array(tree.constants)
        self.residuals = fit.rows.weighted.values - tree.root.evaluate(self.constants)
        slopes = np.empty((len(self.constants), fit.rows.count))
        for index, slope in tree.root.slopes(tree.root.constants).items():
            slopes[index] = slope
        slopes[~np.isfinite(slopes)] = 0
        self.prediction = fit.rows.weighted.values - self.residuals
        self.handles = [
            Handle(term, slopes[index], None if probe is None else slopes[probe]) for term, index, probe in tree.terms
        ]
        own = sorted(set(range(len(slopes))) - {probe for _, _, probe in tree.terms})
        self.jacobian, self.constants = slopes[own], self.constants[own]
        self.exponents = [own.index(index) for index in tree.exponents]  # their places among the constants
        self.droppable = [own.index(index) for index in tree.droppable]


class _Tree:
    """A formula as the fitter's parts. With `probes`, a constant of 0 is added to each sum."""

    def __init__(self, formula: Sum, rows: Rows, probes: bool = False) -> None:
        self._rows, self._probes = rows, probes
        self.constants: list[float] = []
        self.terms: list[tuple[Term, int, int | None]] = []  # with the index of its coefficient, and of its probe
        self.exponents: list[int] = []
        self.droppable: list[int] = []  # the coefficients in sums of several terms, less one that scales some brackets
        self.bare = self._sum(formula)
        self.root = combine("*", self.bare, known(rows.weights))

    def _sum(self, formula: Sum, in_brackets: bool = False) -> Part:
        parts = [self._constant(0)] if self._probes else []
        for term in formula:
            self.terms.append((term, len(self.constants), parts[0].index if self._probes and len(parts) == 1 else None))
            if len(formula) > 1 and not (in_brackets and term is formula[0]):
                self.droppable.append(len(self.constants))
            parts.append(self._term(term))
        return reduce(lambda left, right: combine("+", left, right), parts) if parts else known(np.array(0.0))

    def _term(self, term: Term) -> Part:
        part, fixed, free, others = self._constant(term.coefficient), None, {}, []
        for base, exponent, is_free in term.factors:
            if is_free:
                self.exponents.append(len(self.constants))
                power = self._constant(exponent)
            if isinstance(base, Call):
                inner = (
                    combine(base.name, *map(self._sum, base.arguments)) if base.name else self._sum(base.argument, True)
                )
                if is_free or exponent != 1:
                    inner = combine("**", inner, power if is_free else known(np.array(exponent)))
                others.append(inner)
            elif is_free:
                free[len(self.constants) - 1] = base
            else:
                values = self._rows.columns[base] ** exponent
                fixed = values if fixed is None else fixed * values
        if fixed is not None:
            others.append(known(fixed))
        if free:
            others.append(PowerProduct(list(free), self._rows.logs[list(free.values())]))
        for other in others:
            part = combine("*", part, other)
        return part

    def _constant(self, value: float) -> Part:
        self.constants.append(float(value))
        return constant(len(self.constants) - 1)


def _with_constants(formula: Sum, values: Iterator[float], fixing: bool = False) -> Sum:
    """In the order of `_Tree`. With `fixing`, no exponent stays free."""
    found = []
    for term in formula:
        coefficient, factors = next(values), []
        for base, exponent, free in term.factors:
            exponent = next(values) if free else exponent
            if isinstance(base, Call):
                base = base.mapped(_with_constants, values, fixing)
            factors.append(Factor(base, exponent, free and not fixing))
        found.append(product(coefficient, factors) if fixing else Term(coefficient, tuple(factors)))
    return total(term for term in found if term.coefficient) if fixing else tuple(found)


def settled(fit: Fit) -> Sum | None:
    """With round exponents, and without the terms that the data do not need. None if it is so already.

    The surest constant is settled first, and the others then move, to first order, to make up for it.
    """
    slopes = Slopes(fit)
    sizes = np.linalg.norm(slopes.jacobian, axis=1) + 1e-100
    scaled = slopes.jacobian / sizes[:, None]
    if not np.isfinite(scaled).all():
        return None
    noise = fit.error / max(fit.rows.count - fit.constants, 1)
    doubts = noise * np.linalg.inv(scaled @ scaled.T + 1e-13 * np.eye(len(sizes))) / np.outer(sizes, sizes)
    constants, exponents, coefficients = slopes.constants.copy(), slopes.exponents, slopes.droppable
    is_changed = bool(exponents)

    def settle(index: int, value: float) -> None:
        pull = doubts[index] / max(doubts[index, index], 1e-300)
        constants[exponents + coefficients] += pull[exponents + coefficients] * (value - constants[index])
        constants[index], doubts[:] = value, doubts - np.outer(pull, doubts[index])

    while exponents:
        exponents.remove(surest := min(exponents, key=lambda index: doubts[index, index]))
        if not abs(value := constants[surest]) < _HIGHEST_POWER:
            return None
        whole, half = round(value), round(2 * value) / 2
        settle(surest, half if (value - whole) ** 2 - (value - half) ** 2 > 6 * doubts[surest, surest] else whole)
    while coefficients:
        strengths = np.abs(constants[coefficients] ** 2 / doubts.diagonal()[coefficients])
        if not strengths.min() < _LEAST_STRENGTH:
            break
        settle(coefficients.pop(int(strengths.argmin())), 0)
        is_changed = True
    return _with_constants(fit.formula, iter(constants.tolist()), fixing=True) if is_changed else None
