"""What every reader shares: a row with the place that it came from, column names, and opening text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from exprgen.errors import DataError


class TableRow(NamedTuple):
    place: str
    cells: Any  # a dict by column, or what a JSON line holds
    fault: str | None = None
    delimiter: str | None = None  # only delimited text has one


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def find_column(columns: Sequence[str], name: str) -> str | None:
    """By exact name, or else whatever the letter case."""
    if name in columns:
        return name
    matches = [column for column in columns if folded(column) == folded(name)]
    if len(matches) > 1:
        raise DataError(f"column {name!r} could be any of {', '.join(matches)}")
    return matches[0] if matches else None


def require_distinct(names: Iterable[str], owner: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{owner} has two columns named {name!r}")


@contextmanager
def open_text(source: str | Path) -> Iterator[TextIO]:
    try:
        with open(source, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise DataError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DataError(f"cannot read {source}: {error.strerror}") from None
