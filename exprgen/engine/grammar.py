"""Lark's terminals and LALR table as plain data. The only module that touches Lark's internals."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from lark import Lark
from lark.exceptions import LarkError
from lark.parsers.lalr_analysis import Shift

from exprgen.errors import GrammarError, first_line

MAX_GRAMMAR_LENGTH = 200_000
END, IGNORED = -1, -2  # what the lexer reports besides the index of a terminal


class Terminal(NamedTuple):
    name: str
    regex: str
    literal: str | None
    ignored: bool
    keywords: frozenset[int]  # the literals that this regex is retyped to when its match equals one
    absorbs: frozenset[int]  # those of them that Lark then no longer tries on their own

    def __str__(self) -> str:
        return self.name if self.literal is None else repr(self.literal)


class Reduce(NamedTuple):
    symbol: int
    length: int


@dataclass(frozen=True)
class Grammar:
    terminals: list[Terminal]  # in the order in which Lark's lexer tries them
    symbols: list[str]  # nonterminals; the last is the root, whose reduction accepts
    actions: list[dict[int, int | Reduce]]  # state -> terminal -> the state to shift, or a reduction
    gotos: list[dict[int, int]]
    start_state: int


def read_grammar(text: str, start: str = "start", source_path: str | None = None) -> Grammar:
    parser = _build(text, start, source_path)
    terminals = _terminals(parser)
    terminal_ids = {terminal.name: index for index, terminal in enumerate(terminals)} | {"$END": END}
    symbols = sorted({str(rule.origin.name) for rule in parser.rules}) + [start]
    symbol_ids = {name: index for index, name in enumerate(symbols[:-1])}
    table = parser.parser.parser._parse_table
    actions: list[dict[int, int | Reduce]] = [{} for _ in table.states]
    gotos: list[dict[int, int]] = [{} for _ in table.states]
    for state, row in table.states.items():
        for name, (kind, target) in row.items():
            if name in symbol_ids:
                gotos[state][symbol_ids[name]] = target
            elif name not in terminal_ids:
                raise GrammarError(f"terminal {name} is only declared: it needs an indenter or another post-lexer")
            else:
                step = target if kind is Shift else Reduce(symbol_ids[target.origin.name], len(target.expansion))
                actions[state][terminal_ids[name]] = step
    actions[table.end_states[start]][END] = Reduce(len(symbols) - 1, 2)
    return Grammar(terminals, symbols, actions, gotos, table.start_states[start])


def _build(text: str, start: str, source_path: str | None) -> Lark:
    if len(text) > MAX_GRAMMAR_LENGTH:
        raise GrammarError(f"the grammar has {len(text):,} characters; the limit is {MAX_GRAMMAR_LENGTH:,}")
    try:
        return Lark(text, parser="lalr", start=start, source_path=source_path)
    except (LarkError, OSError, re.error, ImportError, RecursionError, AssertionError) as error:
        message = str(error)
        # A conflict lists its rules on the lines that follow.
        cause = " ".join(message.split("\n\n")[0].split()) if "Reduce/Reduce" in message else first_line(error)
        raise GrammarError(f"Lark rejects the grammar: {cause}") from None


def _terminals(parser: Lark) -> list[Terminal]:
    ordered: list[Any] = sorted(
        parser.terminals,
        key=lambda term: (-term.priority, -term.pattern.max_width, -len(term.pattern.value), term.name),
    )
    literals = [(index, term) for index, term in enumerate(ordered) if term.pattern.type == "str"]
    terminals = []
    for term in ordered:
        regex, is_literal = term.pattern.to_regexp(), term.pattern.type == "str"
        keywords = frozenset(
            index
            for index, other in ([] if is_literal else literals)
            if other.priority == term.priority
            and (match := re.match(regex, other.pattern.value))
            and match[0] == other.pattern.value
        )
        absorbs = frozenset(index for index in keywords if ordered[index].pattern.flags <= term.pattern.flags)
        literal = term.pattern.value if is_literal else None
        terminals.append(Terminal(str(term.name), regex, literal, term.name in parser.ignore_tokens, keywords, absorbs))
    return terminals
