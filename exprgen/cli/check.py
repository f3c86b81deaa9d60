"""Report on a file of expressions, or say where a string leaves a constraint."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from typing import TYPE_CHECKING

from exprgen.cli.constraint_options import add_constraint, chosen_constraint
from exprgen.cli.options import add_own_operators, own_operators
from exprgen.cli.running import names
from exprgen.errors import DataError, SettingError
from exprgen.expressions.notations import NOTATIONS

if TYPE_CHECKING:
    from exprgen.constraints.constraint import Constraint


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files of expressions; with a constraint, strings")
    add_constraint(parser, required=False)
    parser.add_argument("--file", help="with a constraint: check this file's whole text (default: standard input)")
    parser.add_argument("--column", help="the column that holds the expressions")
    parser.add_argument("--notation", choices=NOTATIONS, default="infix")
    parser.add_argument("--vars", type=names, help="the variables that may be used")
    parser.add_argument("--ops", type=names, help="the operators that may be used")
    add_own_operators(parser)


def run(arguments: Namespace) -> int:
    if constraint := chosen_constraint(arguments):
        return _check_strings(constraint, arguments)
    if not (sources := [*arguments.inputs, *filter(None, [arguments.file])]):
        raise SettingError("give a file of expressions, or a constraint such as --grammar and a string")
    return max([_check_expressions(source, arguments) for source in sources])


def _check_strings(constraint: Constraint, arguments: Namespace) -> int:
    from exprgen.engine.checking import Checker
    from exprgen.files.rows import open_text

    checker, saved = Checker(constraint.syntax), []
    if arguments.file:
        with open_text(arguments.file) as file:
            saved = [file.read()]
    elif not arguments.inputs:
        saved = [sys.stdin.read().removeprefix("\ufeff")]
    faults = [checker.fault(text) for text in arguments.inputs]
    for text in saved:
        # Editors end a file with a line break. A grammar can ask for one, or ignore it; other constraints seldom do.
        clean = text.replace("\r\n", "\n")
        faults.append(checker.fault(text) and checker.fault(clean if arguments.grammar else clean.rstrip("\n")))
    print(*(fault or "valid" for fault in faults), sep="\n")
    return int(any(faults))


def _check_expressions(source: str, arguments: Namespace) -> int:
    from exprgen.expressions.normal_form import identity
    from exprgen.files.formulas import read_formulas
    from exprgen.tasks.metrics import is_finite_at_ones
    from exprgen.tasks.task import Task

    own = own_operators(arguments)
    listed = Task(arguments.vars or ["x_1"], [*(arguments.ops or []), *own])
    counts: Counter[str] = Counter()
    keys = set()
    for place, expr, task, fault in read_formulas(
        source, arguments.column, arguments.notation, arguments.vars or (), own
    ):
        counts["rows"] += 1
        if expr is not None:
            unlisted = task.unlisted(expr) if task else []
            unlisted += [name for name in expr.variables if arguments.vars and name not in listed.vars]
            unlisted += [] if arguments.ops is None else sorted(expr.operators - set(listed.ops))
            fault = f"uses {', '.join(dict.fromkeys(unlisted))}, not listed" if unlisted else None
            counts.update(
                {"parseable": 1, "correct symbols": int(not unlisted), "finite at ones": int(is_finite_at_ones(expr))}
            )
            keys.add(identity(expr))
        if fault:
            print(f"{source}, {place}: {fault}")
    if not (rows := counts.pop("rows", 0)):
        raise DataError(f"{source} holds no expressions")
    print(f"{'rows':<16}{rows:>9,}")
    for name in ("parseable", "correct symbols", "finite at ones", "distinct"):
        count = len(keys) if name == "distinct" else counts[name]
        print(f"{name:<16}{count:>9,}  {count / rows:>6.1%}")
    return int(counts["correct symbols"] < rows)
