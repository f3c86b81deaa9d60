"""Formulas and ready records from a file. Each row comes back read or with its fault; none is dropped."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from exprgen.errors import DataError, ExprgenError
from exprgen.expressions.expr import Expr
from exprgen.expressions.own_operator import Operator
from exprgen.expressions.parsing import parse
from exprgen.files.delimited import Sought
from exprgen.files.rows import TableRow, find_column, folded, open_text
from exprgen.files.tables import DELIMITED, JSON_LINES, UNNAMED_INDEX, WORKBOOKS, is_hub_id, parse_json, read_table
from exprgen.tasks.task import Task

FORMULA_COLUMNS = ("formula", "expression", "expr", "equation", "eq")

_HEADINGS = {name + ending for name in FORMULA_COLUMNS for ending in ("", "s")}
# An end marker with text on both sides stays, and is a fault: without it, two formulas would run into one.
_MARKERS = re.compile(r'<\|startofex\|>|<\|(?:endoftext|endofex)\|>(?=\s*(?:$|"|<\|end))', re.MULTILINE)
_TEXT_FIELD = re.compile(r"(vars|oper|nums|cons|expr):", re.IGNORECASE)
_OPERATOR = re.compile(r"[-+*/^(−×·]")
_PROSE = re.compile(r".*:.*|\w{3,}(?:[-/]\w+)+", re.DOTALL)  # "oper: +", Nguyen-1, Europe/Berlin


class Entry(NamedTuple):
    place: str
    expr: Expr | None
    task: Task | None = None  # only a record has one
    fault: str | None = None


def read_formulas(
    source: str,
    column: str | None = None,
    notation: str = "infix",
    vars: Collection[str] = (),
    own: tuple[Operator, ...] = (),
) -> Iterator[Entry]:
    if column or is_hub_id(source) or Path(source).suffix.lower() in (*DELIMITED, *JSON_LINES, *WORKBOOKS, ".parquet"):
        rows = _formula_cells(source, column, notation, vars, own)
    else:
        rows = _lines(source, vars)
    for place, value, fault, _ in rows:
        if fault:
            yield Entry(place, None, None, fault)
            continue
        try:
            yield Entry(place, *_read(value, notation, vars, own))
        except ExprgenError as error:
            yield Entry(place, None, None, str(error))


def _lines(source: str, vars: Collection[str]) -> Iterator[TableRow]:
    """A line each, except that the lines of a text record stay together."""
    record: list[str] = []
    first, is_top = 0, True
    with open_text(source) as file:
        for number, line in enumerate(file, 1):
            line = _without_markers(line)
            field = match[1].lower() if (match := _TEXT_FIELD.match(line)) else None
            if record and line and field in (None, "vars"):
                yield TableRow(f"line {first}", "\n".join(record))
                record = []
            if field:
                first = first if record else number
                record.append(line)
            elif line.lower() in _HEADINGS and line not in vars:
                if not is_top or line.lower() in ("eq", "eqs"):  # short enough to be a variable
                    yield TableRow(f"line {number}", None, _heading_fault(line))
            elif line:
                yield TableRow(f"line {number}", line)
            is_top = is_top and not line
    if record:
        yield TableRow(f"line {first}", "\n".join(record))


def _without_markers(text: str) -> str:
    return (_MARKERS.sub("", text.strip().removeprefix("<|endoftext|>")) if "<|" in text else text).strip()


def _heading_fault(text: str) -> str:
    return f"{text!r} could be a heading or a variable; remove the line, or write ({text})"


def _formula_cells(
    source: str, column: str | None, notation: str, vars: Collection[str], own: tuple[Operator, ...]
) -> Iterator[TableRow]:
    """Of each row of a table, the formula or record that it holds."""
    is_formula = partial(_looks_like_formula, notation=notation, own=own)
    sought = Sought(
        [column] if column else FORMULA_COLUMNS,
        is_formula,
        in_one_column=True,
        is_never_in_title=lambda text: not _PROSE.fullmatch(text) and is_formula(text),
    )
    first_column = None
    for row in read_table(source, sought):
        place, cells, fault, delimiter = row
        if fault or not isinstance(cells, dict) or (column is None and _is_record(cells)):
            yield row
            continue
        try:
            chosen = _formula_column(tuple(cells), column)
        except DataError as error:
            yield TableRow(place, None, str(error))
            continue
        value, first_column = cells[chosen], first_column or chosen
        if chosen != first_column and not _same_column(chosen, first_column):
            fault = f"the key is {chosen!r}, but {first_column!r} in the first row"
        elif delimiter and value not in vars and (value == chosen or not _OPERATOR.search(value)):
            fault = _second_header_fault(f"{source}, {place}", cells, chosen)
        yield TableRow(place, value, fault)


def _looks_like_formula(text: str, notation: str, own: tuple[Operator, ...]) -> bool:
    """A lone word or a date parses too, but tells nothing."""
    try:
        expr = parse(text, notation, ops=own)
    except ExprgenError:
        return False
    return expr.size > 1 and bool(expr.variables)


def _is_record(cells: dict[str, Any]) -> bool:
    return isinstance(cells.get("vars"), list) and ("expr" in cells or "ops" in cells)


@lru_cache(maxsize=64)
def _formula_column(columns: tuple[str, ...], column: str | None) -> str:
    found = [match for name in ([column] if column else FORMULA_COLUMNS) if (match := find_column(columns, name))]
    if not found and column is None:
        found = [name for name in columns if not UNNAMED_INDEX.fullmatch(name)]
    if len(found) == 1:
        return found[0]
    raise DataError(f"{f'no column {column!r}' if column else 'give --column'}: the columns are {', '.join(columns)}")


def _same_column(one: str, other: str) -> bool:
    return folded(one) == folded(other) or {folded(one), folded(other)} <= set(FORMULA_COLUMNS)


def _second_header_fault(where: str, cells: dict[str, str], chosen: str) -> str | None:
    """A column's name parses as a variable, so a header further down would pass for a formula."""
    headings = _HEADINGS | {folded(chosen)}
    if all(folded(name) == folded(cell) for name, cell in cells.items() if not UNNAMED_INDEX.fullmatch(name)):
        return "the line repeats the header; remove it"
    if folded(cells[chosen]) in headings:
        return _heading_fault(cells[chosen])
    if cells[chosen] and any(folded(cell) in headings for cell in cells.values()):
        # Skipping this row would not do: those below it have their formulas in the other column.
        raise DataError(
            f"{where} looks like a second header; keep one header in a file, or write the formula as ({cells[chosen]})"
        )
    return None


