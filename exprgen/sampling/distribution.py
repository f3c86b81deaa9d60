"""The distribution that is sampled: the mask, then temperature, top-k, top-p and min-p, in the order of generate()."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from exprgen.engine.guide import Mask
from exprgen.sampling.settings import Settings

_FIRST_RANKS = 256


def warped_log_probs(settings: Settings, scores: torch.Tensor, spared: torch.Tensor | None = None) -> torch.Tensor:
    """`scores` are masked already. `spared` tokens survive the cuts: rounding must not lose one that was drawn."""
    if settings.temperature != 1:
        temperature = max(settings.temperature, torch.finfo(scores.dtype).tiny)
        scores = (scores - scores.detach().amax(1, keepdim=True)) / temperature
    if (lowest := _lowest_kept(settings, scores.detach())) is not None:
        cut = scores < lowest
        scores = scores.masked_fill(cut if spared is None else cut & ~spared, -math.inf)
    return scores.log_softmax(1)


def tabulate(masks: Sequence[Mask]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that any of the masks allows, and for each mask a row of flags over just those."""
    distinct = {mask: index for index, mask in enumerate(dict.fromkeys(masks))}
    columns, places = np.unique(np.concatenate([mask.tokens for mask in distinct]), return_inverse=True)
    allowed = np.zeros((len(distinct), len(columns)), dtype=bool)
    allowed[np.arange(len(distinct)).repeat([len(mask.tokens) for mask in distinct]), places] = True
    return columns, allowed[[distinct[mask] for mask in masks]]


def _lowest_kept(settings: Settings, scores: torch.Tensor) -> torch.Tensor | None:
    """[rows, 1], or None if nothing is cut."""
    lowest = None
    if settings.top_k and settings.top_k < scores.shape[1]:
        lowest = scores.topk(settings.top_k, sorted=False).values.amin(1, keepdim=True)
    if settings.top_p is not None and settings.top_p < 1:
        kept = scores if lowest is None else scores.masked_fill(scores < lowest, -math.inf)
        edge = _edge_of_nucleus(kept, kept.logsumexp(1, keepdim=True), settings.top_p, _FIRST_RANKS)
        lowest = edge if lowest is None else lowest.maximum(edge)
    if settings.min_p:
        floor = scores.amax(1, keepdim=True) + math.log(settings.min_p)
        lowest = floor if lowest is None else lowest.maximum(floor)
    return lowest


def _edge_of_nucleus(scores: torch.Tensor, log_totals: torch.Tensor, share: float, ranks: int) -> torch.Tensor:
    """The lowest of the best scores that together reach `share`. It ranks more tokens only in the rows that need it."""
    ranked = scores.topk(min(ranks, scores.shape[1])).values
    short = (ranked - log_totals).exp().cumsum(1) < share
    edge = ranked.gather(1, short[:, :-1].sum(1, keepdim=True))
    if ranks < scores.shape[1] and (rows := short[:, -1]).any():
        edge[rows] = _edge_of_nucleus(scores[rows], log_totals[rows], share, 16 * ranks)
    return edge
