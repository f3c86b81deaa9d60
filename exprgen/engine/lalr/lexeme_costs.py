"""What it costs to write the next lexeme: shortest paths through the lexer, with no parser in sight."""

import heapq
import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count

from exprgen.engine.lalr.grammar import IGNORED
from exprgen.engine.lalr.scanners import Lexer
from exprgen.engine.lexer import LexerState
from exprgen.engine.splitter import Lexeme
from exprgen.engine.vocabulary import WHOLE, Suffixes

Costs = dict[int, float]

# The lexer's steps, of a byte or of a token each. From some suffixes and a lexer state, it gives the states in which a
# step ends, each with its cost, and the lexemes that end inside a step. A byte has no inside, so it has none of those.
Moves = Callable[[Suffixes, LexerState], tuple[Iterable[tuple[LexerState, float]], Iterable[Lexeme]]]


class LexemeCosts:
    """Lexemes are numbered as they are first met, and the `Costs` here go by those numbers."""

    def __init__(self, lexer: Lexer, moves: Moves) -> None:
        self._lexer, self._moves = lexer, moves
        self.lexemes: list[Lexeme] = []
        self._number, self._from_step_end = cache(self._new_lexeme), cache(self._shortest_paths)
        self.of_next = cache(self._skip_ignored)

    def of_present(self, state: LexerState, rest: Suffixes = WHOLE) -> Costs:
        """The cost of each way to end the lexeme that is being read."""
        ends, crossings = self._moves(rest, state)
        costs = self._ending_at_once(state, crossings, rest)
        for following, cost in ends:
            _lower(costs, self._from_step_end(following), cost)
        return costs

    def _skip_ignored(self, scanner: int, restriction: int, rest: Suffixes) -> Costs:
        """Between two lexemes: the cost of each that the parser can get next, after any that are ignored."""
        costs: Costs = {}
        queue: list[tuple[float, int, Suffixes]] = [(0, restriction, rest)]
        seen = set()
        while queue:
            before, restriction, rest = heapq.heappop(queue)
            if (restriction, rest) not in seen:
                seen.add((restriction, rest))
                for number, cost in self.of_present(self._lexer.start(scanner, restriction), rest).items():
                    lexeme = self.lexemes[number]
                    if lexeme.terminal == IGNORED:
                        heapq.heappush(queue, (before + cost, lexeme.restriction, lexeme.rest))
                    elif before + cost < costs.get(number, math.inf):
                        costs[number] = before + cost
        return costs

    def _shortest_paths(self, origin: LexerState) -> Costs:
        """Dijkstra's algorithm over the lexer's states, from `origin` to the end of its lexeme."""
        costs: Costs = {}
        queue: list[tuple[float, int, LexerState]] = [(0, 0, origin)]
        best: dict[LexerState, float] = {origin: 0}
        tie_breaker = count(1)
        while queue:
            before, _, state = heapq.heappop(queue)
            if before == best[state]:
                ends, crossings = self._moves(WHOLE, state)
                _lower(costs, self._ending_at_once(state, crossings, WHOLE), before)
                for following, cost in ends:
                    if before + cost < best.get(following, math.inf):
                        best[following] = before + cost
                        heapq.heappush(queue, (before + cost, next(tie_breaker), following))
        return costs

    def _ending_at_once(self, state: LexerState, crossings: Iterable[Lexeme], rest: Suffixes) -> Costs:
        """The lexemes that end inside the next step and, between two steps, those that end right here."""
        costs: Costs = {self._number(lexeme): int(rest == WHOLE) for lexeme in crossings}
        if rest == WHOLE:
            for terminal, restriction in state.emits:
                costs[self._number(Lexeme(terminal, restriction, WHOLE))] = 0
        return costs

    def _new_lexeme(self, lexeme: Lexeme) -> int:
        self.lexemes.append(lexeme)
        return len(self.lexemes) - 1


def _lower(costs: Costs, others: Costs, extra: float) -> None:
    for key, cost in others.items():
        if cost + extra < costs.get(key, math.inf):
            costs[key] = cost + extra
