"""What the sampler's options cost: its precisions in accuracy, and limits and uniqueness in time."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common.decoders import tuned_runner
from common.protocol import TASKS, varied_tasks
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.generator import Generator

_PLAIN = exprgen.Task(["x_1", "x_2", "x_3"], ["+", "-", "*", "/", "sin", "cos", "exp"])
_LIMITED = exprgen.Task(
    _PLAIN.vars, _PLAIN.ops, max_nodes=15, max_constants=3, require_vars=True, forbid_inside={"sin": ["sin", "cos"]}
)


@torch.inference_mode()
def divergence(generator: Generator, samples: list[exprgen.Sample]) -> float:
    """Nats a token, from the float32 transformers model with the processor to our forward pass, along sampled texts."""
    runner, total, count = tuned_runner(generator), 0.0, 0
    for sample in samples:
        prompt = generator.tokenizer.encode(generator.prompt(sample.task))
        ids = torch.tensor([prompt + sample.token_ids[:-1]], device=generator.model.device)
        (hidden,) = runner.read(ids.tolist())
        ours = runner.logits(hidden, np.arange(len(prompt) - 1, len(hidden)), np.arange(len(generator.tokenizer))).cpu()
        exact, processor = (
            generator.model(ids).logits[0, len(prompt) - 1 :].cpu(),
            generator.logits_processor(sample.task, 128),
        )
        for index, row in enumerate(exact):
            masked = processor(ids[:, : len(prompt) + index], row[None])[0]
            p, q = (scores[masked.isfinite()].double().log_softmax(0) for scores in (masked, ours[index]))
            total, count = total + float((p.exp() * (p - q)).sum()), count + 1
    return total / count


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    generator = exprgen.load(arguments.model, device=arguments.device)
    samples = generator.sample(TASKS + varied_tasks(12), 3, seed=0)
    halved = exprgen.Generator(generator.model, generator.tokenizer, generator.format, torch.bfloat16)
    results: dict[str, Any] = {
        "kl_nats_per_token": divergence(generator, samples),
        "bfloat16_kl_nats_per_token": divergence(halved, samples),
    }
    del halved
    print_table(
        ["precision", "KL from float32, nats a token"],
        zip([f"default ({generator.dtype})", "bfloat16"], map("{:.5f}".format, results.values()), strict=True),
    )
    if arguments.kl_only:
        save_results(arguments, results, "options")
        return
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
    parser.add_argument("--kl-only", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
