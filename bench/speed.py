"""Expressions a second: our sampler beside generate(), the peers' processors and llama.cpp, in one run."""

import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch
from common.decoders import GenerateDecoder, count_distinct, judge_all, repeated, tuned_runner
from common.llama_cpp import MOST_SLOTS, LlamaDecoder, llama_server
from common.peers import PEERS, installed_peers
from common.protocol import SETTINGS, TASKS, UNSHAPED, varied_tasks
from common.report import peak_memory, prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.generator import Generator
from exprgen.models.devices import pick_device, pick_dtype
from exprgen.sampling.forward.int8 import Int8Linear
from exprgen.sampling.forward.runner import Runner

OURS, OURS_FLOAT32, LLAMA = "exprgen", "exprgen float32", "llama.cpp"
_LEAST_SECONDS, _MOST_REPEATS, _MOST_DRAWS = 10, 15, 20_000
_MOST_IN_FLOAT32 = 1000


class Work(NamedTuple):
    tasks: list[exprgen.Task]
    n: int
    settings: dict[str, Any]

    def at_most(self, total: int) -> Work:
        if len(self.tasks) > self.n:
            return self._replace(tasks=self.tasks[: max(1, total // self.n)])
        return self._replace(n=max(1, min(self.n, total // len(self.tasks))))


def workloads(arguments: Namespace) -> dict[str, Work]:
    found = {}
    for total in arguments.sizes:
        tasks = TASKS[: min(total, len(TASKS))]
        for settings in (SETTINGS, UNSHAPED):
            found[f"n={total}, T={settings['temperature']}"] = Work(tasks, total // len(tasks), settings)
    if arguments.tasks:
        found[f"{arguments.tasks} tasks x 10, T=1.0"] = Work(varied_tasks(arguments.tasks), 10, UNSHAPED)
    return found


def timed(decode: Callable, generator: Generator, work: Work, repeat: bool, pid: int | str = "self") -> dict[str, Any]:
    """Short work is repeated with other seeds, and the median rate taken."""
    rates, distinct, seconds = list[float](), [], 0.0
    tasks = repeated(work.tasks, work.n)
    peak_memory(pid)
    most = min(_MOST_REPEATS, _MOST_DRAWS // len(tasks))  # on a GPU, judging takes far longer than drawing
    while not rates or (repeat and seconds < _LEAST_SECONDS and len(rates) < most):
        start = time.perf_counter()
        outputs = decode(work.tasks, work.n, len(rates), work.settings)
        took = time.perf_counter() - start
        seconds += took
        rates.append(len(outputs) / took)
        distinct.append(count_distinct(tasks, judge_all(generator, tasks, outputs)) / took)
    rate, distinct_rate = statistics.median(rates), statistics.median(distinct)
    return {
        "drawn": len(tasks),
        "rate": rate,
        "distinct_rate": distinct_rate,
        "seconds": seconds,
        "peak_gb": peak_memory(pid),
    }


def product_limit(runner: Runner) -> float:
    """Tokens a second if only the model's matrix products took time, at the batch where they are fastest."""
    network, best = runner.network, 0.0
    layers = [projection.product for projection in network.projections if projection.product]
    for rows in (runner.batch_tokens // 2, runner.batch_tokens) * 4:
        inputs = {each.inputs: torch.randn(rows, each.inputs).to(network.device, network.dtype) for each in layers}
        products = [
            partial(each.product, each.operand(inputs[each.inputs]))
            if isinstance(each, Int8Linear)
            else partial(each, inputs[each.inputs])
            for each in layers
        ]
        start = time.perf_counter()
        for product in products:
            output = product()
        output[0, 0].item()
        best = max(best, rows / (time.perf_counter() - start))
    return best


def measure_ours(name: str, model: str, arguments: Namespace) -> list[dict[str, Any]]:
    generator = exprgen.load(
        model,
        device=arguments.device,
        dtype="float32" if name == OURS_FLOAT32 else None,
        cuda_graphs=arguments.cuda_graphs,
        overlap=arguments.overlap,
    )

    def decode(tasks: list, n: int, seed: int, settings: dict[str, Any]) -> list[list[int]]:
        return [sample.token_ids for sample in generator.sample(tasks, n, seed=seed, **settings)]

    start = time.perf_counter()
    decode(TASKS[:1], 1, 0, SETTINGS)
    setup = {"warm_up": time.perf_counter() - start, "setup": str(generator.dtype).removeprefix("torch.")}
    runner = tuned_runner(generator)
    results = []
    for label, work in workloads(arguments).items():
        if name == OURS or work.n * len(work.tasks) <= _MOST_IN_FLOAT32:
            limit, before = product_limit(runner), runner.tokens_run
            result = timed(decode, generator, work, repeat=True)
            results.append(
                {
                    "work": label,
                    **setup,
                    **result,
                    "share_of_limit": (runner.tokens_run - before) / result["seconds"] / limit,
                }
            )
    return results


def measure_peer(name: str, model: str, arguments: Namespace) -> list[dict[str, Any]]:
    device = pick_device(arguments.device)
    if name == LLAMA:
        with llama_server(arguments.llama_server, exprgen.load(model, device="cpu")) as decoder:
            sizes = [size for size in arguments.batch_sizes if size <= MOST_SLOTS]
            return _at_its_best({"Q8_0": decoder}, sizes, arguments, decoder.pid)
    dtypes = {torch.float32} if name.endswith("float32") else {torch.float32, pick_dtype(None, device)}
    decoders = {
        str(dtype).removeprefix("torch."): GenerateDecoder(
            name.split()[0], exprgen.load(model, device=device, dtype=dtype), 1
        )
        for dtype in dtypes
    }
    return _at_its_best(decoders, arguments.batch_sizes, arguments, "self")


def _at_its_best(
    decoders: Mapping[str, GenerateDecoder | LlamaDecoder], sizes: list[int], arguments: Namespace, pid: int | str
) -> list[dict[str, Any]]:
    def trial(precision: str, size: int) -> float:
        """Tokens a second rather than expressions, so that one long row does not decide."""
        decoders[precision].batch_size = size
        start = time.perf_counter()
        outputs = decoders[precision](TASKS[:1], size, 0, {**SETTINGS, "max_new_tokens": 20})
        return sum(map(len, outputs)) / (time.perf_counter() - start)

    start = time.perf_counter()
    trial(next(iter(decoders)), 1)
    warm_up = time.perf_counter() - start
    alone = max(decoders, key=lambda precision: max(trial(precision, 1) for _ in range(2)))
    batched = max(decoders, key=lambda precision: trial(precision, min(sizes)))

    def measure(work: Work, precision: str, size: int) -> dict[str, Any]:
        decoders[precision].batch_size = size
        result = timed(decoders[precision], decoders[precision].generator, work, size == 1, pid)
        return {"warm_up": warm_up, "setup": f"{precision}, batch {size}", **result}

    results, measured = [], []
    for label, whole in workloads(arguments).items():
        work = whole.at_most(arguments.peer_limit)
        if work in measured:
            continue
        measured.append(work)
        if work.n * len(work.tasks) == 1:
            results.append({"work": label, **measure(work, alone, 1)})
            continue
        # Every size runs the first real work that fills it, since a short trial hides the wait for a last row.
        total = work.n * len(work.tasks)
        tried = {size: measure(work, batched, size) for size in {min(size, total) for size in sizes}}
        best = max(tried, key=lambda size: tried[size]["rate"])
        sizes = [best] if total >= max(sizes) else sizes
        results.append({"work": label, **tried[best]})
    return results


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    names = [OURS, OURS_FLOAT32, "generate", *installed_peers(), *([LLAMA] if arguments.llama_server else [])]
    if pick_dtype(None, pick_device(arguments.device)) != torch.float32:
        names += [f"{name} float32" for name in installed_peers()]
    results = {}
    for model in arguments.model:
        rows = []
        for name in arguments.only or names:
            # A process of its own, so that memory and threads of one contender do not count against the next.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                measure = measure_ours if name.startswith(OURS) else measure_peer
                rows += [{"decoder": name, **row} for row in pool.submit(measure, name, model, arguments).result()]
        results[model] = rows
        _print(model, rows, list(workloads(arguments)))
        save_results(arguments, results, "speed")


def _print(model: str, rows: list[dict[str, Any]], order: list[str]) -> None:
    ours = {row["work"]: row["rate"] for row in rows if row["decoder"] == OURS}
    print(f"{model}: 'lead' is our default's rate over that row's. A peer draws at most --peer-limit samples.")
    print_table(
        ["work", "decoder", "setup", "drawn", "expr/s", "distinct/s", "lead", "peak GB", "of limit", "warm-up s"],
        (
            [
                row["work"],
                row["decoder"],
                row["setup"],
                row["drawn"],
                f"{row['rate']:.1f}",
                f"{row['distinct_rate']:.1f}",
            ]
            + [f"{ours[row['work']] / row['rate']:.1f}" if ours else "", f"{row['peak_gb']:.2f}"]
            + [f"{row['share_of_limit']:.0%}" if "share_of_limit" in row else "", f"{row['warm_up']:.2f}"]
            for row in sorted(rows, key=lambda row: order.index(row["work"]))
        ),
        labels=3,
    )


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=["exp-a"], help="GPT-2 adapters of any size")
    parser.add_argument(
        "--sizes", nargs="*", type=int, default=[1, 200, 10_000], help="samples in all, over the protocol's tasks"
    )
    parser.add_argument("--tasks", type=int, default=1000, help="different tasks for the last workload; 0 for none")
    parser.add_argument(
        "--only", nargs="+", help=f"some of: {OURS}, '{OURS_FLOAT32}', generate, {', '.join(PEERS)}, {LLAMA}"
    )
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[25, 50, 100], help="the peers try each")
    parser.add_argument(
        "--peer-limit", type=int, default=200, help="the most samples that a peer draws for one workload"
    )
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), help="the program, if not on PATH")
    parser.add_argument("--device")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--overlap", action="store_true")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
