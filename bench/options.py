"""What limits on shape and uniqueness cost in time."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command

_PLAIN = exprgen.Task(["x_1", "x_2", "x_3"], ["+", "-", "*", "/", "sin", "cos", "exp"])
_LIMITED = exprgen.Task(
    _PLAIN.vars, _PLAIN.ops, max_nodes=15, max_constants=3, require_vars=True, forbid_inside={"sin": ["sin", "cos"]}
)


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generator = exprgen.load(arguments.model, device=arguments.device)
    generator.runner()  # packing the weights is part of loading
    results: dict[str, Any] = {}
    runs: dict[str, tuple[exprgen.Task, dict[str, Any]]] = {
        "plain, T=1": (_PLAIN, {}),
        "all four limits, T=1": (_LIMITED, {}),
        "unique, T=0.7": (_PLAIN, {"unique": True, "temperature": 0.7}),
    }
    for name, (task, options) in runs.items():
        start = time.perf_counter()
        samples = generator.sample(task, arguments.n, seed=0, **options)
        results[name] = {"seconds": time.perf_counter() - start, "draws": sum(sample.draws for sample in samples)}
        results[name]["tokens"] = sum(len(sample.token_ids) for sample in samples) / len(samples)
        results[name]["distinct"] = len({sample.expr.key() for sample in samples})
    plain = results["plain, T=1"]["seconds"]
    print_table(
        [f"{arguments.n} samples", "seconds", "times plain", "draws", "distinct", "mean tokens"],
        (
            [
                name,
                f"{each['seconds']:.1f}",
                f"{each['seconds'] / plain:.2f}",
                each["draws"],
                each["distinct"],
                f"{each['tokens']:.1f}",
            ]
            for name in runs
            for each in [results[name]]
        ),
    )
    save_results(arguments, results, "options")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="exp-a")
    parser.add_argument("-n", type=int, default=10_000)
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
