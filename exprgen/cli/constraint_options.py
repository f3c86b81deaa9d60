"""The options that name a constraint, for `exprgen generate` and `exprgen check`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from exprgen.errors import SettingError

if TYPE_CHECKING:
    from exprgen.constraints.constraint import Constraint


def add_constraint(parser: ArgumentParser, required: bool) -> None:
    kinds = parser.add_mutually_exclusive_group(required=required)
    kinds.add_argument("--json-schema", metavar="FILE", help="a JSON Schema, as a file or as its text")
    kinds.add_argument("--regex", metavar="PATTERN", help="a Python regex that the whole text must match")
    kinds.add_argument("--choice", action="append", metavar="TEXT", help="one of the texts allowed; repeat the option")
    kinds.add_argument("--grammar", type=Path, metavar="FILE", help="a Lark grammar, or GBNF if its name ends in .gbnf")
    parser.add_argument("--start", help="the grammar's start rule (default: start, and root in GBNF)")
    parser.add_argument(
        "--parser", choices=("lalr", "earley"), help="how to read a Lark grammar (default: as it needs)"
    )


def chosen_constraint(arguments: Namespace) -> Constraint | None:
    import exprgen

    grammar, is_gbnf = arguments.grammar, bool(arguments.grammar and arguments.grammar.suffix.lower() == ".gbnf")
    if (arguments.parser and (is_gbnf or not grammar)) or (arguments.start and not grammar):
        raise SettingError("--start needs --grammar, and --parser needs a Lark grammar")
    if is_gbnf:
        return exprgen.gbnf(grammar, arguments.start or "root")
    if grammar:
        return exprgen.cfg(grammar, arguments.start or "start", arguments.parser)
    if (schema := arguments.json_schema) is not None:
        return exprgen.json_schema(schema if schema.lstrip().startswith("{") else Path(schema))
    if arguments.regex is not None:
        return exprgen.regex(arguments.regex)
    return exprgen.choice(arguments.choice) if arguments.choice else None
