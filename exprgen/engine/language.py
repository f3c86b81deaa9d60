"""A grammar made ready to be read byte by byte, with its dead ends known."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache

from exprgen.engine.emptiness import why_empty
from exprgen.engine.finishing import Finishing
from exprgen.engine.grammar import END, Grammar
from exprgen.engine.lexer import DEAD, Lexer
from exprgen.engine.parser import DEAD_END, Config, Parser, StackT
from exprgen.engine.splitter import Suffixes
from exprgen.engine.stacks import Stacks
from exprgen.engine.summaries import Summaries, TooLargeError
from exprgen.errors import GrammarError

MAX_SUMMARY_EDGES = 4_000_000
# The cost of a byte that has no token of its own. A smaller byte bound thus counts only bytes that do have one.
UNSPELLABLE = 4096


class Language:
    """`single_bytes` are the bytes that have a token of their own."""

    def __init__(self, grammar: Grammar, single_bytes: Collection[int] = range(256)) -> None:
        self.grammar, self.lexer = grammar, Lexer(grammar)
        self.stacks = Stacks(grammar, self.lexer)
        self._single_bytes, self.spells_every_byte = single_bytes, len(single_bytes) == 256
        try:
            summaries = Summaries(grammar, self.lexer, cache(self._byte_moves), MAX_SUMMARY_EDGES)
        except TooLargeError as rule_name:
            raise GrammarError(
                f"the grammar passes the limit of {MAX_SUMMARY_EDGES:,} summary edges at rule {rule_name}"
            ) from None
        self.summary_edges = summaries.edges
        self.in_bytes = Finishing(summaries, self.lexer.scanner_of)
        if self.in_bytes.cost(*self.first(self.stacks)) == DEAD_END:
            fault = f"no text matches rule {grammar.nonterminals[-1]}: the language is empty"
            cause = why_empty(grammar, self.lexer, self.stacks)
            raise GrammarError(f"{fault}, and {cause}" if cause else fault)

    def first(self, parser: Parser[StackT]) -> Config[StackT]:
        return parser.bottom, self.lexer.start(parser.bottom.scanner, self.lexer.first_restriction)

    def read(self, parser: Parser[StackT], configs: Iterable[Config[StackT]], text: bytes) -> Iterable[Config[StackT]]:
        """The configs after `text`. Some of them may be dead ends, which only their cost shows."""
        for byte in text:
            moved = [(stack, self.lexer.row(state)[byte]) for stack, state in configs]
            configs = {
                config for stack, state in moved if state != DEAD for config in self._readings(parser, stack, state)
            }
        return configs

    def accepts(self, parser: Parser[StackT], configs: Iterable[Config[StackT]]) -> bool:
        """Whether the text is whole."""
        emits = self.lexer.emits
        return any(
            terminal == END and parser.feed(stack, END) for stack, state in configs for terminal, _ in emits[state]
        )

    def _readings(self, parser: Parser[StackT], stack: StackT, state: int) -> Iterator[Config[StackT]]:
        """The lexeme goes on, or it ends here."""
        if self.lexer.continues(state):
            yield stack, state
        for terminal, restriction in self.lexer.emits[state]:
            if fed := parser.feed(stack, terminal):
                yield fed, self.lexer.start(fed.scanner, restriction)

    def _byte_moves(self, _: Suffixes, state: int) -> tuple[list[tuple[int, float]], tuple[()]]:
        """The lexer's `Moves`, a byte at a time."""
        row = self.lexer.row(state)
        every = set(row) - {DEAD}
        spelt = every if self.spells_every_byte else {row[byte] for byte in self._single_bytes}
        return [(following, 1 if following in spelt else UNSPELLABLE) for following in every], ()
