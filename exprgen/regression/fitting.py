"""From sampled skeletons to formulas for some data."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from exprgen.errors import DataError, ExpressionError
from exprgen.expressions.expr import Expr
from exprgen.expressions.parsing import parse
from exprgen.regression.constants import EXACT, is_lawlike, polish, quick_search, scan_frequencies, thorough_search
from exprgen.regression.frequencies import with_plain_waves
from exprgen.regression.least_squares import Fit, Problem, Target
from exprgen.regression.parts import Columns, build
from exprgen.tasks.samples import Sample

MIN_ROWS = 3
MAX_FIT_NODES = 500
_SEARCH_ROWS = 200
_POLISHED = 20
_FEW_SKELETONS = 20  # up to so many, all get a thorough search
_THOROUGH_SHARE = 0.01  # of more, the best do


@dataclass(frozen=True, repr=False)
class Candidate:
    expr: Expr  # with numbers for the constants
    skeleton: Expr
    constants: tuple[float, ...]
    r2: float

    @property
    def size(self) -> int:
        return self.skeleton.size

    def score(self, X: Mapping[str, ArrayLike], y: ArrayLike) -> float:
        """R² on other rows; -inf if the formula is not finite on all of them."""
        columns, target = _checked(X, y, self.expr.variables)
        with np.errstate(all="ignore"):
            return 1 - Target(target).error(self.expr.evaluate(columns))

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


def fit(
    samples: Iterable[Sample | Expr | str],
    X: Mapping[str, ArrayLike],
    y: ArrayLike,
    *,
    ops: Collection[str] = (),
    progress: bool = False,
) -> Candidates:
    """Fit the constants of each distinct sample, `Expr` or formula. Those not finite on all of X are left out.

    A formula given as text may use each `Operator` among `ops`.
    """
    given = [
        parse(item, vars=[name for name in X if isinstance(name, str)], ops=ops)
        if isinstance(item, str)
        else (item if isinstance(item, Expr) else item.expr)
        for item in (samples if isinstance(samples, Iterable) and not isinstance(samples, str) else [samples])
    ]
    if any(expr.size > MAX_FIT_NODES for expr in given):
        raise ExpressionError(f"fit takes expressions of at most {MAX_FIT_NODES} nodes")
    skeletons = {expr.key(): expr for expr in reversed(given)}
    columns, target = _checked(X, y, dict.fromkeys(name for expr in skeletons.values() for name in expr.variables))
    few = len(skeletons) <= _FEW_SKELETONS
    with np.errstate(all="ignore"):
        fitter = _Fitter(columns, target)
        shown = tqdm(
            skeletons.values(), "fitting", disable=None if progress else True, delay=1, unit="expr", leave=False
        )
        ranked = _ranked(fitter.search(skeleton, thorough=few) for skeleton in shown)
        if not few:
            best = math.ceil(_THOROUGH_SHARE * len(ranked))
            ranked = _ranked([*map(fitter.search_again, ranked[:best]), *ranked[best:]])
        leaders = {id(each) for each in (*ranked[:_POLISHED], *ranked.front)}
        return _ranked(fitter.finish(each) if id(each) in leaders else each for each in ranked)


class _Fitter:
    """Searches on a sample of the rows, and scores on all."""

    def __init__(self, columns: Columns, target: np.ndarray) -> None:
        self._columns, self._target = columns, Target(target)
        self._rows = _search_rows(columns, len(target))
        self._sampled = len(self._rows) < len(target)
        self._sample = self._take(self._rows)
        # The target's extremes show a narrow peak, but would mislead the many fits that are rough.
        self._thorough_sample = self._take(np.union1d(self._rows, [target.argmin(), target.argmax()]))

    def search(self, skeleton: Expr, thorough: bool) -> Candidate | None:
        problem = self._on_sample(skeleton, thorough)
        lawlike = is_lawlike(skeleton, problem.root)
        found = quick_search(problem, lawlike)
        if problem.searched and thorough:
            found = thorough_search(problem, found)
        if self._sampled and found.error < math.inf:
            problem = self._on_all(skeleton)
            found = problem.measure(found.constants)
            if problem.searched and found.error == math.inf:  # the sample hid an edge of the domain
                outside = np.flatnonzero(~np.isfinite(problem.root.value))
                columns, target = self._take(np.union1d(self._rows, outside[:_SEARCH_ROWS]))
                found = problem.measure(quick_search(Problem(build(skeleton, columns), target), lawlike).constants)
        return _candidate(skeleton, problem, found)

    def search_again(self, candidate: Candidate) -> Candidate:
        """Follows a quick search with a thorough one."""
        problem = self._on_sample(candidate.skeleton, thorough=True)
        if not problem.searched:
            return candidate
        found = thorough_search(problem, problem.measure(np.array(candidate.constants)))
        problem = self._on_all(candidate.skeleton)
        other = _candidate(candidate.skeleton, problem, problem.measure(found.constants))
        return other if other and other.r2 > candidate.r2 else candidate

    def finish(self, candidate: Candidate) -> Candidate:
        """Refines on all rows, to full precision."""
        if not candidate.constants:
            return candidate
        problem = self._on_all(candidate.skeleton)
        found = polish(problem, np.array(candidate.constants))
        if 1 - found.error < candidate.r2 - EXACT:  # solving again can lose a slope that was barely there
            return candidate
        if self._sampled:
            found = scan_frequencies(problem, self._on_sample(candidate.skeleton, thorough=True), found)
        return _candidate(candidate.skeleton, problem, with_plain_waves(problem, found)) or candidate

    def _take(self, rows: np.ndarray) -> tuple[Columns, Target]:
        return {name: column[rows] for name, column in self._columns.items()}, Target(self._target.values[rows])

    def _on_sample(self, skeleton: Expr, thorough: bool) -> Problem:
        columns, target = self._thorough_sample if thorough else self._sample
        return Problem(build(skeleton, columns), target)

    def _on_all(self, skeleton: Expr) -> Problem:
        return Problem(build(skeleton, self._columns), self._target)


def _candidate(skeleton: Expr, problem: Problem, found: Fit) -> Candidate | None:
    if found.error == math.inf or not np.isfinite(found.constants).all():
        return None
    constants, error = _rounded(problem, found) if found.error < EXACT and len(found.constants) else found
    values = constants.tolist()
    return Candidate(skeleton.with_constants(values), skeleton, tuple(values), 1 - error)


def _rounded(problem: Problem, found: Fit) -> Fit:
    """2 rather than 1.9999999998, and 0 for a constant with no effect, if the fit stays as good."""
    constants = found.constants
    short = np.array([float(f"{value:.6g}") for value in constants])
    short = np.where(np.abs(short - constants) <= 1e-9 * np.abs(constants), short, constants)
    zeroed, target = short.copy(), problem.target.values
    problem.root.evaluate(constants)
    for index, slope in problem.root.slopes(problem.root.constants).items():
        if np.mean(np.abs(slope * constants[index]) <= 1e-11 * np.abs(target)) > 0.5:
            zeroed[index] = 0
    options = map(problem.measure, (zeroed, short))
    return next((option for option in options if option.error <= found.error + 1e-20), found)


def _ranked(candidates: Iterable[Candidate | None]) -> Candidates:
    return Candidates(sorted(filter(None, candidates), key=_rank))


def _rank(candidate: Candidate) -> tuple[float, int, int]:
    return float(f"{max(1 - candidate.r2, EXACT):.4e}"), candidate.size, len(candidate.constants)


def _search_rows(columns: Columns, count: int) -> np.ndarray:
    """A sample of the rows, with each column's extremes, since that is where a formula leaves its domain."""
    extremes = [pick(column) for column in columns.values() for pick in (np.argmin, np.argmax)]
    return np.union1d(np.random.default_rng(0).permutation(count)[:_SEARCH_ROWS], np.array(extremes, dtype=int))


