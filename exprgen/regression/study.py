"""Runs a search on a table within a task's limits, and picks the formulas to report."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from numbers import Real
from typing import Protocol

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from exprgen.errors import SettingError, require_count
from exprgen.expressions.expr import Expr
from exprgen.expressions.operators import FUNCTIONS
from exprgen.regression.error_kinds import ErrorKind, likeliest_kind
from exprgen.regression.findings import Finding, Findings, recommended_among, scored
from exprgen.regression.search.fits import EXACT, Fit, Rows, fitted
from exprgen.regression.search.formulas import ONE, Call, Sum, Term, replaced, terms
from exprgen.regression.search.loop import Search
from exprgen.regression.search.writing import Writer, Written, formula_of, in_units
from exprgen.regression.table import Table
from exprgen.tasks.samples import Sample
from exprgen.tasks.task import Task

_SEARCH_ROWS, _FINAL_ROWS = 300, 5000
# The kind of error is looked at after the first few fits and then regularly, and may change only so often.
_FIRST_LOOK, _FITS_A_LOOK, _MOST_SWITCHES = 5, 50, 4
_FINALISTS = 12  # of the lowest cost, besides those that are the best of their size
_PROPOSALS = 32  # at a time


type Proposals = Callable[[int], list[Expr]]  # a model's formulas, for each turn


class Proposer(Protocol):
    """A `Generator` is one."""

    def sample(self, task: Task, n: int, *, seed: int, temperature: float) -> list[Sample]: ...


class Study:
    """The task's variables stand for the table's columns, in order."""

    def __init__(self, table: Table, task: Task, has_error_bars: bool = False) -> None:
        self._table, self._task, self._has_error_bars = table, task, has_error_bars
        self._writer = Writer(
            table.names, task.ops, task.numbers, prefers_repeats=task.limits.max_constants is not None
        )
        self._kind = ErrorKind.ABSOLUTE if has_error_bars else ErrorKind.MIXED
        self._sample = table.sample(_SEARCH_ROWS)
        self.interrupted = False

    def run(
        self,
        max_time: float | None,
        max_fits: int | None,
        proposals: Proposals | None = None,
        progress: bool = False,
    ) -> Findings:
        """After Ctrl-C it sets `interrupted`, and reports what it has."""
        if max_time is not None and not (isinstance(max_time, Real) and max_time > 0):
            raise SettingError(f"the time must be a number of seconds above 0, not {max_time!r}")
        if max_time is None or max_fits is not None:
            require_count("the number of formulas to fit", max_fits)
        if np.ptp(self._table.target[self._sample]) == 0:
            return Findings([], None, ErrorKind.ABSOLUTE)
        # On such small matrices more threads only cost time, and could change the rounding.
        with np.errstate(all="ignore"), threadpool_limits(1):
            return self._search(max_time or math.inf, max_fits or math.inf, proposals, progress)

    def _search(self, max_time: float, max_fits: float, proposals: Proposals | None, progress: bool) -> Findings:
        search = Search(
            self._table.rows(self._sample, self._kind),
            _functions(self._task),
            self._may_lead_somewhere,
            lambda fit: self._written(fit) is not None,
            proposals and ([formula_of(each, self._task.vars) for each in proposals(turn)] for turn in count()),
        )
        try:
            self._drive(search, max_time, max_fits, progress)
        except KeyboardInterrupt:
            self.interrupted = True
        return self._findings(search)

    def _drive(self, search: Search, max_time: float, max_fits: float, progress: bool) -> None:
        start, best, switches = time.monotonic(), search.best, _MOST_SWITCHES * (not self._has_error_bars)
        with progress_bar(max_time, progress) as bar:
            for done, _ in enumerate(islice(search.steps(), None if max_fits == math.inf else int(max_fits)), 1):
                if (seconds := time.monotonic() - start) >= max_time:
                    break
                if search.best is not best and not bar.disable and (written := self._written(search.best)):
                    bar.set_description_str(f"best so far: {written.expr(4)}", refresh=False)
                bar.update(seconds - bar.n)
                best = search.best
                if not (switches and done % _FITS_A_LOOK == _FIRST_LOOK and best.error > EXACT):
                    continue
                target, predicted = best.rows.target, best.rows.values(best.formula)
                if (kind := self._likeliest_kind(target, predicted, self._kind, margin=10)) is not self._kind:
                    self._kind, switches = kind, switches - 1
                    sizes = np.maximum(np.abs(predicted), np.abs(target))
                    search.reweigh(self._table.rows(self._sample, kind, sizes))

    def _likeliest_kind(
        self, target: np.ndarray, predicted: np.ndarray, favoured: ErrorKind, margin: float
    ) -> ErrorKind:
        weights = np.sqrt(self._table.weights[self._sample])
        return likeliest_kind(target, predicted, weights, favoured, margin)

    def _findings(self, search: Search) -> Findings:
        best = search.best
        kind = self._final_kind(best.rows.target, best.rows.values(best.formula))
        rows = self._final_rows(lambda rows: rows.values(best.formula), kind)
        refitted = [fitted(each.formula, rows, 60, 1e-9) for each in _finalists(search)]
        options = {fit: written for fit in refitted if fit and (written := self._written(fit))}

        def finding(fit: Fit) -> Finding | None:
            expr = self._rounded(options[fit], rows)
            return scored(expr, options[fit].skeleton.size, self._table, kind, rows.mean)

        return recommended_among({fit: written.skeleton.size for fit, written in options.items()}, finding, rows, kind)

    def _final_kind(self, target: np.ndarray, predicted: np.ndarray) -> ErrorKind:
        return self._kind if self._has_error_bars else self._likeliest_kind(target, predicted, ErrorKind.ABSOLUTE, 1)

    def _final_rows(self, predict: Callable[[Rows], np.ndarray], kind: ErrorKind) -> Rows:
        """More rows. Errors are relative to the best formula's values, for the noisy ones would bias the constants."""
        rows = self._table.rows(sample := self._table.sample(_FINAL_ROWS), kind)
        predicted, observed = np.abs(predict(rows)), np.abs(rows.target)
        return self._table.rows(sample, kind, np.where(predicted > observed / 2, predicted, observed))

    def _may_lead_somewhere(self, formula: Sum) -> bool:
        """Whether it would be within the task's limits if no coefficient needed a constant."""
        written = self._writer.write(_without_coefficients(formula))
        if written and self._task.numbers:  # a number added to a sum may be a listed one, too
            return self._task.has_room_for(written.skeleton.with_constants([1] * len(written.constants)))
        return written is not None and self._task.has_room_for(written.skeleton)

    def _written(self, fit: Fit) -> Written | None:
        """None if it is not within the task's limits, even with 1 or a listed number for each coefficient near one."""
        formula = in_units(fit.formula, self._table.column_scales, self._table.scale)
        while True:
            gaps = [
                (gap, term, number) for term in terms(formula) for gap, number in [self._nearest_plain(term)] if gap
            ]
            gap, term, number = min(gaps, key=lambda each: each[0], default=(math.inf, ONE, 1))
            written = self._writer.write(formula)
            if written and self._obeys(written) and not gap < 1e-8:
                return written if self._error(written.expr(), fit.rows) < 1.5 * fit.error + 1e-14 else None
            if not gap < math.log(2):
                return None
            formula = replaced(formula, term, Term(math.copysign(number, term.coefficient), term.factors))

    def _nearest_plain(self, term: Term) -> tuple[float, float]:
        """The log distance from its coefficient to the nearest number that takes no constant, and that number."""
        gaps = np.abs(np.log(abs(term.coefficient) / self._writer.plain_numbers))
        return float(gaps.min()), float(self._writer.plain_numbers[gaps.argmin()])

    def _obeys(self, written: Written) -> bool:
        has_all = len(written.skeleton.variables) == len(self._task.vars) or not self._task.require_vars
        return has_all and all(map(math.isfinite, written.constants)) and self._task.has_room_for(written.skeleton)

    def _rounded(self, written: Written, rows: Rows) -> Expr:
        """With as few digits as leave the error as it is."""
        error = 1.001 * self._error(written.expr(), rows) + EXACT
        exprs = map(written.expr, (6, 9, 12))
        return next((expr for expr in exprs if self._error(expr, rows) <= error), written.expr())

    def _error(self, expr: Expr, rows: Rows) -> float:
        columns = dict(zip(self._table.names, rows.columns * np.c_[self._table.column_scales], strict=True))
        return rows.weighted.error(expr.evaluate(columns) / self._table.scale * rows.weights)


