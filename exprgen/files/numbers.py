"""Numeric columns from a table."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from exprgen.errors import DataError
from exprgen.files.tables import find_column, read_table

_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def read_numbers(source: str, wanted: Sequence[str], others_too: bool = False) -> dict[str, np.ndarray]:
    """The `wanted` columns under the names asked for, then with `others_too` every other named column."""
    places: list[str] = []
    cells_of: dict[str, list[Any]] = {}
    columns: dict[str, str] = {}
    for place, cells, fault in read_table(source, wanted):
        if fault or not isinstance(cells, dict):
            raise DataError(f"{source}, {place}: {fault or 'not a row of named values'}")
        if not columns:
            columns = _columns(source, list(cells), wanted, others_too)
            cells_of = {name: [] for name in columns}
        places.append(place)
        for name, column in columns.items():
            cells_of[name].append(cells.get(column))
    if not places:
        raise DataError(f"{source} has no rows")
    return {name: _to_numbers(source, name, cells, places) for name, cells in cells_of.items()}


def _columns(source: str, present: list[str], wanted: Sequence[str], others_too: bool) -> dict[str, str]:
    columns = {}
    for name in wanted:
        if (column := find_column(present, name)) is None:
            raise DataError(f"{source} has no column named {name}; it has {', '.join(present)}")
        columns[name] = column
    return columns | {column: column for column in present if others_too and column not in columns.values()}


def _to_numbers(source: str, name: str, cells: list[Any], places: list[str]) -> np.ndarray:
    texts = ["" if cell is None else str(cell) for cell in cells]
    with_comma = [text for text in texts if "," in text]
    decimal_comma = not any("." in text for text in texts) and not all(map(_COULD_BE_THOUSANDS.fullmatch, with_comma))
    numbers = []
    for text, place in zip(texts, places, strict=True):
        try:
            number = float((text.replace(",", ".") if decimal_comma else text).replace("−", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            cause = f"{text[:40]!r} is not a finite number" if text else "the cell is empty"
            if re.fullmatch(r"[-+−]?[\d.]+,[\d.,]+", text):
                cause = f"{text!r} could have a decimal comma or a thousands separator; write it with a point alone"
            raise DataError(f"{source}, {place}, column {name!r}: {cause}")
        numbers.append(number)
    return np.array(numbers)