def _read(value: Any, notation: str, vars: Collection[str], own: tuple[Operator, ...]) -> tuple[Expr, Task | None]:
    if isinstance(value, str):
        value = _without_markers(value)
        if value.startswith("{"):
            value = parse_json(value)
        elif _TEXT_FIELD.match(value):
            value = _text_record(value)
    if not isinstance(value, dict):
        return parse("" if value is None else value, notation, vars=vars, ops=own), None
    if missing := [name for name in ("vars", "ops", "expr") if name not in value]:
        raise DataError(f"the record has no {missing[0]}")
    if not all(
        isinstance(names, list) and all(isinstance(name, str) for name in names)
        for names in (value["vars"], value["ops"])
    ):
        raise DataError("the record's vars and ops must be lists of names")
    numbers = value.get("nums") or []
    if not isinstance(numbers, list) or not all(isinstance(number, str | int | float) for number in numbers):
        raise DataError("the record's nums must be a list of numbers")
    task = _task(tuple(value["vars"]), tuple(value["ops"]), bool(value.get("cons", True)), tuple(numbers), own)
    return task.parse(value["expr"], notation), task


@lru_cache(maxsize=2**17)  # records repeat their tasks
def _task(
    vars: tuple[str, ...], ops: tuple[str, ...], constant: bool, numbers: tuple, own: tuple[Operator, ...]
) -> Task:
    by_name = {str(operator): operator for operator in own}
    return Task(vars, [by_name.get(name, name) for name in ops], constant, numbers=numbers)


def _text_record(text: str) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for line in filter(str.strip, text.splitlines()):
        name, _, value = (part.strip() for part in line.partition(":"))
        name = name.lower().replace("oper", "ops")
        if name in record or name not in ("vars", "ops", "nums", "cons", "expr"):
            raise DataError(f"unexpected line in the record: {line[:40]!r}")
        record[name] = value.replace(",", " ").split() if name in ("vars", "ops", "nums") else value
    return record | {"cons": record.get("cons", "C").lower() not in ("none", "")}
