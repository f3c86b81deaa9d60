"""Training speed beside a stock Trainer and peft script, and whether the grammar loss learns faster."""

from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from common.report import prepare_output, print_table, save_results
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.models.devices import pick_device, pick_dtype
from exprgen.models.loading import load_model, load_tokenizer
from exprgen.sampling.settings import Settings
from exprgen.tasks.corpora import corpus
from exprgen.training.batches import Collator
from exprgen.training.run import train
from exprgen.training.settings import TrainSettings


def stock_rate(settings: TrainSettings, folder: str) -> float:
    """The usual script, on the same rows and labels."""
    tokenizer, device = load_tokenizer(settings.base_model), pick_device(None)
    tokenizer.pad_token = tokenizer.eos_token
    encoded = map(Collator(tokenizer, settings, False).encode, islice(corpus(seed=settings.seed), settings.rows))
    rows = [
        {"input_ids": prompt + completion, "labels": [-100] * len(prompt) + completion}
        for prompt, completion in encoded
    ]
    lora = LoraConfig(task_type="CAUSAL_LM", r=settings.lora_rank, lora_alpha=settings.lora_alpha, fan_in_fan_out=True)
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=settings.batch_size,
        num_train_epochs=1,
        bf16=pick_dtype(None, device) == torch.bfloat16,
        use_cpu=device.type == "cpu",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = Trainer(
        get_peft_model(load_model(settings.base_model), lora), arguments, DataCollatorForSeq2Seq(tokenizer), rows
    )
    return float(trainer.train().metrics["train_samples_per_second"])


def speed(arguments: Namespace) -> list[dict[str, Any]]:
    results = []
    for batch_size in arguments.batch_sizes:
        settings = TrainSettings(rows=arguments.rows[0], batch_size=batch_size, eval_rows=1, eval_samples=0)
        with TemporaryDirectory() as folder:
            stock, ours = stock_rate(settings, folder), train(settings, Path(folder) / "ours")["rows_per_second"]
            dropout = train(replace(settings, base_dropout=True), Path(folder) / "dropout")["rows_per_second"]
        results.append(
            {
                "batch": batch_size,
                "stock rows/s": stock,
                "ours": ours,
                "ours with --base-dropout": dropout,
                "ratio": ours / stock,
            }
        )
    return results


def constrained_loss(folder: Path) -> float:
    """Nats a held-out token under the mask: the one loss that both kinds of adapter can be held to."""
    generator = exprgen.load(folder)
    encode = Collator(generator.tokenizer, TrainSettings(), False).encode
    samples = [
        exprgen.Sample(row.task, encode(row)[1], 0, Settings(), "infix", "")
        for row in islice(corpus(held_out=True), 200)
    ]
    return -float(generator.log_prob(samples).sum()) / sum(len(sample.token_ids) for sample in samples)


def grammar_loss(arguments: Namespace) -> list[dict[str, Any]]:
    results = []
    for rows in arguments.rows:
        for with_grammar in (False, True):
            with TemporaryDirectory() as folder:
                train(
                    TrainSettings(rows=rows, grammar_loss=with_grammar, eval_rows=1, eval_samples=0),
                    out := Path(folder) / "adapter",
                )
                results.append(
                    {
                        "rows": rows,
                        "grammar loss": with_grammar,
                        "masked loss": constrained_loss(out),
                    }
                )
    return results


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    with redirect_stdout(None):
        results = speed(arguments) if arguments.what == "speed" else grammar_loss(arguments)
    print_table(
        list(results[0]),
        ([f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row.values()] for row in results),
    )
    save_results(arguments, results, f"training-{arguments.what}")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("what", choices=("speed", "grammar-loss"))
    parser.add_argument("--rows", nargs="+", type=int, default=[160, 640], help="speed takes the first")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[8, 16])
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
