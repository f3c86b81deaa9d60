"""The rows of a run: from the built-in corpus, or from the user's formulas."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

from tqdm import tqdm

from exprgen.errors import DataError, ExprgenError
from exprgen.expressions.literals import checked_numbers
from exprgen.expressions.own_operator import Operator
from exprgen.files.formulas import Entry, read_formulas
from exprgen.files.operator_imports import imported_operators
from exprgen.tasks.corpora import corpus
from exprgen.tasks.rows import CORPUS_OPERATORS, Row, is_held_out, skeleton, widened_task
from exprgen.tasks.task import MODEL_VARIABLE
from exprgen.training.settings import TrainSettings

DEFAULT_CORPUS_ROWS = 4000
_MOST_CHARACTERS = 8  # that a node or a listed symbol adds to a record
_EXTRA_VARIABLES = (0, 0, 1, 2, 3, 5)


def training_rows(
    settings: TrainSettings, token_count: Callable[[Row], int], context: int
) -> tuple[list[Row], list[Row]]:
    """Training rows and held-out rows, with no expression in both."""

    def fitting(row: Row) -> Row:
        symbols = row.expr.size + len(row.task.vars) + len(row.task.ops)
        if _MOST_CHARACTERS * (symbols + 8) > context and (count := token_count(row)) > context:
            raise DataError(f"the record has {count} tokens, but the model's context is {context}")
        return row

    if settings.data is None:
        train = islice(corpus(settings.corpus, settings.seed), settings.rows or DEFAULT_CORPUS_ROWS)
        return list(map(fitting, train)), list(
            map(fitting, islice(corpus(settings.corpus, settings.seed, held_out=True), settings.eval_rows))
        )
    return _split(list(_user_rows(settings.data, settings, fitting)), settings)


def _user_rows(source: str, settings: TrainSettings, fitting: Callable[[Row], Row]) -> Iterator[Row]:
    rng = random.Random(settings.seed)
    declared, numbers, paths = (
        (names or "").replace(",", " ").split() for names in (settings.vars, settings.numbers, settings.own_ops)
    )
    kept_numbers, own = checked_numbers(numbers), imported_operators(paths)
    entries = read_formulas(source, settings.column, settings.data_notation or "infix", declared, own)
    skipped = 0
    for entry in tqdm(entries, "reading", disable=None, delay=1, unit="row", leave=False):
        try:
            yield fitting(_to_row(entry, rng, own, kept_numbers))
        except ExprgenError as error:
            if not settings.skip_bad_rows:
                raise DataError(
                    f"{source}, {entry.place}: {error} (--skip-bad-rows goes on without such rows)"
                ) from None
            skipped += 1
            tqdm.write(f"skipped {source}, {entry.place}: {error}", sys.stderr)
    if skipped:
        print(f"skipped {skipped:,} rows in all", file=sys.stderr)


def _to_row(entry: Entry, rng: random.Random, own: tuple[Operator, ...], kept_numbers: tuple[float, ...]) -> Row:
    if entry.expr is None:
        raise DataError(entry.fault)
    if entry.task is not None:
        task = entry.task
        if unlisted := [name for name in entry.expr.variables if name not in task.vars]:
            raise DataError(f"the record uses {unlisted[0]}, but does not list it")
        expr = skeleton(entry.expr, task.model_names, task.numbers)
        task = task if task.vars == task.model_vars else replace(task, vars=task.model_vars)
        if unlisted := task.unlisted(expr):
            raise DataError(f"the record uses {unlisted[0]}, but does not list it")
        return Row(task, expr)
    names = sorted(entry.expr.variables, key=lambda name: (len(name), name))
    keep = all(MODEL_VARIABLE.fullmatch(name) and len(name) <= len("x_99") for name in names)
    count = int(names[-1][2:]) if keep and names else len(names)
    offered = _first_variables(max(1, count, min(10, count + rng.choice(_EXTRA_VARIABLES))))
    expr = skeleton(entry.expr, dict(zip(names, names if keep else offered, strict=False)), kept_numbers)
    return Row(widened_task(expr, offered, rng, CORPUS_OPERATORS + own, kept_numbers), expr)


@cache
def _first_variables(count: int) -> tuple[str, ...]:
    return tuple(f"x_{index + 1}" for index in range(count))


def _split(rows: list[Row], settings: TrainSettings) -> tuple[list[Row], list[Row]]:
    random.Random(settings.seed).shuffle(rows)
    keys = {index: row.expr.key() for index, row in enumerate(rows) if is_held_out(row.expr)}
    if len(keys) in (0, len(rows)):  # too few expressions for the hash to part them
        keys = {index: row.expr.key() for index, row in enumerate(rows)}
    held, spare = set[str](), min(settings.eval_rows, max(1, len(rows) // 20))
    for key, count in Counter(keys.values()).items():  # an expression takes all its rows along
        if count <= spare or not held:
            held.add(key)
            spare -= count
    train = [row for index, row in enumerate(rows) if keys.get(index) not in held]
    if not train:
        raise DataError(f"{settings.data} has fewer than two different expressions: one to learn and one to hold out")
    return train[: settings.rows], [rows[index] for index, key in keys.items() if key in held]
