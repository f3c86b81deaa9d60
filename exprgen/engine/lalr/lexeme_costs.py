"""What it costs to write the next lexeme: shortest paths through the lexer, with no parser in sight."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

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
        self._number = cache(self._new_lexeme)
        self._from_step_end: dict[LexerState, Costs] = {}
        self.of_next = cache(self._skip_ignored)

    def of_present(self, state: LexerState, rest: Suffixes = WHOLE) -> Costs:
        """The cost of each way to end the lexeme that is being read."""
        ends, crossings = self._moves(rest, state)
        costs = self._ending_at_once(state, crossings, rest)
        for following, cost in ends:
            if following not in self._from_step_end:
                self._from_step_end.update(self._shortest_paths(following))
            _lower(costs, self._from_step_end[following], cost)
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

    def _shortest_paths(self, origin: LexerState) -> dict[LexerState, Costs]:
        """The costs from `origin` and from every new state that it leads to, all in one pass.

        This is Dijkstra's algorithm run backward, once for each lexeme, from the states in which that lexeme ends.
        """
        known, states, numbers = self._from_step_end, [origin], {origin: 0}
        sources: list[list[tuple[int, float]]] = [[]]  # for each state, those that step to it
        queues: dict[int, list[tuple[float, int]]] = defaultdict(list)  # by lexeme
        for number, state in enumerate(states):
            ends, crossings = self._moves(WHOLE, state)
            direct = self._ending_at_once(state, crossings, WHOLE)
            for following, cost in ends:
                if following in known:
                    _lower(direct, known[following], cost)
                    continue
                if following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                    sources.append([])
                sources[numbers[following]].append((number, cost))
            for lexeme, cost in direct.items():
                queues[lexeme].append((cost, number))
        costs: list[Costs] = [{} for _ in states]
        for lexeme, queue in queues.items():
            queue.sort()
            while queue:
                cost, number = heapq.heappop(queue)
                if lexeme not in costs[number]:
                    costs[number][lexeme] = cost
                    for source, step in sources[number]:
                        if lexeme not in costs[source]:
                            heapq.heappush(queue, (cost + step, source))
        return dict(zip(states, costs, strict=True))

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
