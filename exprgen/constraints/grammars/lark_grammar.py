"""Reads Lark text into the engine's `Grammar`: Lark's own terminals and LALR table, as plain data."""

import re

from lark import Lark
from lark.lexer import TerminalDef
from lark.parsers.lalr_analysis import Shift

from exprgen.constraints.grammars.lark_parser import build_parser, declared_only, label, load
from exprgen.engine.lalr.grammar import END, Grammar, Reduce, Terminal


def read_grammar(text: str, start: str = "start", source_path: str | None = None) -> Grammar:
    loaded = load(text, source_path)
    return grammar_of(build_parser(loaded, start), loaded.imports)


def grammar_of(parser: Lark, imports: dict[str, str]) -> Grammar:
    (start,) = parser.options.start
    terminals = _terminals(parser)
    terminal_ids = {terminal.name: index for index, terminal in enumerate(terminals)} | {"$END": END}
    nonterminals = sorted({str(rule.origin.name) for rule in parser.rules}) + [start]
    nonterminal_ids = {name: index for index, name in enumerate(nonterminals[:-1])}
    table = parser.parser.parser._parse_table
    actions: list[dict[int, int | Reduce]] = [{} for _ in table.states]
    gotos: list[dict[int, int]] = [{} for _ in table.states]
    for state, row in table.states.items():
        for name, (kind, target) in row.items():
            if name in nonterminal_ids:
                gotos[state][nonterminal_ids[name]] = target
            elif name not in terminal_ids:
                raise declared_only(name)
            else:
                step = target if kind is Shift else Reduce(nonterminal_ids[target.origin.name], len(target.expansion))
                actions[state][terminal_ids[name]] = step
    actions[table.end_states[start]][END] = Reduce(len(nonterminals) - 1, 2)
    return Grammar(terminals, nonterminals, actions, gotos, table.start_states[start], imports)


def _terminals(parser: Lark) -> list[Terminal]:
    ordered: list[TerminalDef] = sorted(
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
        absorbs = frozenset(index for index in keywords if set(ordered[index].pattern.flags) <= set(term.pattern.flags))
        literal = term.pattern.value if is_literal else None
        ignored = term.name in parser.ignore_tokens
        terminals.append(Terminal(str(term.name), regex, literal, ignored, keywords, absorbs, label(term)))
    return terminals
