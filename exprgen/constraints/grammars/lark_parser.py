"""Has Lark build its parser, and words the reason where it cannot."""

import re
from pathlib import Path

from lark import Lark, UnexpectedInput
from lark.lexer import TerminalDef
from lark.load_grammar import load_grammar

from exprgen.constraints.grammars.lark_expansion import check_expansion
from exprgen.constraints.grammars.lark_table import TableBuilder
from exprgen.errors import GrammarError, one_line

MAX_GRAMMAR_LENGTH = 200_000

_UNNAMED = re.compile(r"\b__(?:ANON|IGNORE)_\d+\b")
_LONGEST_LABEL = 80


def build_parser(text: str, start: str, source_path: str | None) -> tuple[Lark, dict[str, str]]:
    """Lark with its terminals and table, and the text of each of the user's files that it imported, by path."""
    if len(text) > MAX_GRAMMAR_LENGTH:
        raise GrammarError(f"the grammar has {len(text):,} characters; the limit is {MAX_GRAMMAR_LENGTH:,}")
    imports: dict[str, str] = {}
    terminals: list[TerminalDef] = []

    def read_import(folder: object, name: str) -> tuple[str, str]:
        if not isinstance(folder, str):
            raise FileNotFoundError(name)  # Lark goes on to its own library
        path = str(Path(folder, name))
        imports[path] = read_grammar_file(path)
        return path, imports[path]

    try:
        grammar, _ = load_grammar(text, source_path or "<string>", [read_import], False)
        check_expansion(grammar)
        parser = Lark(
            grammar, parser="lalr", start=start, edit_terminals=terminals.append, _plugins={"LALR_Parser": TableBuilder}
        )
    except GrammarError:
        raise
    except Exception as error:  # besides its own errors, Lark lets through those of `re` and of failed assertions
        cause = _with_labels(str(error), terminals)
        if isinstance(error.__context__, re.error):
            cause += f" ({_with_remedy(error.__context__)})"
        if imports and isinstance(error.__context__ or error, UnexpectedInput):
            cause = f"{Path([*imports][-1]).name}: {cause}"  # a file is parsed as soon as it is read
        raise GrammarError(f"Lark rejects the grammar: {one_line(cause or error)}") from None
    _check_scanners(parser)
    return parser, imports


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


def _with_labels(message: str, terminals: list[TerminalDef]) -> str:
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
        raise GrammarError(f"Lark's lexer cannot use terminal {label(culprit)}: {_with_remedy(error)}") from None


def _with_remedy(error: re.error) -> str:
    if "global flags" in error.msg:
        return "flags go after the pattern, as in /select/i, or round a part of it, as in (?i:select)"
    if "redefinition of group" in error.msg:
        return "a group's name is used twice; write the group without one, as in (?:...)"
    return error.msg
