"""Feeds a transformers streamer as generate() does: the prompts, and then one token for every row at a time."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

import torch

from exprgen.engine.healing import Healing
from exprgen.errors import ModelError


class Streamer(Protocol):
    def put(self, value: torch.Tensor) -> None: ...
    def end(self) -> None: ...


class RowStreamer:
    """Shows the whole prompts, even healed ones, and after them only the outputs' text.

    generate() calls `put`, and our own loop `begin` and `add`.
    """

    def __init__(self, streamer: Streamer, prompts: torch.Tensor, healings: Sequence[Healing]) -> None:
        self._streamer, self._prompts, self._healings = streamer, prompts, healings
        self._eos = healings[0].vocabulary.eos
        self._queues: list[deque[int]] = []  # rows go at their own pace, and wait here for the others
        self._unstarted: set[int] = set()
        self._going: set[int] = set()

    def put(self, value: torch.Tensor) -> None:
        if self._queues:
            self.add(range(len(self._queues)), value.view(len(self._queues), -1).tolist())
        else:
            self.begin(len(value))

    def begin(self, rows: int) -> None:
        self._queues, self._unstarted, self._going = [deque() for _ in range(rows)], set(range(rows)), set(range(rows))
        self._streamer.put(self._prompts.repeat_interleave(rows // len(self._prompts), 0))

    def add(self, rows: Sequence[int], new_tokens: list[list[int]]) -> None:
        for row, tokens in zip(rows, new_tokens, strict=True):
            if tokens[-1] in self._eos:
                self._going.discard(row)
            healing = self._healings[row * len(self._healings) // len(self._queues)]
            if row in self._unstarted and healing.heals:
                tokens = _spell(healing.overhang(tokens[0]), healing.vocabulary.pieces) + tokens[1:]
            self._unstarted.discard(row)
            self._queues[row].extend(tokens)
        while self._going and all(self._queues[row] for row in self._going):
            self._put_column()

    def end(self) -> None:
        while any(self._queues):
            self._put_column()
        self._streamer.end()

    def _put_column(self) -> None:
        column = [queue.popleft() if queue else self._eos[0] for queue in self._queues]
        self._streamer.put(torch.tensor(column, device="cpu"))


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
