"""The 12 Nguyen problems (Uy et al., 2011): the model with and without the grammar, and the grammar with no model."""

import random
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from itertools import count, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sympy
from common.decoders import judge_all
from common.protocol import UNSHAPED
from common.report import prepare_output, print_table, save_results
from common.unmasked import UnmaskedDecoder
from scipy.optimize import minimize

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.generator import Generator
from exprgen.regression.fitting import Candidate, Candidates
from exprgen.tasks.envelopes import Format
from exprgen.tasks.narrowing import narrow

PROBLEMS = [
    ("x_1**3 + x_1**2 + x_1", -1, 1),
    ("x_1**4 + x_1**3 + x_1**2 + x_1", -1, 1),
    ("x_1**5 + x_1**4 + x_1**3 + x_1**2 + x_1", -1, 1),
    ("x_1**6 + x_1**5 + x_1**4 + x_1**3 + x_1**2 + x_1", -1, 1),
    ("sin(x_1**2)*cos(x_1) - 1", -1, 1),
    ("sin(x_1) + sin(x_1 + x_1**2)", -1, 1),
    ("log(x_1 + 1) + log(x_1**2 + 1)", 0, 2),
    ("sqrt(x_1)", 0, 4),
    ("sin(x_1) + sin(x_2**2)", 0, 1),
    ("2*sin(x_1)*cos(x_2)", 0, 1),
    ("x_1**x_2", 0, 1),
    ("x_1**4 - x_1**3 + x_2**2/2 - x_2", 0, 1),
]
OPERATORS = ["+", "-", "*", "/", "**", "sin", "cos", "exp", "log", "sqrt"]
METHODS = ("constrained", "unconstrained", "no model")
_MOST_NODES = 20  # the corpus has none larger


class Batch(NamedTuple):
    unseen: list[exprgen.Expr]  # not seen in an earlier batch
    draws: int
    seconds: float


