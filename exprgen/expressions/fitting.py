"""From sampled skeletons to formulas for some data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from exprgen.errors import DataError, ExpressionError
from exprgen.expressions.constants import Problem
from exprgen.expressions.parsing import parse
from exprgen.expressions.tree import Expr

MIN_ROWS = 3
MAX_FIT_NODES = 500
_SEARCH_ROWS = 200
_REFINED_ON_ALL_ROWS = 20
_EXACT = 1e-12  # fits that leave less of the variance than this are equal


@dataclass(frozen=True, repr=False)
class Candidate:
    expr: Expr  # with numbers for the constants
    skeleton: Expr
    constants: tuple[float, ...]
    r2: float

    @property
    def size(self) -> int:
        return self.skeleton.size

    def score(self, X: Any, y: Any) -> float:  # noqa: N803
        """R² on other rows; -inf if the formula is not finite on all of them."""
        columns, target = _checked(X, y, self.expr.variables)
        with np.errstate(all="ignore"):
            r2 = 1 - float(np.mean((self.expr.evaluate(columns) - target) ** 2) / target.var())
        return r2 if math.isfinite(r2) else -math.inf

    def __repr__(self) -> str:
        return f"Candidate({self.expr.infix()!r}, r2={self.r2:.6g}, size={self.size})"


class Candidates(list[Candidate]):
    """Best first; of two equal fits, the smaller."""

    @property
    def front(self) -> list[Candidate]:
        """The Pareto front of error against size, smallest first: each fits better than all that are smaller."""
        front: list[Candidate] = []
        for candidate in sorted(self, key=_rank):
            if not front or candidate.size < front[-1].size:
                front.append(candidate)
        return front[::-1]


def fit(samples: Iterable[Any], X: Any, y: Any, *, progress: bool = False) -> Candidates:  # noqa: N803
    """Fit the constants of each distinct sample, `Expr` or formula. Those that are never finite on X are left out."""
    given = [
        parse(item, vars=[name for name in X if isinstance(name, str)])
        if isinstance(item, str)
        else getattr(item, "expr", item)
        for item in (samples if isinstance(samples, Iterable) and not isinstance(samples, str) else [samples])
    ]
    if any(expr.size > MAX_FIT_NODES for expr in given):
        raise ExpressionError(f"fit takes expressions of at most {MAX_FIT_NODES} nodes")
    skeletons = {expr.key(): expr for expr in reversed(given)}
    columns, target = _checked(X, y, dict.fromkeys(name for expr in skeletons.values() for name in expr.variables))
    rows = _search_rows(columns, len(target))
    few, few_targets = {name: column[rows] for name, column in columns.items()}, target[rows]
    total = float(target.var()) * len(target)

    def candidate(skeleton: Expr, problem: Problem, constants: np.ndarray) -> Candidate:
        error, rounded = problem.error(constants), constants.round(4)
        if len(constants) and np.abs(rounded - constants).min() < 1e-6:  # 2, rather than 1.9999999998
            rounded = np.where(np.abs(rounded - constants) < 1e-6, rounded, constants)
            if (rounded_error := problem.error(rounded)) <= error + total * 1e-16:
                constants, error = rounded, rounded_error
        values = constants.tolist()
        return Candidate(skeleton.with_constants(values), skeleton, tuple(values), 1 - error / total)

    fits = []
    with np.errstate(all="ignore"):
        for skeleton in tqdm(
            skeletons.values(), "fitting", disable=None if progress else True, delay=1, unit="expr", leave=False
        ):
            problem = Problem(skeleton, few, few_targets)
            constants = problem.solve()
            fits.append(
                candidate(
                    skeleton, problem if len(rows) == len(target) else Problem(skeleton, columns, target), constants
                )
            )
        ranked = Candidates(sorted((each for each in fits if math.isfinite(each.r2 + sum(each.constants))), key=_rank))
        if len(rows) < len(target):
            leaders = {*ranked[:_REFINED_ON_ALL_ROWS], *ranked.front}
            for index, each in enumerate(ranked):
                if each.constants and each in leaders:
                    problem = Problem(each.skeleton, columns, target)
                    ranked[index] = candidate(each.skeleton, problem, problem.refine(np.array(each.constants)))
            ranked.sort(key=_rank)
    return ranked


def _rank(candidate: Candidate) -> tuple[float, int, int]:
    return float(f"{max(1 - candidate.r2, _EXACT):.4e}"), candidate.size, len(candidate.constants)


def _search_rows(columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """A sample of the rows, with each column's extremes, since that is where a formula leaves its domain."""
    extremes = [pick(column) for column in columns.values() for pick in (np.argmin, np.argmax)]
    return np.union1d(np.random.default_rng(0).permutation(count)[:_SEARCH_ROWS], np.array(extremes, dtype=int))


def _checked(X: Any, y: Any, names: Iterable[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:  # noqa: N803
    if not hasattr(X, "keys"):
        raise DataError("X must be a mapping of names to arrays, or a DataFrame")
    target = _column("y", y)
    columns = {}
    for name in names:
        if name not in X:
            raise DataError(f"X has no column {name!r}; it has {', '.join(map(str, X.keys()))}")
        columns[name] = _column(name, X[name])
        if len(columns[name]) != len(target):
            raise DataError(f"{name} has {len(columns[name])} rows, but y has {len(target)}")
    if len(target) < MIN_ROWS:
        raise DataError(f"{len(target)} rows are too few; at least {MIN_ROWS} are needed")
    if np.ptp(target) == 0:
        raise DataError("the target is constant, so there is nothing to explain")
    return columns, target


def _column(name: str, values: Any) -> np.ndarray:
    try:
        column = np.atleast_1d(np.asarray(values, dtype=float).squeeze())
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not numeric: {error}") from None
    if column.ndim != 1:
        raise DataError(f"{name} must be one column, not of shape {column.shape}")
    if not np.isfinite(column).all():
        raise DataError(f"{name} is empty or not finite at index {np.flatnonzero(~np.isfinite(column))[0]}")
    return column
