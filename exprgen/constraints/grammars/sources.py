"""`exprgen.cfg` and `exprgen.gbnf`: a user's grammar, as text or a file, to a constraint that later calls share."""

import os
import sys
import threading
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.grammars.gbnf import read_gbnf
from exprgen.constraints.grammars.lark_parser import check_length, load, read_grammar_file
from exprgen.constraints.grammars.lowering import lowered
from exprgen.constraints.grammars.parsers import ParserName, lark_constraint
from exprgen.engine.rules.rule import Rules
from exprgen.errors import GrammarError, SettingError

GrammarSource = str | PathLike[str]

MAX_CACHED_GRAMMARS = 16


def cfg(
    source: GrammarSource, start: str = "start", parser: ParserName | None = None, *, read_files: bool = True
) -> Constraint:
    """A Lark grammar, as its text or a Path.

    `parser="earley"` allows every sentence that the grammar derives, and `parser="lalr"` those that Lark's LALR parser
    accepts. By default LALR is used where it can be built, and the grammar is refused if it would lose a sentence.
    Without `read_files`, `%import` reaches only Lark's own library.
    """
    if parser not in (None, "lalr", "earley"):
        raise SettingError(f'parser must be "lalr", "earley" or None, not {parser!r}')
    text, path = _read(source, start, "Lark")
    with _cache_lock:
        entry = _cache_entry(text, start, path, parser, read_files)
    return entry.constraint()


def gbnf(source: GrammarSource, start: str = "root") -> Constraint:
    """A grammar in llama.cpp's notation, as its text or a Path. Every sentence that it derives is allowed."""
    return _gbnf(_read(source, start, "GBNF")[0], start)


@lru_cache(maxsize=MAX_CACHED_GRAMMARS)
def _gbnf(text: str, start: str) -> Constraint:
    check_length(text)
    return Constraint(Rules(partial(lowered, read_gbnf(text, start), start)))


class _CacheEntry:
    """Compiles on first use, and again whenever an imported file has changed."""

    def __init__(self, text: str, start: str, path: str | None, parser: ParserName | None, read_files: bool) -> None:
        self._text, self._start, self._path, self._parser, self._read_files = text, start, path, parser, read_files
        self._lock = threading.Lock()
        self._constraint: Constraint | None = None
        self._imports: dict[str, str] = {}
        self._origin: str | None = None

    def constraint(self) -> Constraint:
        with self._lock:
            if self._constraint is None or (self._imports and self._imports_changed()):
                loaded = load(self._text, self._path, self._read_files)
                self._constraint, self._imports = lark_constraint(loaded, self._start, self._parser), loaded.imports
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


def _read(source: GrammarSource, start: str, notation: str) -> tuple[str, str | None]:
    """The text, and the path if there is one."""
    if not isinstance(start, str):
        raise GrammarError(f"start is the name of a rule, not {start!r}")
    if isinstance(source, str):
        if source.endswith((".lark", ".gbnf")) and len(source.split()) == 1:
            raise GrammarError(f"a str is read as the grammar itself; for the file, pass Path({source!r})")
        return source.removeprefix("\ufeff"), None
    if not isinstance(source, PathLike):
        raise GrammarError(f"a grammar is {notation} text or a Path, not {type(source).__name__}")
    return read_grammar_file(Path(source)), str(Path(source).resolve())
