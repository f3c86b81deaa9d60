"""Mends a prompt that ends inside a token: the model writes the prompt's last token again, or a longer one."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from exprgen.engine.guide import NO_BUDGET, Guide, Mask, TextGuide
from exprgen.engine.masks import masks_of


class _Position(NamedTuple):
    state: Any  # the automaton's
    lost: int  # of the one extra token that a healed batch gets: 1 unless it went on repeating the prompt's last


class Healing(Guide[_Position | None]):
    """For one prompt in a batch whose budget is one token larger. The state None comes before that token."""

    def __init__(self, automaton: TextGuide[Any], last_token: int) -> None:
        self.automaton, self.vocabulary, self.last_token = automaton, automaton.vocabulary, last_token
        self.piece = self.vocabulary.pieces[last_token]
        self._first_mask = cache(self._find_first_mask)
        # The grammar alone decides this. If the budget did, it could change the answer unnoticed.
        self.heals = self._first_mask(NO_BUDGET).only is None
        self.start = None if self.heals else _Position(automaton.start, 1)

    def advance(self, position: _Position | None, token: int) -> _Position:
        if position is not None:
            return _Position(self.automaton.advance(position.state, token), position.lost)
        if token == self.last_token:
            return _Position(self.automaton.start, 0)
        overhang = self.overhang(token) if token in self._first_mask(NO_BUDGET).tokens else b""
        return _Position(self.automaton.read(self.automaton.start, overhang), 1)

    def allowed(self, position: _Position | None, remaining: int) -> Mask:
        if position is None:
            return self._first_mask(remaining)
        return self.automaton.allowed(position.state, remaining - position.lost)

    def ample_budget(self, position: _Position | None) -> int:
        return NO_BUDGET if position is None else self.automaton.ample_budget(position.state) + position.lost

    def alive(self, position: _Position | None) -> bool:
        return position is None or self.automaton.alive(position.state)

    def check_budget(self, budget: int) -> None:
        self.automaton.check_budget(budget - 1)

    def also_ending_on(self, eos: Sequence[int]) -> Healing:
        automaton = self.automaton.also_ending_on(eos)
        return self if automaton is self.automaton else Healing(automaton, self.last_token)

    def overhang(self, first_token: int) -> bytes:
        """The part of the first token that is output."""
        return self.vocabulary.pieces[first_token][len(self.piece) :]

    def _find_first_mask(self, remaining: int) -> Mask:
        openers = self.automaton.openers(self.piece, remaining - 1) if self.piece else []
        return masks_of(self.vocabulary).of([self.last_token, *openers])
