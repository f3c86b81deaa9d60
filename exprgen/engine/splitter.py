"""Runs the vocabulary through the lexer. None of this depends on the parser's stack, so it is done once."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from exprgen.engine.lexer import LexerState
from exprgen.engine.vocabulary import FEW, TOKEN_END, WHOLE, Suffixes, Trie, Vocabulary

WIDE_FROM = 40  # a state that takes more bytes than this lets too many tokens through to follow them one by one
_MOST_TRIE_STEPS = 200
_MOST_TABLE_ROWS = 8000
_MANY_EDGES = 8
_DEAD, _UNKNOWN, _PUT_OFF = 0, -1, -2  # in the table; what is unknown is a whole row, and what is put off one cell


class Lexeme(NamedTuple):
    """A lexeme that has just ended, with all that matters for the text after it."""

    terminal: int
    restriction: int  # the number of its `FollowRestriction`
    rest: Suffixes  # WHOLE if the lexeme ends where a token does


@dataclass(frozen=True, eq=False, slots=True)
class Group:
    """Tokens that end in the same lexer state."""

    state: LexerState
    tokens: np.ndarray


class Split(NamedTuple):
    groups: list[Group]  # the tokens that end within the present lexeme
    crossings: list[Lexeme]  # the ways in which it can end inside a token


class _Stops(NamedTuple):
    """For each lexer state, the tokens that end in it, and the suffixes before which the lexeme may end in it."""

    tokens: defaultdict[LexerState, list[int]]
    token_arrays: defaultdict[LexerState, list[np.ndarray]]
    suffixes: defaultdict[LexerState, list[bytes]]


class Splitter:
    """`first_bytes` says which bytes may follow a lexeme that ends with some restriction. By default, any."""

    def __init__(self, vocabulary: Vocabulary, first_bytes: Callable[[int], Iterable[int]] | None = None) -> None:
        self._vocabulary, self._first_bytes = vocabulary, first_bytes
        self._may_follow: dict[int, np.ndarray] = {}
        self.clear()

    def split(self, suffixes: Suffixes, state: LexerState) -> Split:
        """Where each suffix ends within the present lexeme, and where it can cross into the next."""
        split = self._splits.get((suffixes, state))
        if split is None:
            split = self._splits[suffixes, state] = self._sort(self._walk(self.trie(suffixes), state))
        return split

    def trie(self, suffixes: Suffixes) -> Trie:
        trie = self._tries.get(suffixes)
        if trie is None:
            trie = self._tries[suffixes] = Trie(self._vocabulary.symbols, self._vocabulary.owners, suffixes)
            self.cached_bytes += 3 * len(suffixes) + 500
        return trie

    def clear(self) -> None:
        self._splits: dict[tuple[Suffixes, LexerState], Split] = {}
        self._tries = {WHOLE: self._vocabulary.trie}
        self._table: _Table | None = None
        self.cached_bytes = 0

    def _walk(self, trie: Trie, state: LexerState) -> _Stops:
        """Down the trie while few tokens get through, and then all the suffixes that are left at once."""
        stops = _Stops(defaultdict(list), defaultdict(list), defaultdict(list))
        pending, left = deque([(trie, state)]), []
        steps = 0
        while pending:
            node, state = pending.popleft()
            row, steps = state.row, steps + 1
            # Few tokens begin within a character, however many bytes may come next there.
            if steps > _MOST_TRIE_STEPS or (len(row) > WIDE_FROM and len(node.suffixes) > 4 * FEW and min(row) < 0x80):
                left.append((node.suffixes, state))
                continue
            children = node.children
            for byte in row.keys() & children.keys():
                child, target = children[byte], row[byte]
                if child.tokens:
                    stops.tokens[target] += child.tokens
                if child.suffixes:
                    pending.append((child, target))
                    if target.emits:
                        stops.suffixes[target].append(child.suffixes)
        if left:
            # An interrupt must not leave a half-filled table behind.
            table, self._table = self._table or _Table(self._followers), None
            table.walk(left, self._vocabulary, stops)
            self._table = table if len(table) < _MOST_TABLE_ROWS else None
        return stops

    def _sort(self, stops: _Stops) -> Split:
        for state, tokens in stops.tokens.items():
            stops.token_arrays[state].append(np.array(tokens, dtype=np.int32))
        groups = [
            Group(state, parts[0] if len(parts) == 1 else np.concatenate(parts))
            for state, parts in stops.token_arrays.items()
        ]
        self.cached_bytes += 300 + sum([group.tokens.nbytes + 200 for group in groups])
        rests: dict[tuple[int, int], list[bytes]] = defaultdict(list)
        for state, suffixes in stops.suffixes.items():
            for ending in state.emits:
                rests[ending] += suffixes
        crossings = []
        for (terminal, restriction), suffixes in rests.items():
            places = np.frombuffer(b"".join(suffixes), dtype=np.int32)
            if self._first_bytes:
                places = places[self._followers(restriction).take(self._vocabulary.symbols.take(places))]
            if len(places):
                # Equal suffixes become one object, which is stored once and compared by identity.
                crossings.append(Lexeme(terminal, restriction, self.trie(_distinct(places).tobytes()).suffixes))
        return Split(groups, crossings)

    def _followers(self, restriction: int) -> np.ndarray:
        if restriction not in self._may_follow:
            flags = np.zeros(TOKEN_END + 1, dtype=bool)
            flags[list(self._first_bytes(restriction) if self._first_bytes else range(TOKEN_END))] = True
            self._may_follow[restriction] = flags
        return self._may_follow[restriction]


class _Table:
    """The lexer's states by number, so that NumPy can take a step in thousands of suffixes at once."""

    def __init__(self, followers: Callable[[int], np.ndarray]) -> None:
        self._followers = followers
        self._numbers: dict[LexerState, int] = {}
        self._states: dict[int, LexerState] = {}
        # [state, symbol]: the next state, and whether a token or a lexeme can end before that symbol.
        self._next, self._stops = _blank_rows(64)

    def __len__(self) -> int:
        return len(self._states)

    def walk(self, starts: list[tuple[bytes, LexerState]], vocabulary: Vocabulary, stops: _Stops) -> None:
        places = np.frombuffer(b"".join([suffixes for suffixes, _ in starts]), dtype=np.int32)
        numbers = np.array([self._number(state) for _, state in starts], dtype=np.int32)
        cells = numbers.repeat([len(suffixes) // 4 for suffixes, _ in starts]) * (TOKEN_END + 1)
        cells += vocabulary.symbols.take(places)
        found = []
        while True:
            states = self._step(cells)
            alive = np.flatnonzero(states != _DEAD)  # NumPy finds flags much faster than numbers
            places, states = places.take(alive) + 1, states.take(alive)
            if len(places) < FEW:
                break
            cells = states * (TOKEN_END + 1) + vocabulary.symbols.take(places)
            stopped = np.flatnonzero(self._stops.take(cells))
            found.append((states.take(stopped), places.take(stopped)))
        if found:
            stopped_in, stopped_at = map(np.concatenate, zip(*found, strict=True))
            self._add_stops(stopped_in, stopped_at, vocabulary, stops)
        for place, number in zip(places.tolist(), states.tolist(), strict=True):
            _finish_alone(place, self._states[number], vocabulary, stops)

    def _step(self, cells: np.ndarray) -> np.ndarray:
        states = self._next.take(cells)
        while (lowest := states.min(initial=_DEAD)) < _DEAD:
            unfilled = cells[states == lowest]
            if lowest == _UNKNOWN:
                for number in np.flatnonzero(np.bincount(unfilled // (TOKEN_END + 1))).tolist():
                    self._fill_row(number)
            else:
                for cell in set(unfilled.tolist()):
                    target = self._states[cell // (TOKEN_END + 1)].after(cell % (TOKEN_END + 1))
                    number = self._number(target) if target else _DEAD
                    self._next.put(cell, number)
            states = self._next.take(cells)
        return states

    def _fill_row(self, number: int) -> None:
        """A class such as `\\w` has hundreds of states within characters. Only those that tokens reach get rows."""
        edges = self._states[number].edges
        narrow = (
            [(members, target) for members, target in edges if min(members) < 0x80]
            if len(edges) > _MANY_EDGES
            else edges
        )
        targets = [self._number(target) for _, target in narrow]
        row = self._next[number]
        row[:] = _DEAD
        if len(narrow) < len(edges):
            row[0x80:TOKEN_END] = _PUT_OFF
        for (members, _), target in zip(narrow, targets, strict=True):
            row[np.frombuffer(members, dtype=np.uint8) if len(members) > 1 else members[0]] = target

    def _number(self, state: LexerState) -> int:
        number = self._numbers.get(state)
        if number is None:
            number = self._numbers[state] = len(self._states) + 1
            self._states[number] = state
            if number == len(self._next):
                self._next, self._stops = map(
                    np.concatenate, zip((self._next, self._stops), _blank_rows(number), strict=True)
                )
            for _, restriction in state.emits:
                self._stops[number] |= self._followers(restriction)
        return number

    def _add_stops(self, states: np.ndarray, places: np.ndarray, vocabulary: Vocabulary, stops: _Stops) -> None:
        keys = 2 * states + (vocabulary.symbols.take(places) == TOKEN_END)
        small = keys.astype(np.uint16) if len(self) < 2**15 else keys  # NumPy sorts these in linear time
        places, counts = places.take(small.argsort(kind="stable")), np.bincount(keys)
        present = np.flatnonzero(counts)
        ends = counts[present].cumsum().tolist()
        for key, first, last in zip(present.tolist(), [0, *ends], ends, strict=False):
            state, part = self._states[key // 2], places[first:last]
            if key % 2:
                stops.token_arrays[state].append(vocabulary.owners.take(part))
            else:
                stops.suffixes[state].append(part.tobytes())


def _distinct(places: np.ndarray) -> np.ndarray:
    """Sorted. Suffixes of one token can lead to the same place, and repeats would multiply from lexeme to lexeme."""
    places = np.sort(places)
    return places[np.append(True, places[1:] != places[:-1])] if len(places) > 1 else places


def _blank_rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    following = np.full((count, TOKEN_END + 1), _UNKNOWN, dtype=np.int32)
    stops = np.zeros((count, TOKEN_END + 1), dtype=bool)
    following[:, TOKEN_END], stops[:, TOKEN_END] = _DEAD, True
    return following, stops


def _finish_alone(place: int, first: LexerState, vocabulary: Vocabulary, stops: _Stops) -> None:
    symbols = vocabulary.symbols
    state: LexerState | None = first
    while state:
        symbol = symbols.item(place)
        if symbol == TOKEN_END:
            stops.tokens[state].append(vocabulary.owners.item(place))
            return
        if state.emits:
            stops.suffixes[state].append(np.int32(place).tobytes())
        state, place = state.after(symbol), place + 1
