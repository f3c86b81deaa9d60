"""A grammar made ready to be read byte by byte, with its dead ends known."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Protocol

from exprgen.engine.alphabet import Partial
from exprgen.engine.lalr.emptiness import why_empty
from exprgen.engine.lalr.finishing import Finishing
from exprgen.engine.lalr.grammar import END, Grammar, LimitError
from exprgen.engine.lalr.scanners import Lexer, ScannerState
from exprgen.engine.lalr.stacks import Stacks
from exprgen.engine.lalr.summaries import Summaries, TooLargeError
from exprgen.engine.lexer import UNSPELLABLE, LexerState
from exprgen.engine.parser import DEAD_END
from exprgen.engine.splitter import WIDE_FROM
from exprgen.engine.vocabulary import Suffixes
from exprgen.errors import GrammarError

MAX_SUMMARY_EDGES = 4_000_000


class ParserStack(Protocol):
    """All that a parser knows about the terminals so far. It is hashable, counts as true, and never changes."""

    @property
    def scanner(self) -> int:
        """Which set of terminals the lexer tries next: see `Lexer.scanner_of`."""


type Config[StackT: ParserStack] = tuple[StackT, LexerState]


class Feeder[StackT: ParserStack](Protocol):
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

    def first[StackT: ParserStack](self, parser: Feeder[StackT]) -> Config[StackT]:
        return parser.bottom, self.lexer.start(parser.bottom.scanner, self.lexer.first_restriction)

    def read[StackT: ParserStack](
        self, parser: Feeder[StackT], configs: Iterable[Config[StackT]], text: bytes
    ) -> Iterable[Config[StackT]]:
        """The configs after `text`. Some of them may be dead ends, which only their cost shows."""
        for byte in text:
            moved = [(stack, state.after(byte)) for stack, state in configs]
            configs = {config for stack, state in moved if state for config in self.readings(parser, stack, state)}
        return configs

    def accepts[StackT: ParserStack](self, parser: Feeder[StackT], configs: Iterable[Config[StackT]]) -> bool:
        """Whether the text is whole."""
        return any(
            terminal == END and parser.feed(stack, END) for stack, state in configs for terminal, _ in state.emits
        )

    def readings[StackT: ParserStack](
        self, parser: Feeder[StackT], stack: StackT, state: LexerState
    ) -> Iterator[Config[StackT]]:
        """The lexeme goes on, or it ends here."""
        if state.edges:
            yield stack, state
        for terminal, restriction in state.emits:
            if terminal != END and (fed := parser.feed(stack, terminal)):
                yield fed, self.lexer.start(fed.scanner, restriction)


class Language(Reader):
    """`single_bytes` are the bytes that have a token of their own."""

    def __init__(self, grammar: Grammar, single_bytes: Collection[int] = range(256)) -> None:
        super().__init__(grammar)
        self._single_bytes = frozenset(single_bytes)
        self._class_prices = self._find_class_prices()
        self.wide_states = 0  # of the lexer: those that let much of a vocabulary through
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

    def price(self, members: bytes) -> int:
        """Of writing any one of these bytes."""
        return UNSPELLABLE if self._single_bytes.isdisjoint(members) else 1

    def _byte_moves(self, _: Suffixes, state: LexerState) -> tuple[list[tuple[LexerState, float]], tuple[()]]:
        """The lexer's `Moves`, priced in bytes. They take whole characters, which spares the states within them."""
        if not isinstance(state, ScannerState):
            return [(target, self.price(members)) for members, target in state.edges], ()
        prices: dict[LexerState, float] = {}
        targets = state.targets()
        for character, target in targets.items():
            if self._class_prices[character] < prices.get(target, DEAD_END):
                prices[target] = self._class_prices[character]
        self.wide_states += sum([len(self.lexer.alphabet.ascii[character]) for character in targets]) > WIDE_FROM
        return list(prices.items()), ()

    def _find_class_prices(self) -> list[float]:
        """Of the cheapest character in each class."""
        alphabet = self.lexer.alphabet
        prices = [self.price(members) if members else DEAD_END for members in alphabet.ascii]
        layer: dict[Partial | None, float] = {None: 0}
        while layer:
            before, layer = layer, {}
            for partial, spent in before.items():
                for members, step in partial.edges if partial else alphabet.leads():
                    if isinstance(step, int):
                        prices[step] = min(prices[step], spent + self.price(members))
                    else:
                        layer[step] = min(layer.get(step, DEAD_END), spent + self.price(members))
        return prices
