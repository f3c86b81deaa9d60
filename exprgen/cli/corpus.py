"""Write the built-in corpus as ready records."""

import sys
from argparse import ArgumentParser, Namespace
from itertools import islice

from exprgen.cli.options import add_output
from exprgen.errors import require_count
from exprgen.expressions.notations import ENVELOPES, NOTATIONS
from exprgen.files.output import check_output, replacing
from exprgen.training.settings import CORPUS_NAMES, PUBLISHED_ROWS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--rows", type=int, default=PUBLISHED_ROWS, help=f"default: {PUBLISHED_ROWS}")
    parser.add_argument("--corpus", choices=CORPUS_NAMES, default="random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--envelope", choices=ENVELOPES, default="json")
    parser.add_argument("--notation", choices=NOTATIONS, default="infix")
    parser.add_argument("--held-out", action="store_true", help="the evaluation side of the split")
    add_output(parser)


def run(arguments: Namespace) -> None:
    from tqdm import tqdm

    from exprgen.tasks.corpora import corpus
    from exprgen.tasks.envelopes import Format

    require_count("rows", arguments.rows)
    if arguments.out:
        check_output(arguments.out, arguments.overwrite)
    format = Format(arguments.envelope, arguments.notation)
    rows = islice(corpus(arguments.corpus, arguments.seed, arguments.held_out), arguments.rows)
    ending = "\n" if format.end_marker else "\n\n"
    records = (
        format.prompt(task) + format.completion(format.spell(expr)) + ending
        for task, expr in tqdm(rows, total=arguments.rows, disable=None, delay=1, unit="row", leave=False)
    )
    if arguments.out:
        with replacing(arguments.out) as path, open(path, "w", encoding="utf-8") as file:
            file.writelines(records)
    else:
        sys.stdout.writelines(records)
