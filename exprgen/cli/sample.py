"""Draw valid expressions."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from typing import TYPE_CHECKING

from exprgen.cli.options import add_model, add_output, add_sampling, add_steering, load_generator, steering
from exprgen.cli.running import names
from exprgen.errors import TaskError, require_count
from exprgen.files.output import check_output
from exprgen.models.processes import is_main, launched_many

if TYPE_CHECKING:
    from exprgen.tasks.samples import Sample


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--vars", type=names, required=True, help="variable names, such as x_1,x_2 or m,v,theta")
    parser.add_argument("--ops", type=names, required=True, help="operators, such as '+,*,sin'")
    parser.add_argument("-n", type=int, default=1, help="how many expressions (default: 1)")
    parser.add_argument("--no-constant", action="store_true", help="allow no C")
    add_steering(parser)
    parser.add_argument("--max-nodes", type=int, help="variables, constants, operators and functions together")
    parser.add_argument("--max-constants", type=int)
    parser.add_argument("--require-vars", action="store_true", help="use every variable")
    parser.add_argument(
        "--forbid-inside", action="append", default=[], metavar="OP:OPS", help="such as sin:sin,cos; repeatable"
    )
    parser.add_argument(
        "--finite-on", metavar="FILE", help="keep only what is finite on this table, a column a variable"
    )
    parser.add_argument("--simplified", action="store_true", help="keep out x - x, sin(C) and redundant constants")
    parser.add_argument("--unique", action="store_true", help="no expression twice")
    parser.add_argument("--max-draws", type=int, help="when the filters give up")
    parser.add_argument(
        "--format", choices=("text", "jsonl", "latex", "sympy"), help="default: text, or jsonl for a .jsonl file"
    )
    add_output(parser)
    add_sampling(parser)
    add_model(parser)
    parser.add_argument("--cuda-graphs", action="store_true", help="replay captured CUDA graphs; not yet run on a GPU")
    parser.add_argument("--overlap", action="store_true", help="let the CPU work while the GPU does; likewise not run")


def run(arguments: Namespace) -> None:
    from exprgen.files.numbers import read_numbers
    from exprgen.tasks.task import Task

    bans: dict[str, list[str]] = {}
    for ban in arguments.forbid_inside:
        key, colon, inner = ban.partition(":")
        if not colon:
            raise TaskError(f"--forbid-inside takes OP:OPS, such as sin:sin,cos, not {ban!r}")
        bans.setdefault(key.strip(), []).extend(names(inner))
    limits = {name: getattr(arguments, name) for name in ("max_nodes", "max_constants", "require_vars", "simplified")}
    task = Task(arguments.vars, constant=not arguments.no_constant, forbid_inside=bans, **limits, **steering(arguments))
    require_count("n", arguments.n)
    out = arguments.out if is_main() else None
    if out:
        check_output(out, arguments.overwrite)
    points = read_numbers(arguments.finite_on, task.vars) if arguments.finite_on else None

    options = ("seed", "temperature", "top_k", "top_p", "max_new_tokens", "unique", "max_draws")
    samples = load_generator(arguments).stream(
        task,
        arguments.n,
        finite_on=points,
        progress=is_main(),
        sharded=launched_many(),
        **{name: getattr(arguments, name) for name in options},
    )
    format = arguments.format or ("jsonl" if out and out.suffix == ".jsonl" else "text")
    with open(out, "w", encoding="utf-8") if out else nullcontext(sys.stdout) as file:
        for sample in samples:
            if is_main():
                file.write(_line(sample, format) + "\n")
                file.flush()  # however the process ends, it ends between lines


def _line(sample: Sample, format: str) -> str:
    if format == "jsonl":
        from exprgen.tasks.envelopes import json_header

        row = json_header(sample.task) | {"vars": sample.task.vars, "expr": sample.text}
        return json.dumps({**row, "logprob": sample.logprob, "token_ids": sample.token_ids, "closed": sample.closed})
    if format == "text":
        return sample.text
    return sample.expr.latex() if format == "latex" else str(sample.expr.sympy())
