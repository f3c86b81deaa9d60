"""The `exprgen` command: arguments and printing only. Each command imports its heavy libraries when it runs."""

from collections.abc import Sequence
from typing import NoReturn

from exprgen import __version__
from exprgen.cli import check, corpus, fit, generate, sample, train
from exprgen.cli.running import Parser, run_command


def main(argv: Sequence[str] | None = None) -> NoReturn:
    parser = Parser(prog="exprgen", description="Valid expressions from a language model, always within the budget.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (sample, fit, generate, check, train, corpus):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse(argv)
    run_command(lambda: arguments.run(arguments))
