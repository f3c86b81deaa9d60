"""Formulas and ready records from a file. Each row comes back read or with its fault; none is dropped."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from exprgen.errors import DataError, ExprgenError
from exprgen.expressions.parsing import parse
from exprgen.expressions.task import Task
from exprgen.expressions.tree import Expr
from exprgen.files.tables import DELIMITED, JSON_LINES, TableRow, find_column, is_hub_id, open_text, read_table

FORMULA_COLUMNS = ("formula", "expression", "expr", "equation", "eq")

_MARKERS = re.compile(r"<\|(?:endoftext|startofex|endofex)\|>")
_TEXT_FIELD = re.compile(r"(vars|oper|cons|expr):", re.IGNORECASE)
_task = lru_cache(maxsize=2**17)(Task)  # records repeat their tasks


class Entry(NamedTuple):
    place: str
    expr: Expr | None
    task: Task | None = None  # only a record has one
    fault: str | None = None


def read_formulas(
    source: str, column: str | None = None, notation: str = "infix", vars: Collection[str] = ()
) -> Iterator[Entry]:
    is_table = (
        column
        or is_hub_id(source)
        or Path(source).suffix.lower() in (*DELIMITED, *JSON_LINES, ".parquet", ".xlsx", ".xls")
    )
    rows = read_table(source, [column] if column else FORMULA_COLUMNS) if is_table else _lines(source)
    for place, cells, fault in rows:
        if fault:
            yield Entry(place, None, None, fault)
            continue
        try:
            yield Entry(place, *_read(_choose(cells, column), notation, vars))
        except ExprgenError as error:
            yield Entry(place, None, None, str(error))


def _lines(source: str) -> Iterator[TableRow]:
    """A line each, except that the lines of a text record stay together."""
    record: list[str] = []
    first, is_top = 0, True
    with open_text(source) as file:
        for number, line in enumerate(file, 1):
            line = _MARKERS.sub("", line).strip()
            field = match[1].lower() if (match := _TEXT_FIELD.match(line)) else None
            if record and line and field in (None, "vars"):
                yield TableRow(f"line {first}", "\n".join(record))
                record = []
            if field:
                first = first if record else number
                record.append(line)
            elif line and not (is_top and line.lower().removesuffix("s") in FORMULA_COLUMNS):
                yield TableRow(f"line {number}", line)
            is_top = is_top and not line
    if record:
        yield TableRow(f"line {first}", "\n".join(record))


def _choose(cells: Any, column: str | None) -> Any:
    if not isinstance(cells, dict):
        return cells
    if column is None and isinstance(cells.get("vars"), list) and ("expr" in cells or "ops" in cells):
        return cells
    return cells[_formula_column(tuple(cells), column)]


@lru_cache(maxsize=64)
def _formula_column(columns: tuple[str, ...], column: str | None) -> str:
    found = [match for name in ([column] if column else FORMULA_COLUMNS) if (match := find_column(columns, name))]
    if len(found) == 1 or (column is None and len(columns) == 1):
        return (found or columns)[0]
    raise DataError(f"{f'no column {column!r}' if column else 'give --column'}: the columns are {', '.join(columns)}")


def _read(value: Any, notation: str, vars: Collection[str]) -> tuple[Expr, Task | None]:
    if isinstance(value, str):
        value = _MARKERS.sub("", value).strip()
        if value.startswith("{"):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise DataError("the record is not valid JSON") from None
        elif _TEXT_FIELD.match(value):
            value = _text_record(value)
    if not isinstance(value, dict):
        return parse("" if value is None else value, notation, vars=vars), None
    if missing := [name for name in ("vars", "ops", "expr") if name not in value]:
        raise DataError(f"the record has no {missing[0]}")
    if not all(
        isinstance(names, list) and all(isinstance(name, str) for name in names)
        for names in (value["vars"], value["ops"])
    ):
        raise DataError("the record's vars and ops must be lists of names")
    task = _task(tuple(value["vars"]), tuple(value["ops"]), bool(value.get("cons", True)))
    return parse(value["expr"], notation, vars=task.vars), task


def _text_record(text: str) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for line in filter(str.strip, text.splitlines()):
        name, _, value = (part.strip() for part in line.partition(":"))
        name = name.lower().replace("oper", "ops")
        if name in record or name not in ("vars", "ops", "cons", "expr"):
            raise DataError(f"unexpected line in the record: {line[:40]!r}")
        record[name] = value.replace(",", " ").split() if name in ("vars", "ops") else value
    return record | {"cons": record.get("cons", "C").lower() not in ("none", "")}
