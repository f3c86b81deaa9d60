"""Why the published figures look as they do, and what the grammar adds once their causes are mended."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from common.decoders import judge_all, repeated, shares
from common.plots import plot_sweep
from common.protocol import SETTINGS, TASKS, UNSHAPED, varied_tasks
from common.report import prepare_output, print_table, save_results
from common.unmasked import UnmaskedDecoder

import exprgen
from exprgen.cli.running import Parser, run_command
from exprgen.generator import Generator
from exprgen.tasks.metrics import MEASURES
from exprgen.training.run import train
from exprgen.training.settings import TrainSettings

_AXES = {"budget": "budget (tokens)", "temperature": "temperature", "training": "training rows"}
_load = partial(exprgen.load, dtype="float32")  # these are studies of the models, not of their rounding
_SWEEP = {**UNSHAPED, "max_new_tokens": 48}
_Rows = Iterator[dict[str, Any]]


def unconstrained(
    generator: Generator, tasks: list, n: int, settings: dict[str, Any], suffix: str = ""
) -> list[list[int]]:
    outputs = UnmaskedDecoder(generator)(tasks, n, 0, settings, suffix)
    return [generator.tokenizer.encode(suffix) + tokens for tokens in outputs]


def both(
    generator: Generator, at: object, tasks: list, n: int, settings: dict[str, Any], free: list[list[int]] | None = None
) -> _Rows:
    forced = [sample.token_ids for sample in generator.sample(tasks, n, seed=0, **settings)]
    for decoder, outputs in (
        ("unconstrained", free or unconstrained(generator, tasks, n, settings)),
        ("constrained", forced),
    ):
        yield {"at": at, "decoder": decoder, **shares(judge_all(generator, repeated(tasks, n), outputs))}


def causes(total: int) -> _Rows:
    n = total // len(TASKS)
    for model, suffix in (("exp-a", ""), ("exp-a", ' "'), ("exp-b-fixed", ""), ("exp-b-fixed", " ")):
        generator = _load(model)
        outputs = unconstrained(
            generator, TASKS, n, _SWEEP | {name: SETTINGS[name] for name in ("temperature", "top_k", "top_p")}, suffix
        )
        verdicts, texts = judge_all(generator, repeated(TASKS, n), outputs), generator.tokenizer.batch_decode(outputs)
        # Top-p would cut these rare openings off under either prompt.
        first_tokens = unconstrained(generator, TASKS, 5 * n, {**UNSHAPED, "max_new_tokens": 2}, suffix)
        openings = [text.lstrip(' "') for text in generator.tokenizer.batch_decode(first_tokens)]
        closing_token = generator.tokenizer.encode('"}')
        yield {
            "at": f"{model}, prompt + {suffix!r}",
            "decoder": "unconstrained",
            **shares(verdicts),
            "has <|endofex|>": sum("<|endofex|>" in text for text in texts) / len(texts),
            'ends in the token "}': sum(tokens[-1:] == closing_token for tokens in outputs) / len(texts),
            "starts with ( or - at T=1": sum(text.startswith(("(", "-")) for text in openings) / len(openings),
        }


def budget(total: int) -> _Rows:
    generator, n = _load(), total // len(TASKS)
    free = unconstrained(generator, TASKS, n, SETTINGS)
    for tokens in (4, 8, 12, 16, 24, 32, 64):  # without a grammar, a smaller budget only cuts the same samples
        yield from both(
            generator, tokens, TASKS, n, {**SETTINGS, "max_new_tokens": tokens}, [row[:tokens] for row in free]
        )


def temperature(total: int) -> _Rows:
    generator = _load()
    for value in (0.5, 0.7, 1.0, 1.5, 2.0):
        yield from both(generator, value, varied_tasks(total // 4), 4, {**_SWEEP, "temperature": value})


def training(total: int) -> _Rows:
    tasks = varied_tasks(total // 4)
    yield from both(_load("gpt2"), 0, tasks, 4, _SWEEP)
    for rows in (160, 480, 1440):
        with TemporaryDirectory() as folder, redirect_stdout(None):
            train(TrainSettings(rows=rows, eval_rows=1, eval_samples=0), Path(folder) / "adapter")
            generator = _load(Path(folder) / "adapter")
        yield from both(generator, rows, tasks, 4, _SWEEP)
    generator = _load()
    yield from both(generator, generator.record["train_rows"], tasks, 4, _SWEEP)


def main(arguments: Namespace) -> None:
    prepare_output(arguments.out)
    study = {"causes": causes, "budget": budget, "temperature": temperature, "training": training}[arguments.what]
    results = list(study(max(arguments.n, 4)))
    columns = [*MEASURES, *list(results[0])[len(MEASURES) + 3 :]]
    rows = ([row["at"], row["decoder"], *(f"{row[name]:.1%}" for name in columns)] for row in results)
    print_table([_AXES.get(arguments.what, "run"), "decoder", *columns], rows, labels=2)
    save_results(arguments, results, arguments.what)
    if arguments.out and arguments.what in _AXES:
        plot_sweep(results, _AXES[arguments.what], arguments.out / f"{arguments.what}.png")


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("what", choices=("causes", *_AXES))
    parser.add_argument("-n", type=int, default=100, help="samples for each point")
    parser.add_argument("--out", type=Path, metavar="DIR")
    run_command(lambda: main(parser.parse()))
