"""The parser for a grammar alone, with the cost of finishing in bytes and in tokens."""

from functools import cached_property

from exprgen.engine.lalr.endings import Endings
from exprgen.engine.lalr.finishing import Finishing
from exprgen.engine.lalr.language import Config, Language
from exprgen.engine.lalr.stacks import Stack
from exprgen.engine.lalr.summaries import Summaries, TooLargeError
from exprgen.engine.lalr.table_parser import TableParser
from exprgen.engine.lexer import LexerState
from exprgen.engine.splitter import Lexeme, Splitter
from exprgen.engine.vocabulary import WHOLE, Suffixes, Vocabulary

# Tokens are counted exactly for a grammar within all of these. Past them, one shortest ending is counted.
MAX_EXACT_WIDE_STATES = 200
MAX_EXACT_BYTE_EDGES = 20_000
MAX_EXACT_EDGES = 300_000
MAX_EXACT_TOKEN_VISITS = 10_000_000

_VISITS_A_SPLIT = 1000  # its fixed cost, as a number of tokens


class GrammarParser(TableParser[Stack]):
    def __init__(self, language: Language, vocabulary: Vocabulary) -> None:
        super().__init__(language, vocabulary)
        self.bottom = language.stacks.bottom
        self._finishings: list[Finishing] = []  # the one in tokens, once it is built
        self._endings = Endings(language, vocabulary)

    def feed(self, stack: Stack, terminal: int) -> Stack | None:
        return self._language.stacks.feed(stack, terminal)

    def grammar_stack(self, stack: Stack) -> Stack:
        return stack

    def byte_bound(self, config: Config[Stack]) -> float:
        return self._language.in_bytes.cost(*config)

    def token_cost(self, config: Config[Stack]) -> float:
        if self._in_tokens is not None:
            return self._in_tokens.cost(*config)
        return self._endings.tokens(config)

    @property
    def cached_entries(self) -> int:
        return super().cached_entries + len(self._endings)

    @property
    def cached_bytes(self) -> int:
        return super().cached_bytes + sum(finishing.cached_bytes for finishing in self._finishings)

    def clear(self) -> None:
        super().clear()
        self._endings.clear()
        for finishing in self._finishings:
            finishing.clear()

    @cached_property
    def _in_tokens(self) -> Finishing | None:
        """Built when a budget first gets tight; None if the grammar is too large for that."""
        language = self._language
        if language.summary_edges > MAX_EXACT_BYTE_EDGES or language.wide_states > MAX_EXACT_WIDE_STATES:
            return None
        moves = _TokenMoves(self._splitter)
        try:
            summaries = Summaries(language.grammar, language.lexer, moves, MAX_EXACT_EDGES)
        except TooLargeError:
            return None
        moves.visits_left = None  # the limit is on building; a mask that is being worked out must not fail
        self._finishings.append(Finishing(summaries, language.lexer.scanner_of))
        return self._finishings[-1]


class _TokenMoves:
    """The lexer's `Moves`, a token at a time. A token is paid for when it starts, so the rest of one is free."""

    def __init__(self, splitter: Splitter) -> None:
        self._splitter = splitter
        self._visited: set[tuple[Suffixes, LexerState]] = set()
        self.visits_left: int | None = MAX_EXACT_TOKEN_VISITS

    def __call__(self, rest: Suffixes, lexer_state: LexerState) -> tuple[list[tuple[LexerState, float]], list[Lexeme]]:
        groups, crossings = self._splitter.split(rest, lexer_state)
        if self.visits_left is not None and (rest, lexer_state) not in self._visited:
            self._visited.add((rest, lexer_state))
            self.visits_left -= _VISITS_A_SPLIT + sum(len(group.tokens) for group in groups)
            if self.visits_left < 0:
                raise TooLargeError
        return [(group.state, int(rest == WHOLE)) for group in groups], crossings
