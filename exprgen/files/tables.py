"""Rows from delimited text, JSON Lines, Parquet or a Hub data set, each with the place that it came from."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from exprgen.errors import DataError, first_line

DELIMITED = (".csv", ".tsv", ".tab")
JSON_LINES = (".jsonl", ".ndjson", ".json")
MAX_TITLE_LINES = 50

_DELIMITERS = ",;\t|"


class TableRow(NamedTuple):
    place: str
    cells: Any  # a dict by column, or what a JSON line holds
    fault: str | None = None


def read_table(source: str, wanted: Sequence[str]) -> Iterator[TableRow]:
    """Empty rows are left out. In delimited text, the header is the line that names one of the `wanted` columns."""
    suffix = Path(source).suffix.lower()
    if is_hub_id(source):
        return _hub_rows(source)
    if suffix == ".parquet":
        return _parquet_rows(source)
    if suffix in (".xls", ".xlsx", ".ods"):
        raise DataError(f"{source} is a workbook; save the sheet as CSV")
    return _json_rows(source) if suffix in JSON_LINES else _delimited_rows(source, wanted)


def is_hub_id(source: str) -> bool:
    is_file_name = (
        Path(source).suffix.lower() in (*DELIMITED, *JSON_LINES, ".parquet", ".txt") or Path(source).is_file()
    )
    return not is_file_name and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def find_column(columns: Sequence[str], name: str) -> str | None:
    """By exact name, or else whatever the letter case."""
    if name in columns:
        return name
    matches = [column for column in columns if _folded(column) == _folded(name)]
    if len(matches) > 1:
        raise DataError(f"column {name!r} could be any of {', '.join(matches)}")
    return matches[0] if matches else None


@contextmanager
def open_text(source: str | Path) -> Iterator[TextIO]:
    try:
        with open(source, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise DataError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DataError(f"cannot read {source}: {error.strerror}") from None


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _delimited_rows(source: str, wanted: Sequence[str]) -> Iterator[TableRow]:
    with open_text(source) as file:
        skipped, delimiter = _find_header(source, list(islice(file, MAX_TITLE_LINES)), wanted)
        file.seek(0)
        reader = csv.reader(islice(file, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            header = [cell.strip() for cell in next(reader)]
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise DataError(f"{source} has two columns named {repeated[0]!r}")
            line = skipped + reader.line_num + 1
            for cells in reader:
                if skipped + reader.line_num > line and _holds_rows(delimiter.join(cells), delimiter, len(header)):
                    raise csv.Error("a quoted cell runs over what look like whole rows")
                cells = [delimiter.join(cells)] if len(header) == 1 else cells  # pow(a,b) needs no quotes here
                cells = [cell.strip() for cell in cells]
                if any(cells) and cells != header:
                    fault = f"{len(cells)} cells under {len(header)} columns" if any(cells[len(header) :]) else None
                    cells += [""] * (len(header) - len(cells))
                    yield TableRow(
                        f"line {line}", {name: cell for name, cell in zip(header, cells, strict=False) if name}, fault
                    )
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f'{source}, line {line}: {error}; is a quote (") stray or left open?') from None


def _holds_rows(text: str, delimiter: str, columns: int) -> bool:
    """A text record has lines of its own, and commas in them."""
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) > 1 and "expr:" not in text and all(line.count(delimiter) >= columns - 1 for line in lines)


def _find_header(source: str, lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    """The widest reading wins, since a title may name the column too."""
    names = set(map(_folded, wanted))
    readings = [
        (_up_to_last_filled(line, delimiter), index, delimiter)
        for index, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    headers = [reading for reading in readings if names.intersection(map(_folded, reading[0]))]
    cells, index, delimiter = max(headers or readings, key=lambda reading: len(reading[0]), default=([], 0, ""))
    if not cells:
        raise DataError(f"{source} is empty")
    if not headers:
        shown = ", ".join(cell[:30] for cell in cells[:12])
        raise DataError(f"{source} has no column named {' or '.join(wanted)}; line {index + 1} has {shown!r}")
    return index, delimiter


def _up_to_last_filled(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _json_rows(source: str) -> Iterator[TableRow]:
    with open_text(source) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    yield TableRow(f"line {number}", json.loads(line))
                except (ValueError, RecursionError) as error:
                    yield TableRow(
                        f"line {number}", None, f"not one JSON value on one line ({getattr(error, 'msg', 'too deep')})"
                    )


def _parquet_rows(source: str) -> Iterator[TableRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(source).iter_batches() for row in batch.to_pylist())
        yield from _numbered(rows)
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot read {source}: {first_line(error)}") from None


def _hub_rows(name: str) -> Iterator[TableRow]:
    try:
        import datasets

        rows = datasets.load_dataset(name, split="train")
    except ImportError:
        raise DataError(f"no file {name}; for a Hub data set, install the datasets extra") from None
    except Exception as error:  # the library raises many kinds
        raise DataError(f"{name} is neither a file nor a Hub data set within reach: {first_line(error)}") from None
    return _numbered(iter(rows))


def _numbered(rows: Iterator[dict[str, Any]]) -> Iterator[TableRow]:
    for number, row in enumerate(rows, 1):
        if any(cell not in (None, "") for cell in row.values()):
            yield TableRow(f"row {number}", row)
