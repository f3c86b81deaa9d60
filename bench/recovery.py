"""How many known laws the search recovers from their data, beside Operon, with equal time on one core each."""

import json
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common.laws import Law, dso_laws, feynman_laws, is_recovered
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command, tell
from exprgen.expressions.operators import SEARCHED_BY_DEFAULT

OURS, WITH_MODEL, OPERON = "exprgen", "with-model", "operon"
SUITES = ("tuning", "untuned", "tuning-noisy", "untuned-noisy", "nguyen", "other-dso")
_OPERATORS = (*SEARCHED_BY_DEFAULT, "tanh", "asin")
_OPERON_SYMBOLS = "add,sub,mul,div,square,sqrt,sin,cos,exp,log,tanh,asin,constant,variable"
_OPERON_PRECISION = 1e-4  # it computes in float32
_NOISE = 0.01


class Trial(NamedTuple):
    suite: str
    contender: str
    law: Law


def trials(arguments: Namespace) -> Iterator[Trial]:
    """The search was tuned on the Feynman laws in the odd rows of their file, and on Nguyen's."""
    feynman = list(feynman_laws(arguments.data / "FeynmanEquations.csv"))
    dso = list(dso_laws(arguments.data / "dso_benchmarks.csv"))
    nguyen = [law for law in dso if law.name.removeprefix("Nguyen-").isdecimal()]
    laws = {"tuning": feynman[::2], "untuned": feynman[1::2], "nguyen": nguyen}
    laws["other-dso"] = [law for law in dso if law not in nguyen][:: arguments.every]
    for suite in arguments.suites:
        for contender in arguments.only:
            yield from (Trial(suite, contender, law) for law in laws[suite.removesuffix("-noisy")])


def attempt(trial: Trial, seconds: int, seed: int) -> dict[str, Any]:
    noise = _NOISE * trial.suite.endswith("noisy")
    values, target = trial.law.table(noise, seed)
    model = _model() if trial.contender == WITH_MODEL else None
    start = time.perf_counter()
    if trial.contender == OPERON:
        found = _operon(values, target, noise, seconds, seed)
    else:
        search = exprgen.Regressor(max_time=seconds, ops=_OPERATORS, model=model, random_state=seed)
        found = search.fit(values, target).expr_
    return {
        "suite": trial.suite,
        "contender": trial.contender,
        "law": trial.law.name,
        "seconds": time.perf_counter() - start,
        "found": str(found),
        "recovered": is_recovered(found, trial.law, bool(noise)),
    }


@cache
def _model() -> exprgen.Generator:
    import torch

    torch.set_num_threads(1)
    generator = exprgen.load(device="cpu")
    generator.sample(exprgen.Task(["x"], ["+"]))  # loading and packing are not timed
    return generator


def _operon(values: np.ndarray, target: np.ndarray, noise: float, seconds: int, seed: int) -> exprgen.Expr:
    """It trades error against length, fits constants as it goes, and picks by description length, given the noise."""
    from pyoperon.sklearn import SymbolicRegressor

    search = SymbolicRegressor(
        allowed_symbols=_OPERON_SYMBOLS,
        objectives=["r2", "length"],
        optimizer_iterations=10,
        generations=10**6,
        max_evaluations=10**12,
        max_time=seconds,
        uncertainty=[max(noise, _OPERON_PRECISION) * float(np.sqrt(np.mean(target**2)))],
        random_state=seed,
    ).fit(values, target)
    names = [f"x_{number + 1}" for number in range(values.shape[1])]
    return exprgen.parse(search.get_model_string(search.model_, 30, names), vars=names)


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    work, results = list(trials(arguments)), []
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for result in pool.map(attempt, work, [arguments.seconds] * len(work), [arguments.seed] * len(work)):
            tell(json.dumps(result))
            results.append(result)
            save_results(arguments, results, "recovery")
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for result in results:
        groups.setdefault((result["suite"], result["contender"]), []).append(result)
    print_table(
        ["laws", "search", "recovered", "of", "median s"],
        (
            [*key, sum(each["recovered"] for each in own), len(own), f"{np.median([e['seconds'] for e in own]):.1f}"]
            for key, own in groups.items()
        ),
        labels=2,
    )
    for path in sorted(arguments.tables.glob("*.csv")) if arguments.tables else ():
        print(path.name, flush=True)
        target = path.read_text(encoding="utf-8-sig").partition("\n")[0].strip().split(",")[-1]
        subprocess.run([sys.executable, "-m", "exprgen", "fit", path, f"--target={target}"], check=True)


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with FeynmanEquations.csv and dso_benchmarks.csv")
    parser.add_argument("--tables", type=Path, metavar="DIR", help="also fit the last column of each CSV file here")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--only", nargs="+", choices=(OURS, WITH_MODEL, OPERON), default=[OURS, OPERON])
    parser.add_argument("--seconds", type=int, default=10, help="for each law")
    parser.add_argument("--every", type=int, default=1, help="take only every so many of the other DSO laws")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="laws at a time; each needs a core of its own")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
