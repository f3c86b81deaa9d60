"""How many bytes it takes to finish a term, where a byte without a token of its own costs UNSPELLABLE."""

import heapq
import math
from collections import Counter
from collections.abc import Collection
from itertools import count, islice

from exprgen.engine.lexer import UNSPELLABLE, Edges, LexerState
from exprgen.engine.terms.words import Words, words
from exprgen.errors import GrammarError

MAX_SEARCHED_STATES = 200_000

_FEW_WORDS = 32
_SHORTEST_OF_MANY = 4
_FEW_DIGITS = 4


class Distances:
    def __init__(self, single_bytes: Collection[int] = range(256)) -> None:
        self._single_bytes = bytes(single_bytes)
        self._known: dict[LexerState, float] = {}
        self._ranked: dict[tuple[LexerState, int], float] = {}
        self._closings: dict[LexerState, LexerState] = {}

    def __len__(self) -> int:
        return len(self._known) + len(self._ranked) + len(self._closings)

    def of(self, state: LexerState) -> float:
        """Infinite if the state has no text."""
        if state.whole:
            return 0
        distance = self._known.get(state)
        if distance is None:
            distance = self._known[state] = self._of_words(state) if isinstance(state, Words) else self._search(state)
        return distance

    def avoiding(self, state: LexerState, taken: int) -> float:
        """So many bytes suffice whichever `taken` texts are ruled out: the length of the next in order of length."""
        if taken == 0:
            return self.of(state)
        if (state, taken) not in self._ranked:
            self._ranked[state, taken] = self._length_by_rank(state, taken)
        return self._ranked[state, taken]

    def closing(self, state: LexerState) -> LexerState:
        """Only the shortest texts of the state, but for optional spaces. If it has just a few words, all of them."""
        if isinstance(state, Words) and len(state.texts) <= _FEW_WORDS:
            return state
        return self._closings.get(state) or self._closings.setdefault(state, self._new_closing(state))

    def _new_closing(self, state: LexerState) -> LexerState:
        """Of many words, the first few that are shortest. After a token of one of them, it is still among the first."""
        if not isinstance(state, Words) or self.of(state) >= UNSPELLABLE:
            return _Closing(state, self)
        length = state.depth + self.of(state)
        rests = (text[state.depth :] for text in state.texts if len(text) == length)
        return words(islice(filter(self.spells, rests), _SHORTEST_OF_MANY))

    def price(self, members: bytes) -> int:
        """Of writing any one of these bytes."""
        return 1 if len(members.translate(None, self._single_bytes)) < len(members) else UNSPELLABLE

    def spells(self, text: bytes) -> bool:
        return not text.translate(None, self._single_bytes)

    def _of_words(self, state: Words) -> float:
        shortest = min(state.texts, key=len)[state.depth :]
        if self.spells(shortest):
            return len(shortest)
        rests = [text[state.depth :] for text in state.texts]
        return min(len(rest) + (UNSPELLABLE - 1) * len(rest.translate(None, self._single_bytes)) for rest in rests)

    def _search(self, origin: LexerState) -> float:
        """A*, by `least`. That is exact for most terms, and then the search goes straight to the end."""
        known, tie_breaker = self._known, count()
        queue: list[tuple[float, float, int, LexerState]] = [(origin.least, 0, next(tie_breaker), origin)]
        spent: dict[LexerState, float] = {origin: 0}
        came_from: dict[LexerState, LexerState] = {}
        while queue:
            total, progress, _, state = heapq.heappop(queue)
            if -progress > spent[state]:
                continue
            if state.whole or state in known:
                while state is not origin:
                    state = came_from[state]
                    known[state] = total - spent[state]
                return total
            if len(spent) > MAX_SEARCHED_STATES:
                raise GrammarError(f"no way to finish a pattern turned up in {MAX_SEARCHED_STATES:,} lexer states")
            for members, target in state.edges:
                cost = spent[state] + self.price(members)
                left = self.of(target) if isinstance(target, Words) else known.get(target, target.least)
                if cost < spent.get(target, math.inf) and left < math.inf:
                    spent[target], came_from[target] = cost, state
                    heapq.heappush(queue, (cost + left, -cost, next(tie_breaker), target))
        known.update(dict.fromkeys(spent, math.inf))
        return math.inf

    def _length_by_rank(self, state: LexerState, rank: int) -> float:
        if isinstance(state, Words):
            lengths = sorted(len(text) - state.depth for text in state.texts if self.spells(text[state.depth :]))
            return lengths[rank] if rank < len(lengths) else math.inf
        texts, length = Counter({state: 1}), 0  # how many texts of this length lead to each state
        while texts:
            rank -= sum(number for each, number in texts.items() if each.whole)
            if rank < 0:
                return length
            longer: Counter[LexerState] = Counter()
            for each, number in texts.items():
                for members, target in each.edges:
                    ways = len(members) - len(members.translate(None, self._single_bytes))
                    if ways and self.of(target) < UNSPELLABLE:
                        longer[target] += number * ways
            texts, length = longer, length + 1
        return math.inf


class _Closing(LexerState):
    __slots__ = ("_distances", "_state")

    def __init__(self, state: LexerState, distances: Distances) -> None:
        super().__init__(state.emits)
        self._state, self._distances = state, distances

    def find_edges(self) -> Edges:
        distances = self._distances
        left = distances.of(self._state)
        onward = [
            (members, target)
            for members, target in (self._state.edges if left < math.inf else [])
            # An optional space often saves a token.
            if target.least <= left and distances.price(members) + distances.of(target) <= left + (members == b" ")
        ]
        # Where every digit leads to a state of its own, as in arithmetic, the endings would multiply. One is enough.
        if len(digits := [edge for edge in onward if edge[0].isdigit()]) > _FEW_DIGITS:
            onward = [edge for edge in onward if edge not in digits[1:]]
        return [(members, distances.closing(target)) for members, target in onward]
