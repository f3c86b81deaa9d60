"""What a search reports: formulas with their scores on all the rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.regression.error_kinds import ErrorKind
from exprgen.regression.table import Table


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
