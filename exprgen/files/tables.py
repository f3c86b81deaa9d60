"""Rows from delimited text, JSON Lines, Parquet or a Hub data set, each with the place that it came from."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exprgen.errors import DataError, one_line
from exprgen.files.delimited import Sought, delimited_rows
from exprgen.files.rows import TableRow, open_text, require_distinct

DELIMITED = (".csv", ".tsv", ".tab")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xls", ".xlsx", ".ods")
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: [\d.]+")  # as pandas calls it in Parquet and in CSV


def read_table(source: str, sought: Sought) -> Iterator[TableRow]:
    """Empty rows are left out. Every other row comes back, with its fault if it has one."""
    suffix = Path(source).suffix.lower()
    if is_hub_id(source):
        return _hub_rows(source)
    if suffix == ".parquet":
        return _parquet_rows(source)
    if suffix in WORKBOOKS:
        raise DataError(f"{source} is a workbook; save the sheet as CSV")
    return _json_rows(source) if suffix in JSON_LINES else delimited_rows(source, sought)


def is_hub_id(source: str) -> bool:
    is_file_name = (
        Path(source).suffix.lower() in (*DELIMITED, *JSON_LINES, ".parquet", ".txt") or Path(source).is_file()
    )
    return not is_file_name and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def stored_index(source: str) -> list[str]:
    """The columns that pandas has marked as a Parquet file's index."""
    if Path(source).suffix.lower() != ".parquet":
        return []
    import pyarrow.parquet

    levels = _index_levels(pyarrow.parquet.read_schema(source).pandas_metadata)
    return [level if isinstance(level, str) else str(level["name"]) for level in levels]


def parse_json(text: str) -> Any:
    try:
        return _JSON.decode(text)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"not one JSON value on one line ({getattr(error, 'msg', 'too deep or too long')})") from None


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"the key {key!r} is given twice")
    return values


_JSON = json.JSONDecoder(object_pairs_hook=_object_without_repeats)


def _json_rows(source: str) -> Iterator[TableRow]:
    with open_text(source) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    yield TableRow(f"line {number}", parse_json(line))
                except DataError as error:
                    yield TableRow(f"line {number}", None, str(error))


def _parquet_rows(source: str) -> Iterator[TableRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(source)
        schema = file.schema_arrow
        require_distinct(schema.names, source)
        rows: Iterator[dict[str, Any]] = (row for batch in file.iter_batches() for row in batch.to_pylist())
        for level in _index_levels(schema.pandas_metadata):
            if isinstance(level, dict) and level["name"] not in schema.names:
                # Of an evenly spaced index, pandas stores only the ends and the step.
                steps = range(level["start"], level["stop"], level["step"])
                if len(steps) == file.metadata.num_rows:
                    rows = _with_column(rows, str(level["name"]), steps)
        yield from _numbered(rows)
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot read {source}: {one_line(error)}") from None


def _index_levels(pandas_metadata: dict[str, Any] | None) -> list[str | dict[str, Any]]:
    """Each is a column's name, or describes a named range."""
    levels = (pandas_metadata or {}).get("index_columns", [])
    return [level for level in levels if isinstance(level, str) or level["name"] is not None]


def _with_column(rows: Iterator[dict[str, Any]], name: str, values: range) -> Iterator[dict[str, Any]]:
    for row, value in zip(rows, values, strict=True):
        yield row | {name: value} if _is_filled(row) else row


def _hub_rows(name: str) -> Iterator[TableRow]:
    try:
        import datasets

        rows = datasets.load_dataset(name, split="train")
    except ImportError:
        raise DataError(f"no file {name}; for a Hub data set, install the datasets extra") from None
    except Exception as error:  # the library raises many kinds
        raise DataError(f"{name} is neither a file nor a Hub data set within reach: {one_line(error)}") from None
    return _numbered(iter(rows))


def _numbered(rows: Iterator[dict[str, Any]]) -> Iterator[TableRow]:
    return (TableRow(f"row {number}", row) for number, row in enumerate(rows, 1) if _is_filled(row))


def _is_filled(row: dict[str, Any]) -> bool:
    return any(cell not in (None, "") for cell in row.values())
