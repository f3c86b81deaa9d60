"""Numeric columns from a table."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from exprgen.errors import DataError
from exprgen.files.decimals import looks_like_number, require_one_convention, to_number
from exprgen.files.delimited import Sought
from exprgen.files.rows import find_column, folded
from exprgen.files.tables import JSON_LINES, UNNAMED_INDEX, read_table, stored_index

_RESET_INDEX = ("index", "level_0")  # what pandas calls an index that it has made a column
_UNUSED_ROWS_KEPT = 1000  # enough to show the decimal mark, without holding columns that nobody asked for
_LARGE_BYTES, _FIRST_ROWS = 2**20, 2000


class _Table(NamedTuple):
    places: list[str]
    columns: dict[str, list[Any]]  # the wanted ones first, under the names asked for
    unused: dict[str, list[Any]]
    delimiter: str | None
    header: list[str]
    asked_as: dict[str, str]


type _Numbers = tuple[dict[str, np.ndarray], dict[str, str]]  # and the reason for each column left out


def read_numbers(
    source: str, wanted: Sequence[str], others_too: bool = False, tell: Callable[[str], None] | None = None
) -> dict[str, np.ndarray]:
    """The `wanted` columns under the names asked for, then with `others_too` every other column of data.

    `tell` is given one line that names the columns left out: an index, and any with no number in it.
    """
    numbers, left_out = _read_large(source, wanted, others_too) or _numbers(
        source, _gather(source, wanted, others_too), wanted, others_too
    )
    if left_out and tell:
        tell("left out " + ", ".join(f"column {name!r} ({reason})" for name, reason in left_out.items()))
    return numbers


def _read_large(source: str, wanted: Sequence[str], others_too: bool) -> _Numbers | None:
    path = Path(source)
    if not path.is_file() or path.stat().st_size < _LARGE_BYTES or path.suffix.lower() in JSON_LINES:
        return None
    from exprgen.files.large_tables import delimited_columns, parquet_columns  # Arrow takes a while to load

    top = _gather(source, wanted, others_too, _FIRST_ROWS)
    try:
        first, left_out = _numbers(source, top, wanted, others_too)
    except DataError:  # a later row may yet settle which mark is decimal
        return None
    if any(not any(_texts(top.columns[name])) for name in left_out):  # its numbers may begin further down
        return None
    stored_as = {name: name for name in first} | {name: column for column, name in top.asked_as.items()}
    if top.delimiter:
        line, cells = int(top.places[0].removeprefix("line ")), {stored_as[name]: top.columns[name] for name in first}
        found = delimited_columns(source, top.header, line, top.delimiter, cells)
    else:
        found = parquet_columns(source, list(stored_as.values()))
    if not found or not all(np.array_equal(found[stored_as[name]][: len(own)], own) for name, own in first.items()):
        return None
    return {name: found[stored_as[name]] for name in first}, left_out


def _numbers(source: str, table: _Table, wanted: Sequence[str], others_too: bool) -> _Numbers:
    places, columns, unused, delimiter, *_ = table
    index = stored_index(source) if others_too else []
    left_out = {
        name: reason
        for name, cells in columns.items()
        if name not in wanted and (reason := "an index" if name in index else _reason_to_leave_out(name, cells))
    }
    used = {name: cells for name, cells in columns.items() if name not in left_out}
    texts = {name: cells if delimiter else _texts(cells) for name, cells in used.items() if not _is_numeric(cells)}
    numbers = {name: _from_texts(texts[name]) if name in texts else _from_values(used[name]) for name in used}
    try:
        _require_finite(numbers, used, places, wanted)
        require_one_convention(texts, {name: _texts(cells) for name, cells in unused.items()}, places, delimiter)
    except DataError as error:
        raise DataError(f"{source}, {error}") from None
    return numbers, left_out


def _gather(source: str, wanted: Sequence[str], others_too: bool, most_rows: int | None = None) -> _Table:
    places: list[str] = []
    kept: dict[str, list[Any]] = {}
    unused: dict[str, list[Any]] = {}
    asked_as: dict[str, str] = {}
    for row in islice(read_table(source, Sought(wanted, looks_like_number)), most_rows):
        cells = row.cells
        if row.fault or not isinstance(cells, dict):
            raise DataError(f"{source}, {row.place}: {row.fault or 'not a row of named values'}")
        if not places:
            asked_as = _find_wanted(source, list(cells), wanted)
            kept = {column: [] for column in asked_as}
            unused = {column: [] for column in cells if not others_too and column not in kept}
        if others_too and not cells.keys() <= kept.keys():  # in JSON Lines, any row may bring a new key
            kept |= {column: [None] * len(places) for column in cells if column not in kept}
        for column, values in kept.items():
            values.append(cells.get(column))
        if len(places) < _UNUSED_ROWS_KEPT:
            for column, values in unused.items():
                values.append(cells.get(column))
        places.append(row.place)
    if not places:
        raise DataError(f"{source} has no rows")
    for column, name in asked_as.items():
        if name != column and name in kept:
            raise DataError(f"{source} has the key {column!r} in some rows and {name!r} in others")
    return _Table(
        places,
        {asked_as.get(column, column): kept[column] for column in kept},
        unused,
        row.delimiter,
        list(cells),
        asked_as,
    )


def _find_wanted(source: str, present: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """For each column wanted, the name that it was asked for by."""
    asked_as: dict[str, str] = {}
    for name in wanted:
        if (column := find_column(present, name)) is None:
            raise DataError(f"{source} has no column named {name}; it has {', '.join(present)}")
        if asked_as.setdefault(column, name) != name:
            raise DataError(f"{source} has one column, {column!r}, for both {asked_as[column]!r} and {name!r}")
    return asked_as


def _reason_to_leave_out(name: str, cells: list[Any]) -> str | None:
    if not any(looks_like_number(str(cell).strip()) for cell in cells):
        return "no numbers"
    # An "index" may also be one of refraction, or of prices.
    is_row_number = name in _RESET_INDEX and all(str(cell).isdecimal() for cell in cells)
    return "an index" if is_row_number or UNNAMED_INDEX.fullmatch(name) else None


def _is_numeric(cells: list[Any]) -> bool:
    """Parquet and JSON have numbers of their own. Booleans are not among them."""
    return set(map(type, cells)) <= {int, float}


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _from_values(values: list[float]) -> np.ndarray:
    try:
        return np.array(values, float)
    except OverflowError:  # a whole number of over 308 digits
        return _from_texts(_texts(values))


def _from_texts(texts: list[str]) -> np.ndarray:
    if "_" not in "".join(texts):  # float() would read the label 2021_03 as 202103
        with suppress(ValueError):
            return np.array(list(map(float, texts)))
        with suppress(ValueError):
            return np.array([float(text.replace(",", ".").replace("−", "-")) for text in texts])
    return np.array([to_number(text) for text in texts])


def _require_finite(
    numbers: dict[str, np.ndarray], cells: dict[str, list[Any]], places: list[str], wanted: Sequence[str]
) -> None:
    """Names the first bad cell from the top."""
    bad_rows = {name: int(rows[0]) for name in numbers if (rows := np.flatnonzero(~np.isfinite(numbers[name]))).size}
    if not bad_rows:
        return
    name = min(bad_rows, key=bad_rows.__getitem__)
    [text] = _texts([cells[name][bad_rows[name]]])
    if not text:
        cause = "the cell is empty"
    elif folded(text) in map(folded, numbers):
        cause = f"{text!r} looks like part of a second header; keep one header and one table in a file"
    elif looks_like_number(text) and math.isnan(to_number(text)):
        cause = f"{text[:40]!r} has thousands separators; save the numbers without them"
    else:
        cause = f"{text[:40]!r} is not a finite number"
    advice = "" if name in wanted else " (--columns picks the columns to use)"
    raise DataError(f"{places[bad_rows[name]]}, column {name!r}: {cause}{advice}")