def progress_bar(max_time: float, is_shown: bool) -> tqdm:
    layout = "{n:.0f} s, {desc}" if max_time == math.inf else "{n:.0f}/{total:.0f} s, {desc}"
    return tqdm(total=max_time, bar_format=layout, disable=None if is_shown else True, delay=1, leave=False)


def proposals_from(proposer: Proposer, task: Task, seed: int, temperature: float) -> Proposals:
    def propose(turn: int) -> list[Expr]:
        return [
            each.expr for each in proposer.sample(task, _PROPOSALS, seed=seed * 2**20 + turn, temperature=temperature)
        ]

    return propose


def _functions(task: Task) -> frozenset[str]:
    """The search has roots as powers, and a power with a column in its exponent as exp and log."""
    built_in = FUNCTIONS.intersection([*task.ops, *(["exp", "log"] if "**" in task.ops else [])]) - {"sqrt"}
    return built_in.union(task.own_operators)


def _finalists(search: Search) -> Iterator[Fit]:
    fits = [fit for fit in search.fits.values() if any(term.factors for term in fit.formula)]
    cheapest = sorted(fits, key=lambda fit: fit.cost)[:_FINALISTS]
    yield from dict.fromkeys([search.best, *cheapest])
    error = 1.0
    for fit in sorted(fits, key=lambda fit: fit.size):
        if fit.error < 0.9 * error and fit.size < 1.5 * search.best.size:
            error = fit.error
            yield fit


def _without_coefficients(formula: Sum) -> Sum:
    def bare(base: int | Call) -> int | Call:
        return base.mapped(_without_coefficients) if isinstance(base, Call) else base

    return tuple(Term(1.0, tuple(each._replace(base=bare(each.base)) for each in term.factors)) for term in formula)
