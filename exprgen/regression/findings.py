"""What a search reports: formulas with their scores on all the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.regression.error_kinds import ErrorKind
from exprgen.regression.search.fits import Rows, description_length
from exprgen.regression.table import Table

_LEAST_EVIDENCE = 4  # nats, for a formula over the mean


@dataclass(frozen=True)
class Finding:
    expr: Expr
    size: int  # in nodes, with one for each number
    r2: float
    held_out_r2: float
    # Relative, over all the rows where the target is not 0.
    typical_error: float
    worst_error: float

    @property
    def formula(self) -> str:
        """With backticks round a name that is no identifier."""
        nodes = [
            Node("variable", f"`{node.name}`") if node.kind == "variable" and not node.name.isidentifier() else node
            for node in self.expr.nodes
        ]
        return Expr(tuple(nodes)).infix()


class Findings(NamedTuple):
    front: list[Finding]  # the smallest first; empty if nothing explains the target
    recommended: Finding | None
    error_kind: ErrorKind


def scored(expr: Expr, size: int, table: Table, kind: ErrorKind, mean: float) -> Finding | None:
    """None unless it is finite on every row, and beats `mean` on the held-out rows under this kind of error."""
    relative = np.empty(len(table.target), np.float32)
    squares, against_mean = np.zeros(2), 0.0  # the squares for the fitted rows, and for the held-out
    for rows in table.chunks():
        predicted = expr.evaluate({name: column[rows] for name, column in table.columns.items()}) / table.scale
        if not np.isfinite(predicted).all():
            return None
        target, weights, is_held = table.target[rows] / table.scale, table.weights[rows], table.is_held[rows]
        residuals, scales = predicted - target, kind.scales(np.abs(target), table.least)
        relative[rows] = np.abs(residuals / np.where(target == 0, np.nan, target))
        squares += np.bincount(is_held, weights * residuals**2, 2)
        against_mean += (weights * ((residuals / scales) ** 2 - ((mean - target) / scales) ** 2))[is_held].sum()
    r2, held_out_r2 = (1 - squares / table.variations).tolist()
    if not (r2 > 0 and (against_mean < 0 or not table.is_held.any())):
        return None
    relative = relative[~np.isnan(relative)]
    return Finding(expr, size, r2, held_out_r2, float(np.median(relative, overwrite_input=True)), float(relative.max()))


class Costed(Protocol):
    """A formula that has been fitted."""

    @property
    def error(self) -> float: ...

    @property
    def cost(self) -> float: ...


def recommended_among[Fit: Costed](
    sizes: dict[Fit, int], finding: Callable[[Fit], Finding | None], rows: Rows, kind: ErrorKind
) -> Findings:
    """The fit of the least cost that has a finding, if it clearly beats the mean, with the front round it."""
    limit = description_length(1.0, rows.count, constants=1, complexity=1) - _LEAST_EVIDENCE
    sizes = {fit: size for fit, size in sizes.items() if fit.cost < limit}
    for fit in sorted(sizes, key=lambda fit: fit.cost):
        if recommended := finding(fit):
            return Findings(_front(fit, recommended, sizes, finding), recommended, kind)
    return Findings([], None, kind)


def _front[Fit: Costed](
    best: Fit, recommended: Finding, sizes: dict[Fit, int], finding: Callable[[Fit], Finding | None]
) -> list[Finding]:
    """Each entry fits clearly better than the one before. The recommended one is always among them."""

    def improving(fits: list[Fit], error: float) -> Iterator[Finding]:
        for fit in sorted(fits, key=lambda fit: (sizes[fit], fit.error)):
            if fit.error < 0.95 * error and (found := finding(fit)):
                error = fit.error
                yield found

    smaller = [fit for fit in sizes if sizes[fit] < sizes[best] and fit.error > best.error]
    larger = [fit for fit in sizes if sizes[fit] > sizes[best]]
    return [*improving(smaller, 1.0), recommended, *improving(larger, best.error)]
