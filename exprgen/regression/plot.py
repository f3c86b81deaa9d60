"""A picture of a search's findings."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from exprgen.regression.findings import Finding
from exprgen.regression.table import Table

_PLOTTED_ROWS = 2000
_LOGARITHMIC_FROM = 100  # the largest size over the smallest


def plot(front: list[Finding], recommended: Finding, table: Table, target: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    errors, agreement = figure.subplots(1, 2)
    for label, values in (
        ("worst", [each.worst_error for each in front]),
        ("typical", [each.typical_error for each in front]),
    ):
        errors.semilogy([each.size for each in front], np.maximum(values, 1e-16), "o-", label=label)
    errors.axvline(recommended.size, color="grey", linewidth=0.8, label="recommended")
    errors.set(xlabel="size (nodes)", ylabel="relative error", title="Error against size")
    errors.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    errors.legend()

    rows = slice(None, None, 1 + len(table.target) // _PLOTTED_ROWS)
    observed, is_held = table.target[rows], table.is_held[rows]
    predicted = recommended.expr.evaluate({name: column[rows] for name, column in table.columns.items()})
    for label, chosen in (("fitted rows", ~is_held), ("held-out rows", is_held)):
        agreement.plot(observed[chosen], predicted[chosen], ".", label=label)
    agreement.plot(*[np.sort(observed)] * 2, color="grey", linewidth=0.8, zorder=0)
    both = np.concatenate([observed, predicted])
    low, high = np.quantile(np.abs(both[both != 0]), [0.02, 1])
    if both.min() > 0 and high > _LOGARITHMIC_FROM * low:
        agreement.loglog()
    elif high > _LOGARITHMIC_FROM * np.median(np.abs(both)):  # zeros or both signs, and most rows in one corner
        agreement.set_xscale("symlog", linthresh=low)
        agreement.set_yscale("symlog", linthresh=low)
    agreement.set_title(recommended.formula, fontsize=9, wrap=True, parse_math=False)
    agreement.set_xlabel(target, parse_math=False)
    agreement.set_ylabel("predicted")
    agreement.legend()
    figure.savefig(path, dpi=120)
