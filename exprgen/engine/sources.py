"""A user's grammar, as text or a file, to a compiled automaton that later calls share."""

from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path

from exprgen.engine.automaton import Automaton
from exprgen.engine.grammar import Grammar, read_grammar
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError, first_line

GrammarSource = str | PathLike[str]

MAX_CACHED_GRAMMARS = 16


def load_grammar(source: GrammarSource, start: str = "start") -> Grammar:
    text, path = _read(source)
    return read_grammar(text, start, path)


def compile_grammar(source: GrammarSource, vocabulary: Vocabulary, start: str = "start") -> Automaton:
    text, path = _read(source)
    # An imported file may have changed although this one has not.
    compiler = _compile.__wrapped__ if "%import ." in text else _compile
    return compiler(text, start, path, vocabulary)


def compile_grammars(
    sources: GrammarSource | Sequence[GrammarSource], vocabulary: Vocabulary, start: str
) -> list[Automaton]:
    if not isinstance(sources, list | tuple):
        return [compile_grammar(sources, vocabulary, start)]  # type: ignore[arg-type]
    if not sources:
        raise GrammarError("the list of grammars is empty")
    compiled = {source: compile_grammar(source, vocabulary, start) for source in dict.fromkeys(sources)}
    return [compiled[source] for source in sources]


@lru_cache(maxsize=MAX_CACHED_GRAMMARS)
def _compile(text: str, start: str, path: str | None, vocabulary: Vocabulary) -> Automaton:
    return Automaton(read_grammar(text, start, path), vocabulary)


def _read(source: GrammarSource) -> tuple[str, str | None]:
    if isinstance(source, str):
        if source.endswith(".lark") and len(source.split()) == 1:
            raise GrammarError(f"a str is read as the grammar itself; for the file, pass Path({source!r})")
        return source.removeprefix("\ufeff"), None
    if not isinstance(source, PathLike):
        raise GrammarError(f"a grammar is Lark text or a Path, not {type(source).__name__}")
    try:
        return Path(source).read_text(encoding="utf-8-sig"), str(Path(source).resolve())
    except (OSError, UnicodeError) as error:
        raise GrammarError(f"cannot read the grammar {source} as UTF-8 text: {first_line(error)}") from None
