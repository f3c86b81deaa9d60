"""Has Lark read a grammar and build its parser, and words the reason where it cannot."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lark import Lark, UnexpectedInput
from lark.lexer import TerminalDef
from lark.load_grammar import Grammar as LarkGrammar
from lark.load_grammar import load_grammar

from exprgen.constraints.grammars.lark_expansion import check_expansion
from exprgen.constraints.grammars.lark_lists import LongLists
from exprgen.constraints.grammars.lark_table import TableBuilder
from exprgen.errors import GrammarError, one_line

MAX_GRAMMAR_LENGTH = 1_000_000
MAX_TABLE_GRAMMAR_LENGTH = 200_000

_LARKS_LIBRARY = {"common.lark", "lark.lark", "python.lark", "unicode.lark"}
_UNNAMED = re.compile(r"\b__(?:ANON|IGNORE)_\d+\b")
_LONGEST_LABEL = 80


class Loaded(NamedTuple):
    grammar: LarkGrammar
    imports: dict[str, str]  # the text of each of the user's files that it imported, by path
    length: int


def load(text: str, source_path: str | None, read_files: bool = True) -> Loaded:
    check_length(text)
    imports: dict[str, str] = {}

    def read_import(folder: object, name: str) -> tuple[str, str]:
        if not read_files and (isinstance(folder, str) or name not in _LARKS_LIBRARY):
            raise GrammarError(f"%import may use only Lark's own library here, such as common, and not {name}")
        if not isinstance(folder, str):
            raise FileNotFoundError(name)  # Lark goes on to its own library
        path = str(Path(folder, name))
        imports[path] = read_grammar_file(path)
        check_length(imports[path])
        return path, imports[path]

    def read(text: str) -> LarkGrammar:
        imports.clear()
        with lark_errors(imports=imports):
            return load_grammar(text, source_path or "<string>", [read_import], False)[0]

    lists = LongLists(text)
    try:
        grammar = read(lists.text)
        lists.put_back(grammar)
    except GrammarError:
        grammar = read(text)  # so that the message shows the user's own lines
    return Loaded(grammar, imports, len(text))


def build_parser(loaded: Loaded, start: str) -> Lark:
    """Lark with its terminals and LALR table."""
    if loaded.length > MAX_TABLE_GRAMMAR_LENGTH:
        raise GrammarError(
            f"the grammar has {loaded.length:,} characters; the limit for an LALR table is {MAX_TABLE_GRAMMAR_LENGTH:,}"
        )
    terminals: list[TerminalDef] = []
    with lark_errors(terminals):
        check_expansion(loaded.grammar)
        plugins = {"LALR_Parser": TableBuilder}
        parser = Lark(loaded.grammar, parser="lalr", start=start, edit_terminals=terminals.append, _plugins=plugins)
    _check_scanners(parser)
    return parser


@contextmanager
def lark_errors(terminals: Collection[TerminalDef] = (), imports: Collection[str] = ()) -> Iterator[None]:
    """Besides its own errors, Lark lets through those of `re` and of failed assertions."""
    try:
        yield
    except GrammarError:
        raise
    except RecursionError:
        raise GrammarError("the grammar is nested too deeply") from None
    except Exception as error:
        cause = _with_labels(str(error), terminals)
        if isinstance(error.__context__, re.error):
            cause += f" ({with_remedy(error.__context__)})"
        if imports and isinstance(error.__context__ or error, UnexpectedInput):
            cause = f"{Path([*imports][-1]).name}: {cause}"  # a file is parsed as soon as it is read
        raise GrammarError(f"Lark rejects the grammar: {one_line(cause or error)}") from None


def check_length(text: str) -> None:
    if len(text) > MAX_GRAMMAR_LENGTH:
        raise GrammarError(f"the grammar has {len(text):,} characters; the limit is {MAX_GRAMMAR_LENGTH:,}")


def declared_only(terminal: str) -> GrammarError:
    return GrammarError(f"terminal {terminal} is only declared: it needs an indenter or another post-lexer")


def read_grammar_file(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise GrammarError(f"cannot read the grammar {path} as UTF-8 text: {one_line(error)}") from None


def label(terminal: TerminalDef) -> str:
    """How a message refers to a terminal: by its name if the author gave it one, or else as it was written."""
    if not _UNNAMED.fullmatch(terminal.name):
        return str(terminal.name)
    written = " ".join((terminal.pattern.raw or f"/{terminal.pattern.to_regexp()}/").splitlines())
    return written if len(written) <= _LONGEST_LABEL else written[:_LONGEST_LABEL] + "..."


def _with_labels(message: str, terminals: Collection[TerminalDef]) -> str:
    labels = {terminal.name: label(terminal) for terminal in terminals}
    message = re.sub(r"Terminal\('(\w+)'\)", r"\1", message)
    return _UNNAMED.sub(lambda name: labels.get(name[0], name[0]), message)


def _check_scanners(parser: Lark) -> None:
    """Lark joins the terminals of each state into one regex only while it parses, and that can fail."""
    groups = [
        f"(?P<{terminal.name}>{terminal.pattern.to_regexp() if terminal.pattern.type == 're' else ''})"
        for terminal in parser.terminals
    ]
    try:
        re.compile("|".join(groups))
    except re.error:
        pass
    else:
        return  # then so does every part of it
    try:
        for lexer in set(parser.parser.lexer.lexers.values()):
            lexer.scanner  # noqa: B018 (built on first use)
    except re.error as error:
        if "refer" in error.msg:
            return  # joining renumbers the groups, but a backreference is refused later in plainer words
        before = str(error.pattern)[: error.pos]
        culprit = max(parser.terminals, key=lambda terminal: before.rfind(f"(?P<{terminal.name}>"))
        raise GrammarError(f"Lark's lexer cannot use terminal {label(culprit)}: {with_remedy(error)}") from None


def with_remedy(error: re.error) -> str:
    if "global flags" in error.msg:
        return "flags go after the pattern, as in /select/i, or round a part of it, as in (?i:select)"
    if "redefinition of group" in error.msg:
        return "a group's name is used twice; write the group without one, as in (?:...)"
    return error.msg
