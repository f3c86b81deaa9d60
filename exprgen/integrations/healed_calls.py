"""Hides the extra token of a healed prompt from the parts of generate() that would count it or show it."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

import torch

from exprgen.engine.healing import Healing
from exprgen.errors import ModelError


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
                tokens[:1] = _spell(healing.overhang(tokens[0]), healing.vocabulary.pieces)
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
