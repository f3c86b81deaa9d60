"""The distribution that is sampled: the mask, then temperature, top-k and top-p, in the order of generate()."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch

from exprgen.engine.automaton import Automaton, Mask
from exprgen.errors import ModelError, SettingError, require_count


class Request(NamedTuple):
    prompt: list[int]
    automaton: Automaton


class Draw(NamedTuple):
    tokens: tuple[int, ...]
    logprob: float


@dataclass(frozen=True)
class Settings:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    max_new_tokens: int = 128

    def __post_init__(self) -> None:
        if not isinstance(self.temperature, Real) or not 0 < self.temperature < math.inf:
            raise SettingError(
                f"temperature must be above 0, not {self.temperature!r}; for greedy decoding set top_k to 1"
            )
        if self.top_k is not None:
            require_count("top_k", self.top_k, 0)
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise SettingError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")

    def log_probs(
        self, logits: torch.Tensor, allowed: torch.Tensor, spared: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`spared` tokens survive top-k and top-p: rounding must not cut off a token that was really drawn."""
        scores = logits.double().masked_fill(~allowed, -math.inf)
        scores = (scores - scores.detach().amax(1, keepdim=True)) / self.temperature
        if self.top_k or (self.top_p or 1) < 1:
            ranked, order = scores.detach().sort(1, descending=True)
            if self.top_k and self.top_k < ranked.shape[1]:
                ranked = ranked.masked_fill(ranked < ranked[:, self.top_k - 1, None], -math.inf)
            cut = ranked.isneginf()
            if (self.top_p or 1) < 1:
                shares = ranked.softmax(1)
                cut |= shares.cumsum(1) - shares >= self.top_p  # type: ignore[operator]
            cut = cut.scatter(1, order, cut)
            scores = scores.masked_fill(cut if spared is None else cut & ~spared, -math.inf)
        return scores.log_softmax(1)


def tabulate(masks: Sequence[Mask]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that any of the masks allows, and for each mask a row of flags over just those."""
    distinct = {mask: index for index, mask in enumerate(dict.fromkeys(masks))}
    columns, places = np.unique(np.concatenate([mask.tokens for mask in distinct]), return_inverse=True)
    allowed = np.zeros((len(distinct), len(columns)), dtype=bool)
    allowed[np.arange(len(distinct)).repeat([len(mask.tokens) for mask in distinct]), places] = True
    return columns, allowed[[distinct[mask] for mask in masks]]


def pick(log_probs: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each entry of `rows`. A column of probability 0 cannot come out, however the sums round."""
    cumulative = np.exp(log_probs).cumsum(1)
    if not np.isfinite(cumulative[:, -1]).all():
        raise ModelError("the model's scores are not finite; its weights are damaged, or overflow in this dtype")
    cumulative = (cumulative / cumulative[:, -1:])[rows]
    return (cumulative <= rng.random((len(rows), 1))).sum(1)
