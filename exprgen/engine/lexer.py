"""The lexer is an automaton over bytes, whose states are made as they are first met.

Lark's terminals (`lalr/scanners.py`) and terms (`terms/`) both say where each *character* leads. This module spells
those steps in UTF-8, and the splitter then runs the vocabulary through either kind alike.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from exprgen.engine.alphabet import Alphabet, Partial

# The cost of a byte that has no token of its own. A smaller byte bound thus counts only bytes that do have one.
UNSPELLABLE = 2**24

Edges = list[tuple[bytes, "LexerState"]]  # each next state, with all the bytes that lead to it


class LexerState:
    """A place within a lexeme, or before one. It compares by identity."""

    __slots__ = ("_edges", "_row", "emits", "least", "whole")

    def __init__(self, emits: tuple[tuple[int, int], ...], least: float = 0) -> None:
        self.emits = emits  # the ways in which the lexeme can end here: a terminal and a follow restriction
        self.whole = bool(emits)
        self.least = least  # it needs at least so many more characters
        self._edges: Edges | None = None
        self._row: dict[int, LexerState] | None = None

    @property
    def edges(self) -> Edges:
        edges = self._edges
        if edges is None:
            edges = self._edges = self.find_edges()
        return edges

    @property
    def row(self) -> dict[int, LexerState]:
        """The state after each byte that may come next."""
        row = self._row
        if row is None:
            row = {}
            for members, target in self.edges:
                row.update(dict.fromkeys(members, target))
            self._row = row
        return row

    def after(self, byte: int) -> LexerState | None:
        return (self._row or self.row).get(byte)

    def run(self, text: bytes, at: int) -> tuple[LexerState | None, int]:
        """Reads a byte or more from `at`, but never past a place where the lexeme may end. Also says how far."""
        state: LexerState | None = self
        while state:
            state, at = (state._row or state.row).get(text[at]), at + 1
            if at == len(text) or (state and state.whole):
                break
        return state, at

    def find_edges(self) -> Edges:
        raise NotImplementedError

    def forget(self) -> None:
        """Lets go of the states that follow. They are made again if they are needed."""
        self._edges = self._row = None


class WithinCharacter(LexerState):
    """After some bytes of a multi-byte character. `targets` has the next state for each class that it may still be."""

    __slots__ = ("_partial", "_targets")

    def __init__(self, partial: Partial, targets: tuple[LexerState | None, ...]) -> None:
        super().__init__((), 1 + min(target.least for target in targets if target))
        self._partial, self._targets = partial, targets

    def find_edges(self) -> Edges:
        return _spelt(self._partial.edges, dict(zip(self._partial.classes, self._targets, strict=True)))


def wide_edges(alphabet: Alphabet, targets: Mapping[int, LexerState | None]) -> Edges:
    """The edges for the first bytes of multi-byte characters, given the state after each class of characters."""
    return _spelt(alphabet.leads(), targets) if any(map(targets.get, alphabet.wide)) else []


def joined(edges: Iterable[tuple[bytes, LexerState | None]]) -> Edges:
    """One edge for each state, and none for bytes that lead nowhere."""
    members: dict[LexerState, bytes] = {}
    for more, target in edges:
        if target and more:
            members[target] = members.get(target, b"") + more
    return [(each, target) for target, each in members.items()]


def _spelt(steps: Iterable[tuple[bytes, Partial | int]], targets: Mapping[int, LexerState | None]) -> Edges:
    return joined(
        (members, targets.get(step) if isinstance(step, int) else _within(step, tuple(map(targets.get, step.classes))))
        for members, step in steps
    )


@lru_cache(maxsize=2**16)
def _within(partial: Partial, targets: tuple[LexerState | None, ...]) -> LexerState | None:
    return WithinCharacter(partial, targets) if any(targets) else None
