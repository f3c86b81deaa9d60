"""Draws tokens from a table of log-probabilities.

A draw's random numbers follow from its key and its length alone. So its tokens do not depend on what shares its batch,
on what was drafted, or on a budget that never overrules it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from exprgen.errors import ModelError

BLOCK = 256  # more columns than this are drawn in two stages: a block, and then a column in it

# Which of the random numbers of a token serves what. Drawing a column takes two.
_FIRST_CHOICE, _OBJECTION, _SECOND_CHOICE, _NUMBERS_PER_TOKEN = 0, 2, 3, 5
_RANDOM_BITS = 36  # so few that adding a row's number to a random number is exact


class Picks(NamedTuple):
    tokens: np.ndarray
    log_probs: np.ndarray
    log_own: np.ndarray
    closed: np.ndarray


class Choices:
    """The next token's distribution in some rows. All arrays are [rows, columns], with the tokens in rising order.

    `log_probs` are under the budget's mask, and `free_log_probs` under the grammar's alone; they are one array where
    the budget takes nothing away. A token is drawn under the grammar's mask. If its chance is p there and q under the
    budget's, it stays in a share min(1, q/p) of its draws. The others are overruled, and draw again from what q has in
    excess of p. That gives exactly q, and overrules the model as seldom as can be.
    """

    def __init__(self, tokens: np.ndarray, log_probs: np.ndarray, free_log_probs: np.ndarray, greedy: bool) -> None:
        self.tokens, self.log_probs, self._free_log_probs, self._greedy = tokens, log_probs, free_log_probs, greedy

    def draw(self, rows: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> Picks:
        counters = keys + (lengths * _NUMBERS_PER_TOKEN).astype(np.uint64)
        columns = self._best[rows] if self._greedy else self._free_lottery.draw(rows, counters + _FIRST_CHOICE)
        closed = np.zeros(len(rows), dtype=bool)
        if self._free_log_probs is not self.log_probs:
            if self._greedy:
                closed = self._free_log_probs.argmax(1)[rows] != columns
            else:
                stays = np.exp(np.minimum(self.log_probs[rows, columns] - self._free_log_probs[rows, columns], 0))
                if (closed := _uniform(counters + _OBJECTION) >= stays).any():
                    columns[closed] = self._draw_again(rows[closed], counters[closed] + _SECOND_CHOICE)
        log_probs = self.log_probs[rows, columns]
        _require_finite(log_probs)
        return Picks(self.tokens[rows, columns], log_probs, self.log_own(rows, columns), closed)

    def log_own(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The log of the share of these tokens' draws in which they were the model's own first choice."""
        if self._free_log_probs is self.log_probs:
            return np.zeros(len(rows))
        return np.minimum(self._free_log_probs[rows, columns] - self.log_probs[rows, columns], 0)

    def likeliest(self, rows: slice, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that each of these rows is most likely to take, and their chances."""
        if self._greedy:
            return np.take_along_axis(self.tokens[rows], self._best[rows, None], 1), np.ones((len(self._best[rows]), 1))
        log_probs, columns = torch.from_numpy(self.log_probs[rows]).topk(min(count, self.tokens.shape[1]))
        return np.take_along_axis(self.tokens[rows], columns.numpy(), 1), log_probs.exp().numpy()

    @cached_property
    def _best(self) -> np.ndarray:
        return self.log_probs.argmax(1)

    @cached_property
    def _free_lottery(self) -> _Lottery:
        return _Lottery(_exp(self._free_log_probs))

    def _draw_again(self, rows: np.ndarray, counters: np.ndarray) -> np.ndarray:
        distinct, rows = np.unique(rows, return_inverse=True)
        chances = _exp(self.log_probs[distinct])
        excess = np.maximum(chances - _exp(self._free_log_probs[distinct]), 0)
        # Rounding can leave no excess, if the budget took away next to nothing.
        return _Lottery(np.where(excess.any(1, keepdims=True), excess, chances)).draw(rows, counters)


class _Lottery:
    """A column of weight 0 cannot come out, however the sums round."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights
        if weights.shape[1] > BLOCK:
            weights = np.add.reduceat(weights, np.arange(0, weights.shape[1], BLOCK), axis=1)
        bounds = torch.from_numpy(weights).cumsum(1, dtype=torch.float64).numpy()
        _require_finite(totals := bounds[:, -1:].copy())
        bounds /= totals
        bounds += np.arange(len(bounds))[:, None]  # so that one sorted array serves every row
        self._bounds = bounds

    def draw(self, rows: np.ndarray, counters: np.ndarray) -> np.ndarray:
        picked = self._bounds.ravel().searchsorted(rows + _uniform(counters), "right") - rows * self._bounds.shape[1]
        if (width := self._weights.shape[1]) <= BLOCK:
            return picked
        columns = picked[:, None] * BLOCK + np.arange(BLOCK)
        block = self._weights[rows[:, None], np.minimum(columns, width - 1)] * (columns < width)
        return picked * BLOCK + _Lottery(block).draw(np.arange(len(rows)), counters + 1)


def new_keys(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**64, size=count, dtype=np.uint64)


def _uniform(counters: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each counter, by SplitMix64."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> (64 - _RANDOM_BITS)) * 2.0**-_RANDOM_BITS


def _exp(logs: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logs).exp().numpy()


def _require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ModelError("the model's scores are not finite; its weights are damaged, or overflow in this dtype")
