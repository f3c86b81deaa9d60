"""The benchmarks' pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_TITLES = {"stopped": "stopped", "correct_symbols": "correct symbols", "valid": "valid (finite at ones)"}


def plot_protocol(results: list[dict[str, Any]], path: Path) -> None:
    models, decoders = (list(dict.fromkeys(each[name] for each in results)) for name in ("model", "decoder"))
    figure = Figure(figsize=(12, 1.6 + 0.2 * len(results)), layout="constrained")
    panels = {
        **{name: f"{title}, %" for name, title in _TITLES.items()},
        "mean_tokens": "mean tokens",
        "expressions_per_second": "expressions/s",
    }
    height = 0.8 / len(decoders)
    for axes, (name, title) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for index, decoder in enumerate(decoders):
            rows = [each for each in results if each["decoder"] == decoder]
            values, errors = _with_errors(rows, name) if name in _TITLES else ([each[name] for each in rows], None)
            places = [models.index(each["model"]) - 0.4 + height * (index + 0.5) for each in rows]
            axes.barh(places, values, height, xerr=errors, label=decoder, error_kw={"linewidth": 0.8})
        axes.set(title=title, ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), [Path(model).name for model in models], parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(decoders), frameon=False)
    figure.savefig(path, dpi=110)


def plot_sweep(results: list[dict[str, Any]], axis: str, path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    ticks = list(dict.fromkeys(each["at"] for each in results))
    for axes, (name, title) in zip(figure.subplots(1, len(_TITLES), sharey=True), _TITLES.items(), strict=True):
        for decoder in dict.fromkeys(each["decoder"] for each in results):
            values, errors = _with_errors([each for each in results if each["decoder"] == decoder], name)
            axes.errorbar(range(len(ticks)), values, errors, marker="o", markersize=4, capsize=2, label=decoder)
        axes.set(title=f"{title}, %", xlabel=axis, ylim=(-3, 103), xticks=range(len(ticks)), xticklabels=ticks)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def _with_errors(rows: list[dict[str, Any]], name: str) -> tuple[np.ndarray, np.ndarray]:
    values = 100 * np.array([each[name] for each in rows])
    return values, np.abs(100 * np.array([each["intervals"][name] for each in rows]).T - values)
