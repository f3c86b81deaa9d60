"""The sampler's speed if the model took no time: the ceiling on any GPU. Replays a run's logits, in a GPU's batches."""

import statistics
import time
from argparse import Namespace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from common.decoders import tuned_runner
from common.protocol import TASKS
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.generator import Generator
from exprgen.sampling.forward.runner import GPU_STEP_SIZES
from exprgen.tasks.automata import task_automaton

_REPLAYS = 5


def host_seconds(generator: Generator, n: int, seed: int) -> tuple[float, float]:
    """Medians for a task that is new, and for one whose masks are known."""
    runner, recorded = tuned_runner(generator), []
    runner.batch_tokens, runner.pass_cost, runner.most_rows_with_drafts = GPU_STEP_SIZES

    real_logits = runner.logits

    def keep(hidden: torch.Tensor, rows: np.ndarray, tokens: np.ndarray | None) -> torch.Tensor:
        recorded.append(real_logits(hidden, rows, tokens).cpu())
        return recorded[-1]

    def replay(new_task: bool) -> float:
        if new_task:
            task_automaton.cache_clear()
        logits = iter(recorded)
        with patch.object(runner, "hidden", lambda _: None), patch.object(runner, "logits", lambda *_: next(logits)):
            start = time.perf_counter()
            again = generator.sample(TASKS[0], n, seed=seed)
            seconds = time.perf_counter() - start
        assert again == samples, "the replay left the recorded run"
        return seconds

    with patch.object(runner, "logits", keep):
        samples = generator.sample(TASKS[0], n, seed=seed)
    new, known = (statistics.median(replay(new_task) for _ in range(_REPLAYS)) for new_task in (True, False))
    return new, known


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generator, results = exprgen.load(arguments.model, device=arguments.device), []
    for n in arguments.sizes:
        runs = [host_seconds(generator, n, seed) for seed in range(max(1, 15 // n))]
        new, known = map(statistics.median, zip(*runs, strict=True))
        results.append({"n": n, "new_task_seconds": new, "known_task_seconds": known})
    print_table(
        ["n", "new task, ms", "known task, ms", "expr/s at most"],
        (
            [n, f"{new * 1e3:.0f}", f"{known * 1e3:.0f}", f"{n / known:.0f}"]
            for n, new, known in map(dict.values, results)
        ),
    )
    save_results(arguments, results, "host")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default="exp-a")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 4096])
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
