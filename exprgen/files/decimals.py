"""Numbers as people write them, and which decimal mark a file uses."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from exprgen.errors import DataError

_PLAIN = r"[-+−]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+−]?\d+)?"
_GROUPED = r"[-+−]?\d{1,3}(?:[.,_'’\s]\d{3})+(?:[.,]\d+)?"
_IS_PLAIN = re.compile(_PLAIN).fullmatch
_IS_NUMBER = re.compile(f"{_PLAIN}|{_GROUPED}").fullmatch
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_COULD_BE_A_DATE = re.compile(r"0\d\.\d\d").fullmatch
_MARK_NAMES = {".": "point", ",": "comma"}


class _Cell(NamedTuple):
    column: str
    row: int
    text: str


def looks_like_number(text: str) -> bool:
    """Under any convention, whether or not we read it."""
    return bool(_IS_NUMBER(text))


def to_number(text: str) -> float:
    """Either mark is decimal here. NaN stands for text that is no number."""
    return float(text.replace(",", ".").replace("−", "-")) if _IS_PLAIN(text) else math.nan


def proven_mark(texts: Sequence[str]) -> str | None:
    """A mark that is surely decimal in one of these cells."""
    return next(iter(_first_cells({"": texts}, _is_surely_decimal)), None)


def require_one_convention(
    columns: Mapping[str, Sequence[str]],
    unused: Mapping[str, Sequence[str]],
    places: Sequence[str],
    delimiter: str | None,
) -> None:
    """Refuses the cells unless all their points or commas are surely decimal marks. Unused columns may show which."""

    def refusal(cell: _Cell, cause: str) -> DataError:
        return DataError(f"{places[cell.row]}, column {cell.column!r}: {cell.text[:40]!r} {cause}")

    def ambiguous(cell: _Cell, mark: str, context: str = "") -> DataError:
        return refusal(
            cell,
            f"could have a decimal {_MARK_NAMES[mark]} or a thousands separator{context}; write "
            f"{cell.text.replace(mark, '')} or {cell.text}0, and use one decimal mark in the whole file",
        )

    def beside(cell: _Cell, mark: str) -> str:
        return f", and {cell.text[:40]!r} on {places[cell.row]} has a decimal {_MARK_NAMES[mark]}"

    first = _first_cells(columns, _IS_PLAIN)
    if "," not in first and not _first_cells(unused, _IS_PLAIN).get(",") and not _points_may_group(columns, delimiter):
        return
    proofs = _first_cells(columns, _is_surely_decimal)
    if len(proofs) == 2:
        earlier, later = sorted(proofs, key=lambda mark: proofs[mark].row)
        cause = f"has a decimal {_MARK_NAMES[later]}{beside(proofs[earlier], earlier)}; use one mark in the whole file"
        raise refusal(proofs[later], cause)
    if first and not proofs:
        proofs = _first_cells(unused, _is_surely_decimal)
        proofs.pop(".", None)  # dates and versions have points too
    for mark, cell in first.items():
        other = "," if mark == "." else "."
        if other in proofs:
            raise ambiguous(cell, mark, beside(proofs[other], other))
        if mark not in proofs and (mark == "," or _points_may_group(columns, delimiter)):
            raise ambiguous(cell, mark)
    for column, texts in columns.items():
        # 950 above 1,200 is in doubt whatever the other columns show.
        cell_with = _first_cells({column: texts}, _IS_PLAIN)
        if "," in cell_with and not _first_cells({column: texts}, _is_surely_decimal) and _has_both(",", texts):
            raise ambiguous(cell_with[","], ",")


def _first_cells(columns: Mapping[str, Sequence[str]], passes: Callable[[str], object]) -> dict[str, _Cell]:
    """For each mark, the first cell that has it and passes the test."""
    cells = {}
    for column, texts in columns.items():
        whole = "".join(texts)  # far quicker to search than each cell
        for mark in _MARK_NAMES:
            if mark not in cells and mark in whole:
                rows = (row for row, text in enumerate(texts) if mark in text and passes(text))
                if (row := next(rows, None)) is not None:
                    cells[mark] = _Cell(column, row, texts[row])
    return cells


def _is_surely_decimal(text: str) -> bool:
    return not _COULD_BE_THOUSANDS(text) and not _COULD_BE_A_DATE(text) and bool(_IS_PLAIN(text))


def _points_may_group(columns: Mapping[str, Sequence[str]], delimiter: str | None) -> bool:
    """Semicolons come from places that write 1200 as 1.200. Tabs come from anywhere, but 950 above 1.200 is a sign."""
    if delimiter in ("\t", "|"):
        return any(_has_both(".", texts) for texts in columns.values())
    return delimiter == ";"


def _has_both(mark: str, texts: Sequence[str]) -> bool:
    """Some numbers with the mark, and some without."""
    return len({mark in text for text in texts}) == 2
