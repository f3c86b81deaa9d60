"""JSON Schema beside llguidance and XGrammar, on a file of schemas with valid and invalid instances."""

import multiprocessing
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common.report import prepare_output, print_table, save_results
from common.schema_answers import answer
from common.schema_engines import ENGINES, OURS, engine_for, tokens_of, try_case, warm_batches
from common.schema_walks import SPARE_TOKENS, bound_case, walk_case
from common.schemas import Case, read_cases
from tqdm import tqdm

from exprgen.cli.running import Parser, run_command
from exprgen.errors import DataError, SettingError

WORKS = ("coverage", "batch", "walks", "bound", "model")

_BATCH, _BATCHES, _STEPS = 64, 3, 32
_LONGEST_PROMPTED_SCHEMA = 600
_PROCESSES = multiprocessing.get_context("spawn")

Results = list[dict[str, Any]]


def each_case(engine: str, work: Callable[..., dict], cases: list[Case], arguments: Namespace) -> Iterator[dict]:
    """In a process of its own, which starts again if a schema hangs or kills it."""
    given = (engine, arguments.model) if work is try_case else (arguments.model,)
    pending = iter(tqdm(cases, desc=engine, disable=None, leave=False))
    while True:
        with _PROCESSES.Pool(1) as pool:
            pool.apply(_prepare, (engine, arguments.model))
            for case in pending:
                try:
                    yield pool.apply_async(work, (*given, case)).get(arguments.timeout)
                except multiprocessing.TimeoutError:
                    yield {"refused": "no answer in time", "compile": arguments.timeout, "walks": [False]}
                    break
            else:
                return


def _prepare(engine: str, model: str) -> None:
    torch.set_num_threads(1)  # idle threads spin, and would slow an engine that does not use them
    engine_for(engine, model)


def apart(work: Callable[..., Any], *given: object) -> Any:
    with _PROCESSES.Pool(1) as pool:
        return pool.apply(work, given)


def passes(result: dict[str, Any]) -> bool:
    return "refused" not in result and not result["lost"] and not result["invalid accepted"]


def print_coverage(by_engine: dict[str, Results], common: list[int]) -> None:
    rows = []
    for engine, results in by_engine.items():
        compiles = np.percentile([result["compile"] * 1e3 for result in results], [50, 99, 100])
        calls = np.array([call for index in common for call in results[index]["calls"]] or [np.nan]) * 1e6
        counts = [sum(bool(result.get(key)) for result in results) for key in ("refused", "lost")]
        unsound = sum(result.get("invalid accepted", 0) for result in results)
        share = sum(map(passes, results)) / len(results)
        times = [*compiles, calls.mean(), *np.percentile(calls, [50, 99, 100])]
        rows.append([engine, f"{share:.1%}", *counts, unsound, *(f"{time:,.1f}" for time in times)])
    print(f"Calls are first visits, on the {len(common)} schemas that every engine passes.")
    header = ["engine", "pass", "refused", "lose a valid text", "invalid accepted"]
    print_table([*header, "compile ms, median", "99%", "most", "call µs, mean", "median", "99%", "most"], rows)


def compare_batches(cases: list[Case], arguments: Namespace) -> dict[str, float]:
    tokenizer = engine_for(OURS, arguments.model)[1]
    long = [case for case in cases if case.valid and len(tokens_of(tokenizer, case.valid[0])) > _STEPS]
    if not long:
        raise DataError(f"no schema that every engine passes has an instance of {_STEPS} tokens")
    spread = [long[index] for index in np.linspace(0, len(long) - 1, _BATCH * _BATCHES).astype(int)]
    batches = [spread[first::_BATCHES] for first in range(_BATCHES)]
    times = {engine: apart(warm_batches, engine, arguments.model, batches, _STEPS) for engine in arguments.engines}
    print_table(
        ["engine", f"µs a row, warm, {_BATCH} schemas"], ([name, f"{t * 1e6:.0f}"] for name, t in times.items())
    )
    return times


def compare_answers(cases: list[Case], arguments: Namespace) -> Results:
    ours = engine_for(OURS, arguments.model)[0]
    short = [case for case in cases if len(str(case.schema)) <= _LONGEST_PROMPTED_SCHEMA]
    fitting = [case for case in short if ours.compile_schema(case.schema).least_budget() <= min(arguments.budgets)]
    chosen = [fitting[index] for index in np.random.default_rng(0).permutation(len(fitting))[: arguments.answers]]
    rows = [
        row for name in arguments.engines for row in apart(answer, name, arguments.model, chosen, arguments.budgets)
    ]
    print(
        f"{len(chosen)} of the {len(short)} short schemas; {len(short) - len(fitting)} need more than the tight budget."
    )
    header = ["engine", "budget", "valid", "closed, or cut off"]
    print_table(header, ([row[key] for key in ("engine", "budget", "valid", "stopped")] for row in rows))
    return rows


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    if {"batch", "model"} & set(arguments.work) and not ("coverage" in arguments.work and OURS in arguments.engines):
        raise SettingError("batch and model take their schemas from exprgen's coverage, so add that")
    cases = read_cases(arguments.file)[:: arguments.every]
    results: dict[str, Any] = {}
    if "coverage" in arguments.work:
        coverage = {name: list(each_case(name, try_case, cases, arguments)) for name in arguments.engines}
        common = [index for index in range(len(cases)) if all(passes(each[index]) for each in coverage.values())]
        print_coverage(coverage, common)
        results["coverage"] = coverage
    if "batch" in arguments.work:
        results["batch"] = compare_batches([cases[index] for index in common], arguments)
    if "walks" in arguments.work:
        results["walks"] = list(each_case(OURS, walk_case, cases, arguments))
        walks = [valid for result in results["walks"] for valid in result["walks"]]
        print(
            f"{sum(walks)} of {len(walks)} random walks, with {SPARE_TOKENS} tokens to spare, finish and are valid.\n"
        )
    if "bound" in arguments.work:
        results["bound"] = list(each_case(OURS, bound_case, cases, arguments))
        ratios = np.array([each["claimed"] / each["found"] for each in results["bound"] if "found" in each])
        summary = f"mean {ratios.mean():.3f}, most {ratios.max():.2f}, {np.sum(ratios > 1.3)} above 1.3"
        print(f"The least budget over the shortest text found, on {len(ratios)} schemas: {summary}.\n")
    if "model" in arguments.work:
        results["model"] = compare_answers([cases[index] for index in common], arguments)
    save_results(arguments, {"names": [case.name for case in cases], **results}, "schemas")


def command_line() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSON lines, perhaps gzipped, as MaskBench has them")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=[name for name in ENGINES if find_spec(name)])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth schema")
    parser.add_argument("--timeout", type=float, default=20, help="seconds for one schema")
    parser.add_argument("--answers", type=int, default=100, help="schemas that the model answers")
    parser.add_argument("--budgets", nargs="+", type=int, default=[32, 160])
    parser.add_argument("--out", type=Path, metavar="DIR")
    return parser


if __name__ == "__main__":
    run_command(lambda: main(command_line().parse()))
