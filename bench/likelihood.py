"""How likely some adapters find real formulas, which none of them was trained on."""

import math
from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, names, run_command
from exprgen.expressions.normal_form import identity
from exprgen.expressions.operators import SEARCHED_BY_DEFAULT
from exprgen.files.formulas import read_formulas
from exprgen.tasks.corpora import corpus
from exprgen.tasks.rows import Row, skeleton

_NUMBERS = {"with C for numbers": (), "with numbers": (1, 2, 3, 4, 5, 0.5, math.pi)}
_MOST_VARIABLES, _MOST_NODES, _BUDGET = 10, 60, 400


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generators = {name: exprgen.load(name, dtype="float32") for name in arguments.models}
    seen = {key for generator in generators.values() for key in _trained_on(generator)}
    results: list[dict[str, Any]] = []
    for path in arguments.files:
        for form, numbers in _NUMBERS.items():
            rows = list(_rows(path, numbers))[:: arguments.every]
            unseen = sorted((row for row in rows if identity(row.expr) not in seen), key=lambda row: repr(row.task))
            scores = {name: _scores(each, unseen) for name, each in generators.items()}
            first, *_, last = scores.values()
            results.append(
                {"file": path.name, "form": form, "formulas": len(unseen), "left out": len(rows) - len(unseen)}
                | {name: round(float(each.mean()), 1) for name, each in scores.items()}
                | {"likelier under the last, %": round(100 * float((last > first).mean()))}
            )
    print_table(list(results[0]), (list(each.values()) for each in results))
    save_results(arguments, {"mean_log_probabilities": results}, "likelihood")


def _scores(generator: exprgen.Generator, rows: list[Row]) -> np.ndarray:
    """Neighbours with one task go together, and share the work on their prompt."""
    runs = groupby(rows, lambda row: row.task)
    scores = [generator.log_prob([row.expr for row in run], task, max_new_tokens=_BUDGET) for task, run in runs]
    return np.concatenate([each.detach().numpy() for each in scores])


def _rows(path: Path, numbers: tuple[float, ...]) -> Iterator[Row]:
    """Each formula that can be read, once, with a task that offers its variables and the usual operators."""
    exprs = [entry.expr for entry in read_formulas(str(path), vars=["C"]) if entry.expr]
    for expr in dict.fromkeys(exprs):
        if 1 <= len(expr.variables) <= _MOST_VARIABLES and expr.size <= _MOST_NODES:
            in_order = sorted(expr.variables, key=lambda name: (len(name), name))
            renamed = {name: f"x_{place + 1}" for place, name in enumerate(in_order)}
            own = skeleton(expr, renamed, numbers)
            yield Row(exprgen.Task(renamed.values(), own.operators.union(SEARCHED_BY_DEFAULT), numbers=numbers), own)


def _trained_on(generator: exprgen.Generator) -> Iterator[str]:
    """A random corpus hits on short formulas by chance. Those are left out, for every model."""
    settings = generator.record["settings"]
    rows = corpus(settings.get("corpus", "random"), settings["seed"])
    return (identity(row.expr) for row in islice(rows, generator.record["train_rows"]))


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="files of formulas")
    parser.add_argument("--models", type=names, default=["exp-a", "laws"], help="two or more (default: exp-a,laws)")
    parser.add_argument("--every", type=int, default=1, metavar="K", help="take only every Kth formula")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
