"""`exprgen.cfg`: a user's grammar, as text or a file, to a constraint that later calls share."""

import os
import sys
import threading
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Literal

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.constraints.grammars.lark_parser import read_grammar_file
from exprgen.errors import GrammarError

GrammarSource = str | PathLike[str]

MAX_CACHED_GRAMMARS = 16


def cfg(source: GrammarSource, start: str = "start", parser: Literal["lalr", "earley"] | None = None) -> Constraint:
    """A Lark grammar, as its text or a Path."""
    text, path = _read(source)
    with _cache_lock:
        entry = _cache_entry(text, start, path, parser)
    return entry.constraint()


class _CacheEntry:
    """Compiles on first use, and again whenever an imported file has changed."""

    def __init__(self, text: str, start: str, path: str | None, parser: str | None) -> None:
        self._text, self._start, self._path, self._parser = text, start, path, parser
        self._lock = threading.Lock()
        self._constraint: Constraint | None = None
        self._imports: dict[str, str] = {}
        self._origin: str | None = None

    def constraint(self) -> Constraint:
        with self._lock:
            if self._constraint is None or (self._imports and self._imports_changed()):
                grammar = read_grammar(self._text, self._start, self._path)
                self._constraint, self._imports = Constraint(grammar), grammar.imports
                self._origin = self._import_origin() if self._imports else None
            return self._constraint

    def _imports_changed(self) -> bool:
        try:
            return self._origin != self._import_origin() or any(
                read_grammar_file(path) != text for path, text in self._imports.items()
            )
        except GrammarError:
            return True  # the file is gone, and perhaps no longer imported

    def _import_origin(self) -> str:
        """For a grammar given as text, Lark looks beside the main script, or else in the working directory."""
        return self._path or os.path.abspath(getattr(sys.modules["__main__"], "__file__", os.curdir))


_cache_entry = lru_cache(maxsize=MAX_CACHED_GRAMMARS)(_CacheEntry)
_cache_lock = threading.Lock()  # without it, two threads can each make an entry for one grammar


def _read(source: GrammarSource) -> tuple[str, str | None]:
    if isinstance(source, str):
        if source.endswith(".lark") and len(source.split()) == 1:
            raise GrammarError(f"a str is read as the grammar itself; for the file, pass Path({source!r})")
        return source.removeprefix("\ufeff"), None
    if not isinstance(source, PathLike):
        raise GrammarError(f"a grammar is Lark text or a Path, not {type(source).__name__}")
    return read_grammar_file(Path(source)), str(Path(source).resolve())
