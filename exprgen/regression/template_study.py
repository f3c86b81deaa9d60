"""Searches within a template, one hole at a time.

To first order, the rest of a formula turns the target into a target for one hole, with a weight for each row. The plain
search looks for that. What it finds goes into the hole, and then all the constants are fitted together.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.expressions.template import Template
from exprgen.regression import hole_fillings
from exprgen.regression.constants import quick_search, thorough_search
from exprgen.regression.error_kinds import ErrorKind
from exprgen.regression.findings import Finding, Findings, recommended_among, scored
from exprgen.regression.hole_fillings import blank, fittable, valued, values_of, with_numbers
from exprgen.regression.least_squares import Problem
from exprgen.regression.parts import build, combine, known
from exprgen.regression.search.fits import EXACT, Rows, description_length
from exprgen.regression.search.writing import Written
from exprgen.regression.study import Proposals, Study, progress_bar
from exprgen.regression.table import MIN_ROWS, Table
from exprgen.tasks.task import Task

_FITS_A_HOLE = 80  # in the first turn, and so many more in each further one
_PATIENCE = 3  # a formula gives way to another after each turn, unless its error is this many times smaller
_NATS_A_NODE = 1.5
_FINALISTS = 30
_HOLE = Node("variable", "?")


@dataclass(frozen=True, eq=False)
class _Fit:
    expr: Expr  # its constants hold their values
    error: float
    cost: float


class TemplateStudy(Study):
    def __init__(self, table: Table, task: Task, template: Template, has_error_bars: bool = False) -> None:
        super().__init__(table, task, has_error_bars)
        self._template = template
        self._fits: dict[Expr, _Fit] = {}  # the best of each shape

    def _search(self, max_time: float, max_fits: float, proposals: Proposals | None, progress: bool) -> Findings:
        self._rows = self._table.rows(self._sample, self._kind)
        self._start, self._max_time, self._fits_left = time.monotonic(), max_time, max_fits
        try:
            with progress_bar(max_time, progress) as bar:
                for _ in self._steps(proposals):
                    bar.update(min(time.monotonic() - self._start, max_time) - bar.n)
                    if not bar.disable and (best := self._best()):
                        bar.set_description_str(f"best so far: {self._as_written(best.expr).expr(4)}", refresh=False)
                    if self.interrupted or min(self._seconds_left(), self._fits_left) <= 0:
                        break
        except KeyboardInterrupt:
            self.interrupted = True
        return self._template_findings()

    def _steps(self, proposals: Proposals | None) -> Iterator[None]:
        for expr in hole_fillings.starters(self._template, self._task):
            self._try(expr, from_scratch=True)
            yield
        turns = Counter[float]()  # by error, which is equal for the many ways to write one function

        def signature(fit: _Fit) -> float:
            return round(math.log(fit.error), 2)

        def rank(fit: _Fit) -> float:
            return fit.cost + turns[signature(fit)] * math.log(_PATIENCE) * self._rows.count / 2

        is_exact = False
        while self._fits and not is_exact:
            # An exact fit gets one more turn, in which the plain search writes each hole in its simplest way.
            best = self._best()
            is_exact = best is not None and best.error <= EXACT
            fit = best if best and is_exact else min(self._fits.values(), key=rank)
            for expr in proposals(turns.total()) if proposals else ():
                self._try(expr, from_scratch=True)
                yield
            turns[signature(fit)] += 1
            for hole in range(len(self._template.holes)):
                options = [self._try(each) for each in self._refilled(fit.expr, hole, _FITS_A_HOLE * turns.total())]
                fit = min([fit, *filter(None, options)], key=lambda each: each.cost)
                yield

    def _try(self, expr: Expr, from_scratch: bool = False) -> _Fit | None:
        """Fits it, and drops the constants that it turns out not to need."""
        self._fits_left -= 1
        fit = self._fitted(expr, self._rows, from_scratch)
        while fit:
            smaller = filter(None, (self._fitted(each, self._rows) for each in self._smaller(fit.expr)))
            if not (better := next((each for each in smaller if each.cost < fit.cost), None)):
                break
            fit = better
        if not fit or not self._task.has_room_for(self._as_counted(fit.expr)):
            return None
        if fit.error < self._fits.setdefault(blank(fit.expr), fit).error:
            self._fits[blank(fit.expr)] = fit
        return fit

    def _fitted(self, expr: Expr, rows: Rows, from_scratch: bool = False) -> _Fit | None:
        weighted = combine("*", build(expr, self._columns(rows)), known(rows.weights / self._table.scale))
        problem, start = Problem(weighted, rows.weighted), np.array(values_of(expr))
        if from_scratch and problem.searched:
            start = thorough_search(problem, quick_search(problem, lawlike=False)).constants
        constants, error = problem.refine(start, steps=40, tolerance=1e-6)
        if not (error < math.inf and np.isfinite(constants).all()):
            return None
        size = expr.size + 0.1 * (constants < 0).sum()  # x - 3*t reads better than x + -3*t
        cost = description_length(error := max(error, EXACT), rows.count, len(constants), _NATS_A_NODE * size)
        return _Fit(valued(expr, constants.tolist()), error, cost) if cost < math.inf else None

    def _smaller(self, expr: Expr) -> Iterator[Expr]:
        for span in self._template.spans_in(expr):
            for filling in hole_fillings.with_one_constant_less(Expr(expr.nodes[span])):
                yield _spliced(expr, span, filling)

    def _refilled(self, expr: Expr, hole: int, fits: int) -> Iterator[Expr]:
        """The expression with each good formula that the plain search finds for one hole."""
        span, variables = self._template.spans_in(expr)[hole], self._template.holes[hole]
        columns, rest = self._columns(self._rows), with_numbers(_spliced(expr, span, Expr((_HOLE,))))
        inside = with_numbers(Expr(expr.nodes[span])).evaluate(columns)
        step = 1e-6 * np.where(inside == 0, 1, np.abs(inside))
        below, here, above = (rest.evaluate({**columns, _HOLE.name: inside + shift}) for shift in (-step, 0, step))
        slopes = (above - below) / (2 * step)
        aims = inside + (self._rows.target * self._table.scale - here) / slopes
        weights = np.abs(slopes * self._rows.weights)
        usable = np.isfinite(aims) & np.isfinite(weights) & (weights > 0)
        fits, self._fits_left = int(min(fits, self._fits_left)), self._fits_left - fits
        if usable.sum() < MIN_ROWS or fits < 1 or self._seconds_left() <= 0:
            return
        own = {name: columns[name][usable] for name in variables}
        table = Table(own, aims[usable], (weights[usable] / weights[usable].max()) ** 2, held_out=0.2, seed=fits)
        room = self._task.max_nodes and self._task.max_nodes - self._template.outline.size + 1
        task = replace(self._task, vars=variables, max_nodes=room, require_vars=False, template=None)
        study = Study(table, task, has_error_bars=True)
        front = study.run(self._seconds_left(), fits).front
        self.interrupted |= study.interrupted
        yield from (_spliced(expr, span, fittable(each.expr, task)) for each in front)

    def _template_findings(self) -> Findings:
        if not (best := self._best()):
            return Findings([], None, ErrorKind.ABSOLUTE)

        def predict(rows: Rows) -> np.ndarray:
            return with_numbers(best.expr).evaluate(self._columns(rows)) / self._table.scale

        kind = self._final_kind(self._rows.target, predict(self._rows))
        rows = self._final_rows(predict, kind)
        finalists = sorted(filter(self._may_win, self._fits.values()), key=lambda fit: fit.cost)[:_FINALISTS]
        refitted = filter(None, (self._fitted(each.expr, rows) for each in finalists))
        sizes = {fit: self._as_counted(fit.expr).size for fit in refitted}

        def finding(fit: _Fit) -> Finding | None:
            expr = self._rounded(self._as_written(fit.expr), rows)
            return scored(expr, sizes[fit], self._table, kind, rows.mean)

        return recommended_among(sizes, finding, rows, kind)

    def _best(self) -> _Fit | None:
        return min(filter(self._may_win, self._fits.values()), key=lambda fit: fit.cost, default=None)

    def _may_win(self, fit: _Fit) -> bool:
        return not self._task.require_vars or len(fit.expr.variables) == len(self._task.vars)

    def _as_counted(self, expr: Expr) -> Expr:
        """To the task, a number that it does not list is a constant, which takes its sign along."""
        listed = {*self._task.numbers, *self._template.outline.numbers}
        return hole_fillings.with_constants_for(expr, lambda number: number not in listed)

    def _as_written(self, expr: Expr) -> Written:
        return Written(expr.renamed(dict(zip(self._task.vars, self._table.names, strict=True))), values_of(expr))

    def _columns(self, rows: Rows) -> dict[str, np.ndarray]:
        return dict(zip(self._task.vars, rows.columns * np.c_[self._table.column_scales], strict=True))

    def _seconds_left(self) -> float:
        return self._start + self._max_time - time.monotonic()


def _spliced(expr: Expr, span: slice, part: Expr) -> Expr:
    return Expr(expr.nodes[: span.start] + part.nodes + expr.nodes[span.stop :])


def study_of(table: Table, task: Task, has_error_bars: bool) -> Study:
    template = task.user_template
    return TemplateStudy(table, task, template, has_error_bars) if template else Study(table, task, has_error_bars)
