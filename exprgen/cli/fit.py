"""Find formulas that explain one column of a table by the others."""

import json
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from exprgen.cli.options import add_model, add_output, add_steering, load_generator, steering
from exprgen.cli.running import names, tell
from exprgen.errors import DataError, SettingError, require_count
from exprgen.expressions.operators import SEARCHED_BY_DEFAULT
from exprgen.files.output import check_output, replacing

if TYPE_CHECKING:
    from exprgen.regression.findings import Findings

FORMAT_VERSION = 1
_DEFAULT_SECONDS = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", help="a CSV, TSV, JSON Lines or Parquet file")
    parser.add_argument("--target", required=True, help="the column to explain")
    parser.add_argument("--columns", help="the columns to explain it by, with commas (default: all other numeric ones)")
    weighting = parser.add_mutually_exclusive_group()
    weighting.add_argument("--weights", metavar="COLUMN", help="how much each row counts")
    weighting.add_argument("--error-bars", metavar="COLUMN", help="the standard deviation of the target in each row")
    parser.add_argument(
        "--time", type=float, help=f"seconds to search (default: {_DEFAULT_SECONDS}, unless -n is given)"
    )
    parser.add_argument("-n", type=int, help="how many formulas to try at most")
    parser.add_argument(
        "--ops", type=names, default=SEARCHED_BY_DEFAULT, help=f"default: {','.join(SEARCHED_BY_DEFAULT)}"
    )
    add_steering(parser)
    parser.add_argument("--max-nodes", type=int)
    parser.add_argument(
        "--held-out", type=float, default=0.25, help="the share of rows kept for scoring (default: 0.25)"
    )
    parser.add_argument("--seed", type=int, default=0)
    add_output(parser, "--plot", "a .png, .svg or .pdf picture of the front")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the front as JSON")
    add_model(parser, default=None)
    parser.add_argument("--temperature", type=float, default=1.0, help="for the model")


def run(arguments: Namespace) -> None:
    from exprgen.files.numbers import read_numbers
    from exprgen.regression.study import proposals_from
    from exprgen.regression.table import Table, weights_of
    from exprgen.regression.template_study import study_of
    from exprgen.tasks.task import Task

    _check(arguments)
    inputs = [name.strip() for name in arguments.columns.split(",")] if arguments.columns else []
    weighting = arguments.weights or arguments.error_bars
    wanted = [arguments.target, *filter(None, [weighting]), *inputs]
    columns = read_numbers(arguments.data, wanted, others_too=not inputs, tell=tell)
    target, weights = columns.pop(arguments.target), columns.pop(weighting, None)
    if not columns:
        raise DataError(f"there is no column besides the target {arguments.target!r}")
    if arguments.error_bars and weights is not None:
        weights = weights_of(weights)
    table = Table(columns, target, weights, arguments.held_out, arguments.seed)
    if table.target.min() == table.target.max():
        raise DataError(f"the target {arguments.target!r} is constant, so there is nothing to explain")
    task = Task(table.variables, max_nodes=arguments.max_nodes, **steering(arguments))
    proposals = arguments.model and proposals_from(
        load_generator(arguments), task, arguments.seed, arguments.temperature
    )

    study = study_of(table, task, has_error_bars=bool(arguments.error_bars))
    seconds = _DEFAULT_SECONDS if arguments.time is None and arguments.n is None else arguments.time
    findings = study.run(seconds, arguments.n, proposals, progress=True)
    _print(findings, arguments.target)
    if arguments.out:
        with replacing(arguments.out) as path:
            path.write_text(json.dumps(_document(findings, arguments), indent=2) + "\n", encoding="utf-8")
    if arguments.plot and findings.recommended:
        from exprgen.regression.plot import plot

        with replacing(arguments.plot) as path:
            plot(findings.front, findings.recommended, table, arguments.target, path)
    elif arguments.plot:
        tell("there is nothing to plot")
    if study.interrupted:
        raise KeyboardInterrupt


def _check(arguments: Namespace) -> None:
    """Before the table is read, which can take a while."""
    require_count("n", 1 if arguments.n is None else arguments.n)
    require_count("seed", arguments.seed, 0)
    if arguments.time is not None and not arguments.time > 0:
        raise SettingError(f"--time must be above 0, not {arguments.time}")
    if (arguments.weights or arguments.error_bars) == arguments.target:
        raise SettingError("the target cannot be its own weight or error bar")
    for path in filter(None, (arguments.plot, arguments.out)):
        check_output(path, arguments.overwrite)
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"--plot must end in .png, .svg or .pdf, not {arguments.plot.name}")
    if arguments.plot and arguments.out and arguments.plot.resolve() == arguments.out.resolve():
        raise SettingError("--plot and --out name the same file")


def _print(findings: Findings, target: str) -> None:
    if findings.recommended is None:
        print(f"Found nothing: no formula within the limits explains {target} better than its mean does.")
        return
    print(f"  size  {'R² held out':>12}  {'R² fitted':>12}  {'typical error':>13}  {'worst error':>11}  {target} =")
    for each in findings.front:
        errors = f"{_percent(each.typical_error):>13}  {_percent(each.worst_error):>11}"
        held_out = f"{each.held_out_r2:.7g}" if math.isfinite(each.held_out_r2) else "-"  # too few distinct rows
        mark = "*" if each is findings.recommended else " "
        print(f"{mark} {each.size:>4}  {held_out:>12}  {each.r2:>12.7g}  {errors}  {each.formula}")
    print(f"* is recommended. The error that was minimised is {findings.error_kind.value}.")


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _document(findings: Findings, arguments: Namespace) -> dict[str, Any]:
    scores = "r2", "held_out_r2", "typical_error", "worst_error"
    return {
        "format_version": FORMAT_VERSION,
        "target": arguments.target,
        "error_kind": findings.error_kind.value,
        "front": [
            {"formula": each.formula, "size": each.size, "recommended": each is findings.recommended}
            | {name: value if math.isfinite(value := getattr(each, name)) else None for name in scores}
            for each in findings.front
        ],
    }
