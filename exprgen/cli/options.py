"""Options that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from exprgen.cli.running import names
from exprgen.expressions.notations import ENVELOPES, NOTATIONS
from exprgen.expressions.own_operator import Operator
from exprgen.files.operator_imports import OWN_OPERATORS_HELP, imported_operators

if TYPE_CHECKING:
    from exprgen.generator import Generator


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="default: cuda if there is one")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16", "int8"), help="int8 needs an x86 CPU")


def add_format(parser: ArgumentParser) -> None:
    parser.add_argument("--notation", choices=NOTATIONS, help="for a model that does not say")
    parser.add_argument("--envelope", choices=ENVELOPES, help="for a model that does not say")


def add_model(parser: ArgumentParser, default: str | None = "exp-a") -> None:
    parser.add_argument(
        "--model", default=default, help=f"a bundled adapter, a folder or a Hub id (default: {default or 'none'})"
    )
    parser.add_argument("--base-model", help="in place of the base that an adapter names")
    add_format(parser)
    add_device(parser)


def add_own_operators(parser: ArgumentParser) -> None:
    parser.add_argument("--own-ops", type=names, default=[], metavar="MODULE:NAME", help=OWN_OPERATORS_HELP)


def own_operators(arguments: Namespace) -> tuple[Operator, ...]:
    return imported_operators(arguments.own_ops)


def add_steering(parser: ArgumentParser) -> None:
    add_own_operators(parser)
    parser.add_argument("--numbers", type=names, default=[], help="numbers that may appear, such as 2,3,0.5,pi")
    parser.add_argument("--template", help="the fixed part, with holes: such as '?(x)*sin(?(t))'")


def steering(arguments: Namespace) -> dict[str, Any]:
    """As `Task` takes it."""
    ops = [*arguments.ops, *own_operators(arguments)]
    return {"ops": ops, "numbers": arguments.numbers, "template": arguments.template}


def add_sampling(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--max-new-tokens", type=int, default=128, help="the budget, EOS included (default: 128)")


def add_output(parser: ArgumentParser, flag: str = "--out", help: str = "default: standard output") -> None:
    parser.add_argument(flag, type=Path, metavar="FILE", help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def load_generator(arguments: Namespace) -> Generator:
    from exprgen.generator import load

    options = ("device", "dtype", "envelope", "notation", "base_model", "cuda_graphs", "overlap")
    return load(arguments.model, **{name: value for name, value in vars(arguments).items() if name in options})
