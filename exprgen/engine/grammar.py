"""Lark's terminals and LALR table as plain data."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lark import Lark
from lark.parsers.lalr_analysis import Shift

from exprgen.engine.building import build_parser, label
from exprgen.errors import GrammarError

END, IGNORED = -1, -2  # what the lexer reports besides the index of a terminal


class Terminal(NamedTuple):
    name: str
    regex: str
    literal: str | None
    ignored: bool
    keywords: frozenset[int]  # the literals that this regex is retyped to when its match equals one
    absorbs: frozenset[int]  # those of them that Lark then no longer tries on their own
    label: str  # the name, or the pattern of a terminal that has none

    def __str__(self) -> str:
        return self.label if self.literal is None else repr(self.literal)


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
    imports: dict[str, str] = field(default_factory=dict)  # the text of each imported file, by its path


def read_grammar(text: str, start: str = "start", source_path: str | None = None) -> Grammar:
    parser, imports = build_parser(text, start, source_path)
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
    return Grammar(terminals, symbols, actions, gotos, table.start_states[start], imports)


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
        ignored = term.name in parser.ignore_tokens
        terminals.append(Terminal(str(term.name), regex, literal, ignored, keywords, absorbs, label(term)))
    return terminals
