"""Find formulas that explain one column of a table by the others."""

from argparse import ArgumentParser, Namespace

from exprgen.cli.options import add_model, add_output, load_generator
from exprgen.cli.running import names, tell
from exprgen.errors import SettingError, require_count
from exprgen.files.output import check_output, replacing

_DEFAULT_OPERATORS = "+,-,*,/,**,sin,cos,exp,log,sqrt"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", help="a CSV, TSV, JSON Lines or Parquet file")
    parser.add_argument("--target", required=True, help="the column to explain")
    parser.add_argument("--columns", help="the columns to explain it by, with commas (default: all other numeric ones)")
    parser.add_argument("--ops", type=names, default=names(_DEFAULT_OPERATORS), help=f"default: {_DEFAULT_OPERATORS}")
    parser.add_argument("-n", type=int, default=5000, help="how many different expressions to try (default: 5000)")
    parser.add_argument("--max-nodes", type=int)
    parser.add_argument(
        "--held-out", type=float, default=0.25, help="the share of rows kept for scoring (default: 0.25)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--temperature", type=float, default=1.0)
    add_output(parser, "--plot", "a .png, .svg or .pdf picture of the front")
    add_model(parser)


def run(arguments: Namespace) -> None:
    from exprgen.files.numbers import read_numbers
    from exprgen.regression.study import Study

    require_count("n", arguments.n)
    if arguments.plot:
        check_output(arguments.plot, arguments.overwrite)
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise SettingError(f"--plot must end in .png, .svg or .pdf, not {arguments.plot.name}")
    inputs = [name.strip() for name in arguments.columns.split(",")] if arguments.columns else []
    table = read_numbers(arguments.data, [arguments.target, *inputs], others_too=not inputs, tell=tell)
    study = Study(table, arguments.target, arguments.held_out, arguments.seed)
    task = study.task(arguments.ops, arguments.max_nodes)
    options = {"seed": arguments.seed, "temperature": arguments.temperature, "unique": True, "progress": True}
    findings = study.front(load_generator(arguments).sample(task, arguments.n, **options))

    print(f"{'size':>4}  {'R² held out':>12}  {'R² fitted':>12}  {arguments.target} =")
    for candidate, held_out_r2, formula in findings:
        print(f"{candidate.size:>4}  {held_out_r2:>12.7g}  {candidate.r2:>12.7g}  {formula}")
    if arguments.plot:
        with replacing(arguments.plot) as path:
            study.plot(findings, path)
