"""What steering costs: the rate under each kind of limit, the wait for a first sample, and the slowest mask."""

import gc
import random
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command

_PLAIN = exprgen.Task(["x_1", "x_2", "x_3"], ["+", "-", "*", "/", "sin", "cos", "exp"])
_LIMITED = exprgen.Task(
    _PLAIN.vars, _PLAIN.ops, max_nodes=15, max_constants=3, require_vars=True, forbid_inside={"sin": ["sin", "cos"]}
)
_RUNS: dict[str, tuple[exprgen.Task, dict[str, Any]]] = {
    "plain": (_PLAIN, {}),
    "all four limits": (_LIMITED, {}),
    "template": (replace(_PLAIN, max_nodes=15, template="?(x_1, x_2)*sin(?(x_3))"), {}),
    "unique and simplified": (replace(_PLAIN, simplified=True), {"unique": True}),
}
_REQUIRED = [(10, None, 128), (30, 59, 128), (30, None, 256)]  # variables, max_nodes and budget
_WALKS = 3


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generator = exprgen.load(arguments.model, device=arguments.device)
    generator.runner()  # packing the weights is part of loading
    results = {
        "rates": [{"task": name} | _rates(generator, task, arguments.n, own) for name, (task, own) in _RUNS.items()],
        "required_variables": [_steps(generator, *case) for case in _REQUIRED],
    }
    for rows in results.values():
        print_table(list(rows[0]), (list(each.values()) for each in rows))
    save_results(arguments, results, "options")


def _rates(generator: exprgen.Generator, task: exprgen.Task, n: int, options: dict[str, Any]) -> dict[str, Any]:
    start = time.perf_counter()
    stream = generator.stream(task, n, seed=0, **options)
    samples, first = [next(stream)], time.perf_counter() - start
    samples += stream
    seconds = time.perf_counter() - start
    return {
        "first sample, s": round(first, 2),
        "samples a second": round(len(samples) / seconds),
        "tokens a second": round(sum(len(sample.token_ids) for sample in samples) / seconds),
        "draws": sum(sample.draws for sample in samples),
    }


def _steps(generator: exprgen.Generator, variables: int, max_nodes: int | None, budget: int) -> dict[str, Any]:
    """Random tokens put off the required variables, and nest deeper than any model does."""
    names = tuple(f"x_{index + 1}" for index in range(variables))
    automaton = generator.automaton(replace(_PLAIN, vars=names, max_nodes=max_nodes, require_vars=True))
    automaton.check_budget(budget)
    rng, times = random.Random(0), []
    gc.disable()  # a full collection walks through torch and every cache, and would be the slowest step by far
    for _ in range(_WALKS):
        state, remaining = automaton.start, budget
        while automaton.alive(state):
            start = time.perf_counter()
            state = automaton.advance(state, int(rng.choice(automaton.allowed(state, remaining).tokens)))
            times.append(1000 * (time.perf_counter() - start))
            remaining -= 1
    gc.enable()
    case = {"required variables": variables, "max_nodes": str(max_nodes), "budget": budget}
    return case | {"mean step, ms": round(sum(times) / len(times), 1), "slowest step, ms": round(max(times))}


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="exp-a")
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
