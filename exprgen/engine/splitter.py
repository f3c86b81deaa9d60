"""Runs the vocabulary through the lexer. None of this depends on the parser's stack, so it is done once."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from exprgen.engine.lexer import DEAD, Lexer
from exprgen.engine.vocabulary import TOKEN_END, Vocabulary

# The unread parts of some tokens, as the bytes of a sorted array of indices into `Vocabulary.symbols`.
Suffixes = bytes
WHOLE: Suffixes = b""  # every token, from its start

_FEW = 48  # below this many suffixes, plain Python beats NumPy's cost for each call


class Lexeme(NamedTuple):
    """A lexeme that has just ended, with all that matters for the text after it."""

    terminal: int
    restriction: int  # the number of its `FollowRestriction`
    rest: Suffixes  # WHOLE if the lexeme ends where a token does


@dataclass(frozen=True, eq=False, slots=True)
class Group:
    """Tokens that end in the same lexer state."""

    state: int
    tokens: np.ndarray


class Split(NamedTuple):
    groups: list[Group]  # the tokens that end within the present lexeme
    crossings: list[Lexeme]  # the ways in which it can end inside a token


class Splitter:
    """It needs a lexer whose reachable states have all been met, as they are once a `Language` has been built."""

    def __init__(self, lexer: Lexer, vocabulary: Vocabulary) -> None:
        self._lexer, self._vocabulary = lexer, vocabulary
        self._symbols = vocabulary.symbols.data
        # [state, byte]: the next state. [restriction, symbol]: whether it may follow. [state, symbol]: whether a token
        # or a lexeme can end before it.
        self._next = np.array([lexer.row(state) for state in range(len(lexer.emits))], dtype=np.int32)
        restrictions = {restriction for emits in lexer.emits for _, restriction in emits}
        self._may_follow = np.zeros((max(restrictions, default=0) + 1, TOKEN_END + 1), dtype=bool)
        for restriction in restrictions:
            self._may_follow[restriction, lexer.first_bytes(restriction)] = True
        self._stops = np.zeros((len(self._next) + 1, TOKEN_END + 1), dtype=bool)
        self._stops[:-1, TOKEN_END] = True
        for state, emits in enumerate(lexer.emits):
            for _, restriction in emits:
                self._stops[state] |= self._may_follow[restriction]
        self._whole = vocabulary.spelt_with((self._next != DEAD).any(axis=0))
        self._splits: dict[tuple[Suffixes, int], Split] = {}
        self._shared: dict[Suffixes, Suffixes] = {}
        self.cached_bytes = 0

    def split(self, suffixes: Suffixes, state: int) -> Split:
        """Where each suffix ends within the present lexeme, and where it can cross into the next."""
        split = self._splits.get((suffixes, state))
        if split is None:
            split = self._splits[suffixes, state] = self._sort(self._walk(suffixes, state))
        return split

    def clear(self) -> None:
        self._splits.clear()
        self._shared.clear()
        self.cached_bytes = 0

    def _walk(self, suffixes: Suffixes, state: int) -> dict[int, list]:
        """For each lexer state, the places at which a token ends or a lexeme may."""
        stops: dict[int, list] = defaultdict(list)
        symbols = self._vocabulary.symbols
        places = self._whole if suffixes == WHOLE else np.frombuffer(suffixes, dtype=np.int32)
        states = self._next[state].take(symbols.take(places))
        places = places + 1
        found = []
        while True:
            alive = np.flatnonzero(states != DEAD)
            places, states = places.take(alive), states.take(alive)
            if len(places) < _FEW:
                break
            following = symbols.take(places)
            stopped = np.flatnonzero(self._stops.take(states * (TOKEN_END + 1) + following))
            found.append((states.take(stopped), places.take(stopped)))
            states = np.where(following == TOKEN_END, DEAD, self._next.take(states * 256 + (following & 255)))
            places = places + 1
        if found:
            stop_states, stop_places = map(np.concatenate, zip(*found, strict=True))
            order = stop_states.astype(np.uint16).argsort(kind="stable")
            distinct, firsts = np.unique(stop_states.take(order), return_index=True)
            for at, part in zip(distinct.tolist(), np.split(stop_places.take(order), firsts[1:]), strict=False):
                stops[at].append(part)
        few: dict[int, list[int]] = defaultdict(list)
        for place, at in zip(places.tolist(), states.tolist(), strict=True):
            while at != DEAD:
                symbol = self._symbols[place]
                if self._stops[at, symbol]:
                    few[at].append(place)
                at, place = DEAD if symbol == TOKEN_END else self._lexer.row(at)[symbol], place + 1
        for at, listed in few.items():
            stops[at].append(np.array(listed, dtype=np.int32))
        return stops

    def _sort(self, stops: dict[int, list]) -> Split:
        """Parts the stops into the ends of tokens and the ends of lexemes."""
        groups = []
        rests: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
        for state, parts in stops.items():
            places = np.concatenate(parts)
            following = self._vocabulary.symbols.take(places)
            tokens = self._vocabulary.owners.take(places[following == TOKEN_END])
            if len(tokens):
                groups.append(Group(state, tokens))
                self.cached_bytes += tokens.nbytes + 200
            if len(tokens) < len(places):
                for terminal, restriction in self._lexer.emits[state]:
                    rests[terminal, restriction].append(places[self._may_follow[restriction].take(following)])
        crossings = []
        for (terminal, restriction), parts in rests.items():
            if rest := np.sort(np.concatenate(parts)).tobytes():
                self.cached_bytes += 0 if rest in self._shared else len(rest)
                crossings.append(Lexeme(terminal, restriction, self._shared.setdefault(rest, rest)))
        return Split(groups, crossings)
