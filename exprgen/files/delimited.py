"""Rows from CSV and its kin. The csv module splits them; this finds the header and sees that no row goes missing."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from exprgen.errors import DataError
from exprgen.files.rows import TableRow, folded, open_text, require_distinct

MAX_TITLE_LINES = 50

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 2**31 - 1  # the csv module writes cells of any length, but by default reads only short ones
_LINE_BREAK = re.compile(r"\r\n?|\n")


class Sought(NamedTuple):
    """What the caller wants of a table, by which a header is told from a title, and a row from a remark."""

    names: Sequence[str]
    is_value: Callable[[str], bool]
    in_one_column: bool = False
    is_never_in_title: Callable[[str], bool] | None = None  # a title may well hold a number, but hardly a formula


class _Reading(NamedTuple):
    """A line near the top, split at one delimiter."""

    line: int
    delimiter: str
    cells: list[str]  # up to the last filled one
    names: set[str]  # the sought columns that it names


def delimited_rows(source: str, sought: Sought) -> Iterator[TableRow]:
    csv.field_size_limit(_LONGEST_CELL)
    with open_text(source) as file:
        top = list(islice(file, MAX_TITLE_LINES))
        found = _find_header(source, top, sought)
        line, delimiter = found.line, found.delimiter
        reader = csv.reader(chain(top[line - 1 :], file), delimiter=delimiter, skipinitialspace=True, strict=True)
        sought_at = [at for at, cell in enumerate(found.cells) if folded(cell) in found.names]
        header: list[str] = []
        try:
            for cells in reader:
                next_line = found.line + reader.line_num
                if next_line > line + 1 and _swallows_rows(cells, delimiter, len(header), sought_at, sought):
                    raise csv.Error(f"a quoted cell runs to line {next_line - 1}, over what look like whole rows")
                cells = [cell.strip() for cell in cells]
                if not header:
                    header = _column_names(source, cells)
                    has_unnamed = "" in header
                elif any(cells):
                    if len(header) == 1:
                        cells = [delimiter.join(cells)]  # pow(a,b) needs no quotes here
                    cells += [""] * (len(header) - len(cells))
                    row, fault = dict(zip(header, cells, strict=False)), None
                    if has_unnamed or len(cells) > len(header):
                        row.pop("", None)
                        fault = _homeless_cell(cells, header, found.line)
                    yield TableRow(f"line {line}", row, fault, delimiter)
                line = next_line
        except csv.Error as error:
            raise DataError(f'{source}, line {line}: {error}; is a quote (") stray or left open?') from None


def _column_names(source: str, cells: list[str]) -> list[str]:
    """Nameless columns at the start are an index, and get the names that pandas gives them."""
    first_named = next(at for at, cell in enumerate(cells) if cell)
    require_distinct(filter(None, cells), source)
    index_names = [f"Unnamed: {at}" for at in range(first_named)]
    return [f"{name}.0" if name in cells else name for name in index_names] + cells[first_named:]


def _homeless_cell(cells: list[str], header: list[str], header_line: int) -> str | None:
    if any(cells[len(header) :]):
        return f"{len(cells)} cells under {len(header)} columns (the header is line {header_line})"
    for at, name in enumerate(header):
        if cells[at] and not name:
            return f"{cells[at][:40]!r} stands in column {at + 1}, which has no name; name it on line {header_line}"
    return None


def _swallows_rows(cells: list[str], delimiter: str, width: int, sought_at: list[int], sought: Sought) -> bool:
    """Two stray quotes make valid CSV. They show in that the lines between them have values where this row has."""
    if any("\nexpr:" in cell for cell in cells):  # a text record has lines of its own
        return False
    is_value = sought.is_value
    lines: list[list[str]] = [[]]
    for cell in cells:
        start, *rest = _LINE_BREAK.split(cell)
        lines[-1] += start.split(delimiter) if rest else [start]
        lines += [part.split(delimiter) for part in rest]

    def could_be_a_row(line: list[str]) -> bool:
        """It has a value in a sought column, and in two of the places where this row has one, or in the only one."""
        own = {at for at, cell in enumerate(line) if is_value(cell.strip())}
        agrees = len(own.intersection(values_at)) >= min(2, len(values_at))
        return len(line) <= max(width, len(cells)) and agrees and not own.isdisjoint(sought_at)

    values_at = [at for at, cell in enumerate(cells) if is_value(cell.strip())]
    if sought.in_one_column:  # a unit such as m/s parses too, and says nothing about the next row
        values_at = [at for at in values_at if at in sought_at]
    first, last = lines[0], lines[-1]
    within_cells = [part.split(delimiter) for cell in cells for part in _LINE_BREAK.split(cell)[1:-1]]
    if len(last) > max(width, len(cells)) and len(values_at) < 2:
        return False
    starts_a_row = all(at < len(first) and is_value(first[at].strip()) for at in values_at)
    return any(map(could_be_a_row, within_cells)) or (starts_a_row and len(last) >= len(cells) and could_be_a_row(last))


def _find_header(source: str, top: list[str], sought: Sought) -> _Reading:
    """The first line that names a sought column, unless it is a title with the real header next."""
    names = set(map(folded, sought.names))
    readings = [_best_reading(top, line, names) for line in range(1, len(top) + 1)]
    filled = [reading for reading in readings if any(cell.strip(_DELIMITERS) for cell in reading.cells)]
    if not filled:
        raise DataError(f"{source} is empty")
    for reading, following in zip(filled, [*filled[1:], None], strict=True):
        if reading.names and not (following and _is_title(top, reading, following)):
            if sought.is_never_in_title:
                _refuse_rows_above(source, filled, reading, sought.is_never_in_title)
            return reading
    widest = max(filled, key=lambda reading: len(reading.cells))
    shown = ", ".join(cell[:30] for cell in widest.cells[:12])
    raise DataError(f"{source} has no column named {' or '.join(sought.names)}; line {widest.line} has {shown!r}")


def _is_title(top: list[str], reading: _Reading, following: _Reading) -> bool:
    if not following.names or len(following.cells) <= len(reading.cells):
        return False
    is_one_cell = sum(map(bool, _split(top, reading.line, following.delimiter))) == 1
    stands_apart = following.line > reading.line + 1 and reading.names <= following.names
    return is_one_cell or stands_apart


def _refuse_rows_above(source: str, filled: list[_Reading], header: _Reading, is_value: Callable[[str], bool]) -> None:
    """A row that happens to hold the word "equation" must not turn the rows above it into a title."""
    by_line = {reading.line: reading for reading in filled}
    above = [by_line[line] for line in takewhile(by_line.__contains__, range(header.line - 1, 0, -1))]
    above = [reading for reading in above if len(reading.cells) > 1 or len(header.cells) == 1]
    for reading in [*reversed(above), header] if above else []:
        if value := next(filter(is_value, reading.cells), None):
            raise DataError(
                f"{source}, line {reading.line}: {value[:40]!r} looks like data, but the first line to name the column "
                f"is {header.line}; name it in the header, or put an empty row under the title"
            )


def _best_reading(top: list[str], line: int, names: set[str]) -> _Reading:
    splits = {delimiter: _split(top, line, delimiter) for delimiter in _DELIMITERS}
    readings = [
        _Reading(line, delimiter, cells, names & set(map(folded, cells))) for delimiter, cells in splits.items()
    ]
    return max(readings, key=lambda reading: (bool(reading.names), len(reading.cells)))


def _split(top: list[str], line: int, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader(top[line - 1 :], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # a title may have any quotes, and this may be the wrong delimiter
        cells = next(csv.reader([top[line - 1]], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
