"""What it costs to get each parser state off the stack again, whatever lies beneath it.

Lexer and LALR table together are a pushdown system, and these are its procedure summaries. Because they follow the real
table and the real lexer, a rule that a conflict or an overlap of terminals has made unusable simply never appears.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from exprgen.engine.grammar import IGNORED, Grammar, Reduce
from exprgen.engine.lexer import Lexer
from exprgen.engine.splitter import WHOLE, Lexeme, Suffixes

# Lexemes are numbered. An exit is a reduction under way, packed into one integer: the lookahead lexeme, the symbol, and
# in the lowest place the number of states still to pop. So `exit - 1` is the same exit one state further down.
Costs = dict[int, float]
# From some suffixes and a lexer state: the states in which a token ends, with the cost of getting there, and the
# lexemes that end inside a token.
Moves = Callable[[Suffixes, int], tuple[Iterable[tuple[int, float]], Iterable[Lexeme]]]


class TooLargeError(Exception):
    """Carries the name of the rule that was being worked on."""


@dataclass(eq=False, slots=True)
class _Frame:
    state: int
    number: int
    received: Costs = field(default_factory=dict)  # exits that have come down to this state
    exits: Costs = field(default_factory=dict)  # those that go on below it
    callers: dict["_Frame", float] = field(default_factory=dict)


class Summaries:
    def __init__(self, grammar: Grammar, lexer: Lexer, moves: Moves, max_facts: int) -> None:
        self._grammar, self._lexer, self._moves = grammar, lexer, moves
        self.lexemes: list[Lexeme] = []
        self._number, self._reach = cache(self._new_lexeme), cache(self._search)
        self.next_lexemes = cache(self._skip_ignored)
        self.radix = 1 + max(
            action.length for row in grammar.actions for action in row.values() if isinstance(action, Reduce)
        )
        self._frames: list[_Frame] = []
        self._frame_of: dict[tuple, _Frame] = {}
        self._unopened: list[tuple[_Frame, Costs]] = []
        self._queue: list[tuple[float, int, int]] = []
        self._after_shift(grammar.start_state, lexer.first_carry, WHOLE)
        self.facts = self._saturate(max_facts)
        self.received: dict[int, dict[int, None]] = defaultdict(dict)
        for frame in self._frames:
            self.received[frame.state].update(dict.fromkeys(frame.received))
            frame.received, frame.callers = {}, {}

    def lexemes_from(self, state: int, rest: Suffixes = WHOLE) -> Costs:
        """The cost of each way to end the lexeme that is being read."""
        ends, crossings = self._moves(rest, state)
        costs = self._ending_here(state if rest == WHOLE else None, crossings, rest == WHOLE)
        for following, cost in ends:
            _lower(costs, self._reach(following), cost)
        return costs

    def on_lexeme(self, state: int, lexeme: int) -> Costs:
        """The exits that come down to `state` when the parser meets `lexeme` there."""
        step = self._meet(state, lexeme)
        return step.exits if isinstance(step, _Frame) else {} if step is None else {step: 0}

    def on_reduced(self, state: int, exit: int) -> Costs:
        """The exits that come down to `state` after `exit`, which has nothing left to pop, pushes its symbol there."""
        step = self._push(state, exit)
        return step.exits if isinstance(step, _Frame) else {} if step is None else {step: 0}

    def _meet(self, state: int, lexeme: int) -> _Frame | int | None:
        terminal, carry, rest = self.lexemes[lexeme]
        action = self._grammar.actions[state].get(terminal)
        if isinstance(action, Reduce):
            return (lexeme * len(self._grammar.symbols) + action.symbol) * self.radix + action.length
        return None if action is None else self._after_shift(action, carry, rest)

    def _push(self, state: int, exit: int) -> _Frame | int | None:
        lexeme, symbol = divmod(exit // self.radix, len(self._grammar.symbols))
        pushed = self._grammar.gotos[state][symbol]
        action = self._grammar.actions[pushed].get(self.lexemes[lexeme].terminal)
        if action is None:
            return None
        if isinstance(action, Reduce) and action.length:
            return exit + (action.symbol - symbol) * self.radix + action.length - 1
        return self._frame_of.get((pushed, lexeme)) or self._open((pushed, lexeme), {lexeme: 0})

    def _after_shift(self, state: int, carry: int, rest: Suffixes) -> _Frame:
        key = (state, carry, rest)
        return self._frame_of.get(key) or self._open(key, self.next_lexemes(self._lexer.scanner_of[state], carry, rest))

    def _open(self, key: tuple, lexemes: Costs) -> _Frame:
        frame = self._frame_of[key] = _Frame(key[0], len(self._frames))
        self._frames.append(frame)
        self._unopened.append((frame, lexemes))
        return frame

    def _saturate(self, max_facts: int) -> int:
        facts = 0
        while self._queue or self._unopened:
            if self._unopened:
                frame, lexemes = self._unopened.pop()
                for lexeme, cost in lexemes.items():
                    self._take(frame, self._meet(frame.state, lexeme), cost)
                continue
            cost, number, exit = heapq.heappop(self._queue)
            frame = self._frames[number]
            if cost > frame.received[exit]:
                continue
            facts += 1
            if facts > max_facts:
                raise TooLargeError(self._grammar.symbols[exit // self.radix % len(self._grammar.symbols)])
            if exit % self.radix == 0:
                self._take(frame, self._push(frame.state, exit), cost)
                continue
            exit -= 1
            frame.exits[exit] = cost
            for caller, before in frame.callers.items():
                if before + cost < caller.received.get(exit, math.inf):
                    self._receive(caller, exit, before + cost)
        return facts

    def _take(self, frame: _Frame, step: _Frame | int | None, cost: float) -> None:
        if isinstance(step, int):
            if cost < frame.received.get(step, math.inf):
                self._receive(frame, step, cost)
        elif step is not None and cost < step.callers.get(frame, math.inf):
            step.callers[frame] = cost
            received = frame.received.get
            for exit, further in step.exits.items():
                if cost + further < received(exit, math.inf):
                    self._receive(frame, exit, cost + further)

    def _receive(self, frame: _Frame, exit: int, cost: float) -> None:
        frame.received[exit] = cost
        heapq.heappush(self._queue, (cost, frame.number, exit))

    def _skip_ignored(self, scanner: int, carry: int, rest: Suffixes) -> Costs:
        """The cost of each lexeme that the parser can get next."""
        costs: Costs = {}
        queue: list[tuple[float, int, Suffixes]] = [(0, carry, rest)]
        seen = set()
        while queue:
            before, carry, rest = heapq.heappop(queue)
            if (carry, rest) not in seen:
                seen.add((carry, rest))
                for lexeme, cost in self.lexemes_from(self._lexer.start(scanner, carry), rest).items():
                    if self.lexemes[lexeme].terminal == IGNORED:
                        heapq.heappush(queue, (before + cost, *self.lexemes[lexeme][1:]))
                    elif before + cost < costs.get(lexeme, math.inf):
                        costs[lexeme] = before + cost
        return costs

    def _search(self, origin: int) -> Costs:
        costs: Costs = {}
        queue: list[tuple[float, int]] = [(0, origin)]
        best: Costs = {origin: 0}
        while queue:
            before, state = heapq.heappop(queue)
            if before == best[state]:
                ends, crossings = self._moves(WHOLE, state)
                _lower(costs, self._ending_here(state, crossings, True), before)
                for following, cost in ends:
                    if before + cost < best.get(following, math.inf):
                        best[following] = before + cost
                        heapq.heappush(queue, (before + cost, following))
        return costs

    def _ending_here(self, state: int | None, crossings: Iterable[Lexeme], takes_a_token: bool) -> Costs:
        costs: Costs = {self._number(lexeme): int(takes_a_token) for lexeme in crossings}
        if state is not None:
            costs.update(
                {self._number(Lexeme(terminal, carry, WHOLE)): 0 for terminal, carry in self._lexer.emits[state]}
            )
        return costs

    def _new_lexeme(self, lexeme: Lexeme) -> int:
        self.lexemes.append(lexeme)
        return len(self.lexemes) - 1


def _lower(costs: Costs, others: Costs, extra: float) -> None:
    for key, cost in others.items():
        if cost + extra < costs.get(key, math.inf):
            costs[key] = cost + extra
