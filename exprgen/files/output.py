"""Output files: checked before the work, and never left half-written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exprgen.errors import DataError


def check_output(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise DataError(f"cannot write {path}: it is a folder")
    if not path.exists() and not path.parent.is_dir():
        raise DataError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise DataError(f"cannot write {path}: permission denied")
    if path.is_file() and path.stat().st_size and not overwrite:
        raise DataError(f"{path} exists; pass --overwrite or choose another name")
    if path.suffix.lower() in (".csv", ".tsv"):  # a spreadsheet would run "-x + C" as a formula
        raise DataError(f"cannot write {path}: exprgen writes text and JSON Lines, not spreadsheet files")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes the place of `path` once it is whole."""
    if path.exists() and not path.is_file():  # a device or a pipe must stay what it is
        yield path
        return
    path = path.resolve()
    temporary = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
