"""Mends a prompt that ends inside a token: the model writes the prompt's last token again, or a longer one."""

from collections import deque
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
import torch

from exprgen.engine.automaton import NO_BUDGET, Automaton, Mask, State
from exprgen.errors import ModelError


class _Position(NamedTuple):
    state: State
    lost: int  # of the one extra token that a healed batch gets: 1 unless it went on repeating the prompt's last


class Healing:
    """A guide for one prompt in a batch whose budget is one token larger. The state None comes before that token."""

    def __init__(self, automaton: Automaton, last_token: int) -> None:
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
        surplus = self.surplus(token) if token in self._first_mask(NO_BUDGET).tokens else b""
        return _Position(self.automaton.read(self.automaton.start, surplus), 1)

    def allowed(self, position: _Position | None, remaining: int) -> Mask:
        if position is None:
            return self._first_mask(remaining)
        return self.automaton.allowed(position.state, remaining - position.lost)

    def alive(self, position: _Position | None) -> bool:
        return position is None or self.automaton.alive(position.state)

    def check_budget(self, budget: int) -> None:
        self.automaton.check_budget(budget - 1)

    def also_ending_on(self, eos: Sequence[int]) -> "Healing":
        automaton = self.automaton.also_ending_on(eos)
        return self if automaton is self.automaton else Healing(automaton, self.last_token)

    def surplus(self, first_token: int) -> bytes:
        """The part of the first token that is output."""
        return self.vocabulary.pieces[first_token][len(self.piece) :]

    def _find_first_mask(self, remaining: int) -> Mask:
        tokens = np.unique(np.concatenate([[self.last_token], *self.automaton.openers(self.piece, remaining - 1)]))
        return Mask(tokens, self.last_token if len(tokens) == 1 else None, tokens.tobytes())


class MinimumAfterHealing:
    """generate() counts the repeated token toward `min_new_tokens`, so such rows must go on for one more."""

    def __init__(self, healings: Sequence[Healing], prompt_length: int, least: int) -> None:
        self._healings, self._prompt_length, self._least = healings, prompt_length, least

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.shape[1] == self._prompt_length + self._least:
            scores = scores.clone()
            for row, first_token in enumerate(input_ids[:, self._prompt_length].tolist()):
                healing = self._healings[row * len(self._healings) // len(input_ids)]
                if healing.heals and first_token == healing.last_token:
                    scores[row, list(healing.vocabulary.eos)] = -torch.inf
        return scores


class Streamer(Protocol):
    def put(self, value: torch.Tensor) -> None: ...
    def end(self) -> None: ...


class HealedStreamer:
    """Shows a streamer the whole prompts, and after them only the output's text."""

    def __init__(self, streamer: Streamer, prompts: torch.Tensor, healings: Sequence[Healing]) -> None:
        self._streamer, self._prompts, self._healings = streamer, prompts, healings
        self._queues: list[deque[int]] = []  # a row's first token can become none or several, so rows wait for others
        self._before_first_token = True

    def put(self, value: torch.Tensor) -> None:
        if not self._queues:
            self._queues = [deque() for _ in value]
            self._streamer.put(self._prompts.repeat_interleave(len(value) // len(self._prompts), 0))
            return
        for row, tokens in enumerate(value.view(len(self._queues), -1).tolist()):
            healing = self._healings[row * len(self._healings) // len(self._queues)]
            if self._before_first_token and healing.heals:
                tokens[:1] = _spell(healing.surplus(tokens[0]), healing.vocabulary.pieces)
            self._queues[row].extend(tokens)
        self._before_first_token = False
        while all(self._queues):
            self._put_column()

    def end(self) -> None:
        while any(self._queues):
            self._put_column()
        self._streamer.end()

    def _put_column(self) -> None:
        pad = self._healings[0].vocabulary.eos[0]
        self._streamer.put(torch.tensor([queue.popleft() if queue else pad for queue in self._queues]))


def _spell(text: bytes, pieces: list[bytes]) -> list[int]:
    """Tokens for part of a token, the longest first."""
    tokens = []
    while text:
        heads = [token for token, piece in enumerate(pieces) if piece and text.startswith(piece)]
        if not heads:
            raise ModelError(f"cannot stream {text!r}: the tokenizer has no token for its first byte")
        tokens.append(max(heads, key=lambda token: len(pieces[token])))
        text = text[len(pieces[tokens[-1]]) :]
    return tokens
