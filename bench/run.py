"""The published protocol: unconstrained decoding beside the grammar-forced kind, judged by the same code."""

import json
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent))  # a bare checkout works too

from common.protocol import PUBLISHED, SAMPLES_PER_TASK, SETTINGS, TASKS
from common.report import prepare_output, print_table, save_results

import exprgen
from exprgen.cli.options import add_device, add_format
from exprgen.cli.running import Parser, names, run_command
from exprgen.errors import TaskError, require_count
from exprgen.files.output import replacing
from exprgen.models.processes import is_main, launched_many
from exprgen.tasks.metrics import MEASURES

FINITE = "constrained+finite"
_PEER_NAMES = ("outlines", "xgrammar", "llguidance")


def parse_arguments(argv: list[str] | None = None) -> Namespace:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "--decoder", default="constrained", choices=("constrained", "unconstrained", *_PEER_NAMES, "all")
    )
    parser.add_argument(
        "--model", nargs="+", action="extend", help="bundled names, folders or Hub ids (default: all bundled)"
    )
    parser.add_argument(
        "--task",
        action="append",
        metavar="VARS:OPS",
        help="such as 'x_1,x_2:+,sin'; repeatable (default: the protocol's)",
    )
    parser.add_argument("-n", "--n", type=int, default=SAMPLES_PER_TASK, help="samples for each task")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--temperature", type=float, default=SETTINGS["temperature"])
    parser.add_argument("--top-k", type=int, default=SETTINGS["top_k"])
    parser.add_argument("--top-p", type=float, default=SETTINGS["top_p"])
    parser.add_argument("--max-new-tokens", "--budget", type=int, default=SETTINGS["max_new_tokens"])
    parser.add_argument("--batch-size", type=int, default=50, help="rows for each generate() call")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write results.json, samples.jsonl and results.png")
    add_format(parser)
    add_device(parser)
    return parser.parse(argv)


def main(arguments: Namespace) -> None:
    tasks = [_task(text) for text in arguments.task] if arguments.task else TASKS
    require_count("n", arguments.n)
    require_count("batch size", arguments.batch_size)
    prepare_output(arguments.out)

    from common.peers import installed_peers, require_peer
    from tqdm import tqdm

    from exprgen.models.checkpoints import Checkpoint

    decoders = ["unconstrained"] + ([] if arguments.decoder == "unconstrained" else ["constrained"])
    if arguments.decoder in _PEER_NAMES:
        require_peer(arguments.decoder)
        decoders += ["generate", arguments.decoder]
    elif arguments.decoder == "all":
        decoders += ["generate", *installed_peers()]
        for name in sorted(set(_PEER_NAMES) - set(decoders)):
            print(f"{name} is not installed, so it has no rows", file=sys.stderr)
    models = arguments.model or ["exp-a", "exp-b", "exp-b-fixed", "prefix"]
    for model in models:
        Checkpoint(model, arguments.envelope, arguments.notation)

    plan = [(model, list(decoders)) for model in models]
    if "constrained" in decoders:
        plan[0][1].insert(2, FINITE)  # once is enough: a model that runs on needs many long draws

    results, samples = [], []
    with tqdm(
        total=sum(len(own) for _, own in plan), disable=None if is_main() else True, unit="row", leave=False
    ) as bar:
        for model, own in plan:
            generator = exprgen.load(
                model, **{name: getattr(arguments, name) for name in ("device", "dtype", "envelope", "notation")}
            )
            generator.stream(tasks, arguments.n, seed=arguments.seed, **_settings(arguments))  # refuses bad settings
            for decoder in own:
                result, rows = _measure(generator, decoder, tasks, arguments)
                results.append({"model": model, "decoder": decoder, **result})
                samples += [{"model": model, "decoder": decoder, **row} for row in rows]
                bar.update()
    if is_main():
        _report(results, samples, arguments)


def _task(text: str) -> exprgen.Task:
    variables, colon, operators = text.partition(":")
    if not colon:
        raise TaskError(f"--task takes VARS:OPS, such as 'x_1,x_2:+,sin', not {text!r}")
    return exprgen.Task(names(variables), names(operators))


def _settings(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in SETTINGS}


