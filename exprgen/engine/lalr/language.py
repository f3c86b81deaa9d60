"""A grammar made ready to be read byte by byte, with its dead ends known."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Protocol, TypeVar

from exprgen.engine.lalr.emptiness import why_empty
from exprgen.engine.lalr.finishing import Finishing
from exprgen.engine.lalr.grammar import END, Grammar, LimitError
from exprgen.engine.lalr.scanners import Lexer
from exprgen.engine.lalr.stacks import Stacks
from exprgen.engine.lalr.summaries import Summaries, TooLargeError
from exprgen.engine.lexer import UNSPELLABLE, LexerState
from exprgen.engine.parser import DEAD_END
from exprgen.engine.vocabulary import Suffixes
from exprgen.errors import GrammarError

MAX_SUMMARY_EDGES = 4_000_000


class ParserStack(Protocol):
    """All that a parser knows about the terminals so far. It is hashable, counts as true, and never changes."""

    @property
    def scanner(self) -> int:
        """Which set of terminals the lexer tries next: see `Lexer.scanner_of`."""


StackT = TypeVar("StackT", bound=ParserStack)

Config = tuple[StackT, LexerState]


class Feeder(Protocol[StackT]):
    bottom: StackT  # the stack before any terminal

    def feed(self, stack: StackT, terminal: int, /) -> StackT | None:
        """The stack after a terminal, or None if it is refused.

        IGNORED leaves the stack as it is. END gives some stack exactly when the text is whole.
        """


class Reader:
    """Lark's lexer and table, with no costs. It tells valid texts from others, and knows no dead ends."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar, self.lexer = grammar, Lexer(grammar)
        self.stacks = Stacks(grammar, self.lexer)

    def first(self, parser: Feeder[StackT]) -> Config[StackT]:
        return parser.bottom, self.lexer.start(parser.bottom.scanner, self.lexer.first_restriction)

    def read(self, parser: Feeder[StackT], configs: Iterable[Config[StackT]], text: bytes) -> Iterable[Config[StackT]]:
        """The configs after `text`. Some of them may be dead ends, which only their cost shows."""
        for byte in text:
            moved = [(stack, state.after(byte)) for stack, state in configs]
            configs = {config for stack, state in moved if state for config in self._readings(parser, stack, state)}
        return configs

    def accepts(self, parser: Feeder[StackT], configs: Iterable[Config[StackT]]) -> bool:
        """Whether the text is whole."""
        return any(
            terminal == END and parser.feed(stack, END) for stack, state in configs for terminal, _ in state.emits
        )

    def _readings(self, parser: Feeder[StackT], stack: StackT, state: LexerState) -> Iterator[Config[StackT]]:
        """The lexeme goes on, or it ends here."""
        if state.edges:
            yield stack, state
        for terminal, restriction in state.emits:
            if fed := parser.feed(stack, terminal):
                yield fed, self.lexer.start(fed.scanner, restriction)


class Language(Reader):
    """`single_bytes` are the bytes that have a token of their own."""

    def __init__(self, grammar: Grammar, single_bytes: Collection[int] = range(256)) -> None:
        super().__init__(grammar)
        self._single_bytes = frozenset(single_bytes)
        try:
            summaries = Summaries(grammar, self.lexer, cache(self._byte_moves), MAX_SUMMARY_EDGES)
        except TooLargeError as rule_name:
            raise LimitError(
                f"the grammar passes the limit of {MAX_SUMMARY_EDGES:,} summary edges at rule {rule_name}"
            ) from None
        self.summary_edges = summaries.edges
        self.in_bytes = Finishing(summaries, self.lexer.scanner_of)
        if self.in_bytes.cost(*self.first(self.stacks)) == DEAD_END:
            fault = f"no text matches rule {grammar.nonterminals[-1]}: the language is empty"
            cause = why_empty(grammar, self.lexer, self.stacks)
            raise GrammarError(f"{fault}, and {cause}" if cause else fault)

    def _byte_moves(self, _: Suffixes, state: LexerState) -> tuple[list[tuple[LexerState, float]], tuple[()]]:
        """The lexer's `Moves`, a byte at a time."""
        lacks = self._single_bytes.isdisjoint
        return [(target, UNSPELLABLE if lacks(members) else 1) for members, target in state.edges], ()
