"""A grammar made ready to be read byte by byte, with its dead ends known."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, Protocol

from exprgen.engine.emptiness import why_empty
from exprgen.engine.finishing import Finishing
from exprgen.engine.grammar import END, Grammar
from exprgen.engine.lexer import DEAD, Lexer
from exprgen.engine.splitter import Suffixes
from exprgen.engine.stacks import Stacks
from exprgen.engine.summaries import Summaries, TooLargeError
from exprgen.errors import GrammarError

MAX_SUMMARY_FACTS = 4_000_000
UNSPELLABLE = 4096  # the price of a byte that has no token of its own

Config = tuple[Any, int]  # one reading of the text so far: the parser's stack and the lexer's state


class Parser(Protocol):
    """`Stacks`, or the same with a rule beside it. A stack must have a `scanner`."""

    bottom: Any

    def feed(self, stack: Any, terminal: int) -> Any: ...


class Language:
    def __init__(self, grammar: Grammar, single_bytes: Collection[int] = range(256)) -> None:
        self.grammar, self.lexer = grammar, Lexer(grammar)
        self.stacks = Stacks(grammar, self.lexer)
        self._single_bytes = single_bytes
        try:
            summaries = Summaries(grammar, self.lexer, cache(self._byte_moves), MAX_SUMMARY_FACTS)
        except TooLargeError as rule:
            raise GrammarError(
                f"the grammar passes the limit of {MAX_SUMMARY_FACTS:,} parser facts at rule {rule}"
            ) from None
        self.facts = summaries.facts
        self.in_bytes = Finishing(summaries, self.lexer.scanner_of)
        if self.in_bytes.cost(*self.first(self.stacks)) == math.inf:
            fault = f"no text matches rule {grammar.symbols[-1]}: the language is empty"
            cause = why_empty(grammar, self.lexer, self.stacks)
            raise GrammarError(f"{fault}, and {cause}" if cause else fault)

    def first(self, parser: Parser) -> Config:
        return parser.bottom, self.lexer.start(parser.bottom.scanner, self.lexer.first_carry)

    def read(self, parser: Parser, configs: Iterable[Config], text: bytes) -> Iterable[Config]:
        for byte in text:
            moved = [(stack, self.lexer.row(state)[byte]) for stack, state in configs]
            configs = {
                config for stack, state in moved if state != DEAD for config in self._readings(parser, stack, state)
            }
        return configs

    def accepts(self, parser: Parser, configs: Iterable[Config]) -> bool:
        emits = self.lexer.emits
        return any(
            terminal == END and parser.feed(stack, END) for stack, state in configs for terminal, _ in emits[state]
        )

    def _readings(self, parser: Parser, stack: Any, state: int) -> Iterator[Config]:
        """The lexeme goes on, or it ends here."""
        if self.lexer.continues(state):
            yield stack, state
        for terminal, carry in self.lexer.emits[state]:
            if fed := parser.feed(stack, terminal):
                yield fed, self.lexer.start(fed.scanner, carry)

    def _byte_moves(self, _: Suffixes, state: int) -> tuple[list[tuple[int, float]], tuple[()]]:
        row = self.lexer.row(state)
        every = set(row) - {DEAD}
        spelt = every if len(self._single_bytes) == 256 else {row[byte] for byte in self._single_bytes}
        return [(following, 1 if following in spelt else UNSPELLABLE) for following in every], ()