def _measure(
    generator: exprgen.Generator, decoder: str, tasks: list[exprgen.Task], arguments: Namespace
) -> tuple[dict[str, Any], list[dict]]:
    from common.decoders import GenerateDecoder, count_distinct, judge_all, repeated, shares
    from common.unmasked import UnmaskedDecoder

    settings, ours = _settings(arguments), decoder.startswith("constrained")
    if decoder == "unconstrained" and not arguments.dtype:  # over a long free text, int8 adds garbage of its own
        generator = exprgen.Generator(generator.model, generator.tokenizer, generator.format)
    generator.runner()  # packing the weights is part of loading
    if ours:
        ones = {name: [1.0] for task in tasks for name in task.vars} if decoder == FINITE else None
        start = time.perf_counter()
        drawn = generator.sample(
            tasks, arguments.n, seed=arguments.seed, finite_on=ones, sharded=launched_many(), **settings
        )
        row_tasks, outputs, draws = (
            [each.task for each in drawn],
            [each.token_ids for each in drawn],
            sum(each.draws for each in drawn),
        )
    else:
        decode: GenerateDecoder = UnmaskedDecoder(generator)
        if decoder != "unconstrained":
            decode = GenerateDecoder(decoder, generator, arguments.batch_size)
        start = time.perf_counter()
        row_tasks, outputs = repeated(tasks, arguments.n), decode(tasks, arguments.n, arguments.seed, settings)
        draws = len(outputs)
    seconds = time.perf_counter() - start

    verdicts = judge_all(generator, row_tasks, outputs)
    closed = [each.closed for each in drawn] if ours else [False] * len(outputs)
    result = {
        "samples": len(outputs),
        "draws": draws,
        **shares(verdicts),
        "distinct": count_distinct(row_tasks, verdicts) / len(outputs),
        "mean_tokens": sum(map(len, outputs)) / len(outputs),
        "expressions_per_second": len(outputs) / seconds,
        "closed_by_budget": sum(closed) / len(outputs) if ours else None,
    }
    rows = [
        {
            "vars": task.model_vars,
            "ops": task.ops,
            "expr": verdict.expr,
            **{name: getattr(verdict, name) for name in MEASURES},
        }
        | {"tokens": len(tokens), "closed_by_budget": was_closed}
        for task, verdict, tokens, was_closed in zip(row_tasks, verdicts, outputs, closed, strict=True)
    ]
    return result, rows


def _report(results: list[dict[str, Any]], samples: list[dict], arguments: Namespace) -> None:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{100 * share:.1f}".removesuffix(".0")

    rows = [
        [each["model"], each["decoder"]]
        + [
            "{} [{:.0f},{:.0f}]".format(percent(each[name]), *(100 * end for end in each["intervals"][name]))
            for name in MEASURES
        ]
        + [percent(each["distinct"]), f"{each['mean_tokens']:.1f}", f"{each['expressions_per_second']:.1f}"]
        + [percent(each["closed_by_budget"]), each["draws"]]
        for each in results
    ]
    rows += [
        [model, "published*", *(percent(figures.get(name)) for name in MEASURES), *[""] * 5]
        for model, figures in PUBLISHED.items()
    ]
    header = [
        "model",
        "decoder",
        "stopped",
        "parseable",
        "symbols",
        "garbage",
        "valid",
        "distinct",
        "tokens",
        "expr/s",
        "closed",
        "draws",
    ]
    print_table(header, rows, labels=2)
    print("Shares are percentages, with 95% Wilson intervals.")
    print("valid: finite at ones. closed: the budget overruled a token that the model would have taken.")
    print(f"unconstrained: our loop with no mask, in {arguments.dtype or 'float32'}. --decoder all adds generate().")
    print("* Not measured here: the figures that Seriguela published, from larger adapters and another judge.")
    if arguments.out:
        from common.plots import plot_protocol

        save_results(arguments, {"measured": results, "published": PUBLISHED})
        with replacing(arguments.out / "samples.jsonl") as path:
            path.write_text("".join(json.dumps(row) + "\n" for row in samples), encoding="utf-8")
        with replacing(arguments.out / "results.png") as path:
            plot_protocol(results, path)


if __name__ == "__main__":
    run_command(lambda: main(parse_arguments()))
