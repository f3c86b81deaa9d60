"""Report on a file of expressions, or with --grammar say where a string leaves a grammar."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from exprgen.cli.running import names
from exprgen.errors import DataError, SettingError
from exprgen.expressions.notations import NOTATIONS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files of expressions; with --grammar, strings")
    parser.add_argument("--grammar", type=Path, metavar="FILE", help="a Lark grammar")
    parser.add_argument("--start", default="start", help="its start rule")
    parser.add_argument("--file", help="with --grammar: check this file's whole text (default: standard input)")
    parser.add_argument("--column", help="the column that holds the expressions")
    parser.add_argument("--notation", choices=NOTATIONS, default="infix")
    parser.add_argument("--vars", type=names, help="the variables that may be used")
    parser.add_argument("--ops", type=names, help="the operators that may be used")


def run(arguments: Namespace) -> int:
    if arguments.grammar:
        return _check_strings(arguments)
    if not (sources := [*arguments.inputs, *filter(None, [arguments.file])]):
        raise SettingError("give a file of expressions, or --grammar and a string")
    return max([_check_expressions(source, arguments) for source in sources])


def _check_strings(arguments: Namespace) -> int:
    from exprgen.constraints.sources import load_grammar
    from exprgen.engine.checking import find_fault
    from exprgen.engine.language import Language
    from exprgen.files.rows import open_text

    language, texts = Language(load_grammar(arguments.grammar, arguments.start)), arguments.inputs
    if arguments.file:
        with open_text(arguments.file) as file:
            texts = [*texts, file.read()]
    faults = [find_fault(language, text) for text in texts or [sys.stdin.read()]]
    print(*(fault or "valid" for fault in faults), sep="\n")
    return int(any(faults))


def _check_expressions(source: str, arguments: Namespace) -> int:
    from exprgen.files.formulas import read_formulas
    from exprgen.tasks.metrics import is_finite_at_ones
    from exprgen.tasks.task import Task

    listed = Task(arguments.vars or ["x_1"], arguments.ops or [])
    counts: Counter[str] = Counter()
    keys = set()
    for place, expr, task, fault in read_formulas(source, arguments.column, arguments.notation, arguments.vars or ()):
        counts["rows"] += 1
        if expr is not None:
            unlisted = task.unlisted(expr) if task else []
            unlisted += [name for name in expr.variables if arguments.vars and name not in listed.vars]
            unlisted += [] if arguments.ops is None else sorted(expr.operators - set(listed.ops))
            fault = f"uses {', '.join(dict.fromkeys(unlisted))}, not listed" if unlisted else None
            counts.update(
                {"parseable": 1, "correct symbols": int(not unlisted), "finite at ones": int(is_finite_at_ones(expr))}
            )
            keys.add(expr.key())
        if fault:
            print(f"{source}, {place}: {fault}")
    if not (rows := counts.pop("rows", 0)):
        raise DataError(f"{source} holds no expressions")
    print(f"{'rows':<16}{rows:>9,}")
    for name in ("parseable", "correct symbols", "finite at ones", "distinct"):
        count = len(keys) if name == "distinct" else counts[name]
        print(f"{name:<16}{count:>9,}  {count / rows:>6.1%}")
    return int(counts["correct symbols"] < rows)