def points(
    problem: tuple[str, int, int], rows: int, seed: int, stretch: int = 1
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    truth, rng = exprgen.parse(problem[0]), np.random.default_rng([seed, rows, stretch])
    columns = {name: rng.uniform(problem[1] * stretch, problem[2] * stretch, rows) for name in truth.variables}
    return columns, truth.evaluate(columns)


def derivations(task: exprgen.Task, rng: random.Random) -> Iterator[exprgen.Expr]:
    """Random derivations of the task's prefix grammar, with leaves likely enough to give sizes like the corpus's."""
    grammar = narrow(task, Format("text", "prefix"))
    options = grammar.rules["expression"]
    weights = [
        {"VARIABLE": 5.5, "CONSTANT": 3.5, "FUNCTION": 3}.get(option[0], 1 if option.count("expression") == 2 else 0.2)
        for option in options
    ]
    while True:
        text, pending, nodes = "", ["expression"], 0
        while pending and nodes <= _MOST_NODES:
            if (symbol := pending.pop()) == "expression":
                pending, nodes = pending + rng.choices(options, weights)[0][::-1], nodes + 1
            else:
                text += rng.choice(grammar.spellings[symbol])
        if not pending and nodes > 1:
            yield exprgen.parse(text, "prefix")


def batches(method: str, generator: Generator, task: exprgen.Task, seed: int, draws: int) -> Iterator[Batch]:
    seen, trees = set[str](), derivations(task, random.Random(seed))
    decode = UnmaskedDecoder(generator, 250)
    for index in count():
        start = time.perf_counter()
        if method == "constrained":
            exprs = [sample.expr for sample in generator.sample(task, draws, seed=seed * 10_000 + index)]
        elif method == "no model":
            exprs = [next(trees) for _ in range(draws)]
        else:
            verdicts = judge_all(
                generator,
                [task] * draws,
                decode([task], draws, seed * 10_000 + index, {**UNSHAPED, "max_new_tokens": 64}),
            )
            exprs = [exprgen.parse(verdict.expr) for verdict in verdicts if verdict.correct_symbols]
        unseen = {key: expr for expr in exprs if (key := expr.key()) not in seen}
        seen.update(unseen)
        yield Batch(list(unseen.values()), draws, time.perf_counter() - start)


def search(
    stream: Iterator[Batch], problem: tuple[str, int, int], seed: int, arguments: Namespace
) -> dict[str, dict[str, Any]]:
    """Problems with the same variables share their draws, but each is charged the whole time of drawing them."""
    data, best, draws, seconds = points(problem, 20, seed), Candidates(), 0, 0.0
    found: dict[str, Candidate | None] = {"equal samples": None, "equal time": None}
    while (draws < arguments.samples or seconds < arguments.seconds) and not (best and best[0].r2 > 1 - 1e-12):
        batch = next(stream)
        start = time.perf_counter()
        best = Candidates(Candidates([*best, *exprgen.fit(batch.unseen, *data)[:1]]).front[-1:])
        draws, seconds = draws + batch.draws, seconds + batch.seconds + time.perf_counter() - start
        within = {"equal samples": draws <= arguments.samples, "equal time": seconds <= arguments.seconds}
        found |= {name: best[0] for name in found if within[name] and best}
    return {
        name: {
            "expr": str(candidate and candidate.expr),
            "accurate": bool(candidate and candidate.score(*points(problem, 500, seed)) > 0.9999),
            # An approximation falls apart far from its data; the formula itself does not.
            "recovered": bool(candidate and candidate.score(*points(problem, 500, seed, stretch=4)) > 1 - 1e-10),
        }
        for name, candidate in found.items()
    }


def recovery(generator: Generator, arguments: Namespace) -> list[dict[str, Any]]:
    results = []
    for method in arguments.methods:
        for seed in range(arguments.seeds):
            streams: dict[exprgen.Task, Iterator[Batch]] = {}
            for number, problem in enumerate(PROBLEMS, 1):
                task = exprgen.Task(sorted(exprgen.parse(problem[0]).variables), OPERATORS)
                stream = streams.setdefault(task, tee(batches(method, generator, task, seed, arguments.samples), 1)[0])
                for limit, outcome in search(copy(stream), problem, seed, arguments).items():
                    results.append({"method": method, "limit": limit, "problem": number, "seed": seed, **outcome})
    rows = []
    for limit, method in dict.fromkeys(sorted((row["limit"], row["method"]) for row in results)):
        own = [row for row in results if (row["limit"], row["method"]) == (limit, method)]
        by_problem = "".join(
            str(sum(row["accurate"] for row in own if row["problem"] == number + 1)) for number in range(len(PROBLEMS))
        )
        rows.append(
            [
                limit,
                method,
                *(f"{sum(row[name] for row in own) / arguments.seeds:.1f}" for name in ("accurate", "recovered")),
                by_problem,
            ]
        )
    print(f"Problems of 12, as a mean over seeds, at {arguments.samples} draws and at {arguments.seconds} s.")
    print_table(["limit", "method", "R² > 0.9999", "recovered", "accurate seeds by problem"], rows, labels=2)
    return results


def usual_fit(expr: exprgen.Expr, columns: dict[str, np.ndarray], target: np.ndarray) -> float:
    """R² from lambdify and minimize, started at ones."""
    constants = sympy.symbols(f"C_1:{expr.constant_count + 1}")
    function = sympy.lambdify([*map(sympy.Symbol, columns), *constants], expr.sympy())

    def error(values: np.ndarray) -> float:
        return float(np.mean((function(*columns.values(), *values) - target) ** 2))

    return 1 - (minimize(error, np.ones(len(constants))).fun if constants else error(np.ones(0))) / float(target.var())


def fitting(generator: Generator, arguments: Namespace) -> dict[str, float]:
    exprs = [
        sample.expr
        for sample in generator.sample(exprgen.Task(["x_1"], OPERATORS), arguments.samples // 4, seed=0, unique=True)
    ]
    seconds, scores = {"ours": 0.0, "usual": 0.0}, []
    for problem in PROBLEMS[1:8:2]:
        data, start = points(problem, 100, 0), time.perf_counter()
        ours = {candidate.skeleton: candidate.r2 for candidate in exprgen.fit(exprs, *data)}
        seconds["ours"] += time.perf_counter() - start
        sympy.core.cache.clear_cache()
        start = time.perf_counter()
        for expr in exprs:
            usual = np.nan
            with warnings.catch_warnings(action="ignore"), suppress(KeyError, TypeError, ArithmeticError):
                usual = usual_fit(expr, *data)
            scores.append([ours.get(expr, np.nan), usual])
        seconds["usual"] += time.perf_counter() - start
    gaps = np.subtract(*np.nan_to_num(scores, nan=-1, neginf=-1).clip(-1).T)
    result = {f"{name}, ms a fit": 1e3 * total / len(gaps) for name, total in seconds.items()}
    result |= {
        "ratio": seconds["usual"] / seconds["ours"],
        "% ours better": 100 * np.mean(gaps > 1e-3),
        "% ours worse": 100 * np.mean(gaps < -1e-3),
    }
    print_table(list(result), [[f"{value:.2f}" for value in result.values()]], labels=0)
    return result


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    measure = recovery if arguments.what == "recovery" else fitting
    save_results(arguments, measure(exprgen.load(arguments.model), arguments), f"nguyen-{arguments.what}")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("what", choices=("recovery", "fitting"), nargs="?", default="recovery")
    parser.add_argument("--model", default="exp-a")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--samples", type=int, default=250, help="draws for the equal-samples rows")
    parser.add_argument("--seconds", type=float, default=20, help="for each problem, drawing and fitting together")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
