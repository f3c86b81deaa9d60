"""Samples skeletons for a table, fits them, and scores the best on rows that the fit never saw."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from exprgen.errors import DataError, SettingError, require_count
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.regression.fitting import MIN_ROWS, Candidate, fit
from exprgen.tasks.samples import Sample
from exprgen.tasks.task import Task

MIN_TABLE_ROWS = 10
_PLOTTED_ROWS = 2000


class Finding(NamedTuple):
    candidate: Candidate
    held_out_r2: float
    formula: str  # under the table's own column names


class Study:
    def __init__(self, table: Mapping[str, np.ndarray], target: str, held_out: float, seed: int) -> None:
        require_count("seed", seed, 0)
        self.target, self.names = target, [name for name in table if name != target]
        y = table[target]
        if not self.names:
            raise DataError(f"there is no column besides the target {target!r}")
        if len(y) < MIN_TABLE_ROWS:
            raise DataError(f"{len(y)} rows are too few to fit and hold out; at least {MIN_TABLE_ROWS} are needed")
        if np.ptp(y) == 0:
            raise DataError(f"the target {target!r} is constant, so there is nothing to explain")
        if not 0 < held_out < 1:
            raise SettingError(f"the held-out share must be between 0 and 1, not {held_out}")
        order = np.random.default_rng(seed).permutation(len(y))
        self.variables = [f"x_{index + 1}" for index in range(len(self.names))]
        self.held, self.fitted = (
            ({variable: table[name][rows] for variable, name in zip(self.variables, self.names, strict=True)}, y[rows])
            for rows in np.split(order, [int(np.clip(round(held_out * len(y)), MIN_ROWS, len(y) - MIN_ROWS))])
        )
        if np.ptp(self.held[1]) == 0 or np.ptp(self.fitted[1]) == 0:
            raise DataError(
                f"the target {target!r} is so nearly constant that one side of the split has a single value"
            )

    def task(self, ops: Iterable[str], max_nodes: int | None) -> Task:
        return Task(self.variables, ops, max_nodes=max_nodes)

    def front(self, samples: Iterable[Sample]) -> list[Finding]:
        front = fit(samples, *self.fitted, progress=True).front
        if not front:
            raise DataError("no sampled expression is finite on these rows; draw more, or list other operators")
        return [Finding(candidate, candidate.score(*self.held), self._write(candidate)) for candidate in front]

    def plot(self, findings: Sequence[Finding], path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 4), layout="constrained")
        errors, agreement = figure.subplots(1, 2)
        sizes = [finding.candidate.size for finding in findings]
        for label, scores in (
            ("fitted rows", [each.candidate.r2 for each in findings]),
            ("held-out rows", [each.held_out_r2 for each in findings]),
        ):
            errors.semilogy(sizes, np.maximum(1 - np.array(scores), 1e-16), "o-", label=label)
        errors.set(xlabel="size (nodes)", ylabel="1 − R²", title="Error against size", xticks=sizes)
        errors.legend()
        best = max(findings, key=lambda finding: finding.held_out_r2)
        agreement.plot(self.held[1][:_PLOTTED_ROWS], best.candidate.expr.evaluate(self.held[0])[:_PLOTTED_ROWS], ".")
        agreement.axline((self.held[1][0],) * 2, slope=1, color="grey", linewidth=0.8)
        agreement.set_title(best.formula, fontsize=9, wrap=True, parse_math=False)
        agreement.set_xlabel(f"{self.target}, held out", parse_math=False)
        agreement.set_ylabel("predicted")
        figure.savefig(path, dpi=120)

    def _write(self, candidate: Candidate) -> str:
        shown = {
            variable: name if name.isidentifier() else f"`{name}`"
            for variable, name in zip(self.variables, self.names, strict=True)
        }
        # As few digits as leave the score as it is printed.
        for digits in (6, 9, 12, 17):
            expr = candidate.skeleton.with_constants([float(f"{value:.{digits}g}") for value in candidate.constants])
            if abs(Candidate(expr, candidate.skeleton, (), 0).score(*self.fitted) - candidate.r2) < 1e-7:
                break
        return Expr(
            tuple(Node("variable", shown[node.name]) if node.kind == "variable" else node for node in expr.nodes)
        ).infix()