def _checked(
    X: Mapping[str, ArrayLike], y: ArrayLike, names: Iterable[str]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    if not hasattr(X, "keys"):
        raise DataError("X must be a mapping of names to arrays, or a DataFrame")
    target = checked_column("y", y)
    columns = {}
    for name in names:
        if name not in X:
            raise DataError(f"X has no column {name!r}; it has {', '.join(map(str, X.keys()))}")
        columns[name] = checked_column(name, X[name])
        if len(columns[name]) != len(target):
            raise DataError(f"{name} has {len(columns[name])} rows, but y has {len(target)}")
    if len(target) < MIN_ROWS:
        raise DataError(f"{len(target)} rows are too few; at least {MIN_ROWS} are needed")
    if target.min() == target.max():
        raise DataError("the target is constant, so there is nothing to explain")
    return columns, target


def checked_column(name: str, values: ArrayLike) -> np.ndarray:
    try:
        column = np.atleast_1d(np.asarray(values, dtype=float).squeeze())
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not numeric: {error}") from None
    if column.ndim != 1:
        raise DataError(f"{name} must be one column, not of shape {column.shape}")
    if not np.isfinite(column).all():
        raise DataError(f"{name} is empty or not finite at index {np.flatnonzero(~np.isfinite(column))[0]}")
    return column
