"""The distribution that is sampled: the mask, then temperature, top-k and top-p, in the order of generate()."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from exprgen.engine.guide import Mask, narrowed_rows
from exprgen.errors import ModelError
from exprgen.sampling.settings import Settings


def warped_log_probs(
    settings: Settings, logits: torch.Tensor, allowed: torch.Tensor, spared: torch.Tensor | None = None
) -> torch.Tensor:
    """`spared` tokens survive top-k and top-p: rounding must not cut off a token that was really drawn."""
    scores = logits.double().masked_fill(~allowed, -math.inf)
    scores = (scores - scores.detach().amax(1, keepdim=True)) / settings.temperature
    if settings.top_k or (settings.top_p or 1) < 1:
        ranked, order = scores.detach().sort(1, descending=True)
        if settings.top_k and settings.top_k < ranked.shape[1]:
            ranked = ranked.masked_fill(ranked < ranked[:, settings.top_k - 1, None], -math.inf)
        cut = ranked.isneginf()
        if (settings.top_p or 1) < 1:
            shares = ranked.softmax(1)
            cut |= shares.cumsum(1) - shares >= settings.top_p  # type: ignore[operator]
        cut = cut.scatter(1, order, cut)
        scores = scores.masked_fill(cut if spared is None else cut & ~spared, -math.inf)
    return scores.log_softmax(1)


@dataclass(slots=True)
class Choices:
    """The next token's distribution in some rows, over just the tokens that any of them may take.

    Think of a token as drawn under the grammar's mask, and drawn again only if the budget objects. If its chance is p
    under that mask and q under the budget's, it was the model's own first choice in a share min(1, p/q) of its draws.
    `log_own` is the logarithm of that share: 0 wherever the budget takes nothing away.
    """

    tokens: np.ndarray
    log_probs: np.ndarray  # [rows, tokens]
    log_own: np.ndarray  # [rows, tokens]

    def __getitem__(self, rows: np.ndarray | slice) -> "Choices":
        return Choices(self.tokens, self.log_probs[rows], self.log_own[rows])


def weigh(
    settings: Settings, masks: list[Mask], grammar_masks: list[Mask], logits_of: Callable[[np.ndarray], torch.Tensor]
) -> Choices:
    narrowed = narrowed_rows(masks, grammar_masks)
    tokens, allowed = tabulate(masks + [grammar_masks[row] for row in narrowed])
    logits, flags = logits_of(tokens), torch.from_numpy(allowed)
    log_probs = warped_log_probs(settings, logits, flags[: len(masks)]).numpy()
    log_own = np.zeros(log_probs.shape)
    if narrowed:
        unbudgeted = warped_log_probs(settings, logits[narrowed], flags[len(masks) :]).numpy()
        with np.errstate(invalid="ignore"):  # a token that neither mask allows gives NaN, which fmin skips
            log_own[narrowed] = np.fmin(unbudgeted - log_probs[narrowed], 0)
    return Choices(tokens, log_probs, log_own)


def draw_closed(log_own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whether the budget overruled the model, for texts with these sums of `Choices.log_own`."""
    closed = log_own < 0
    closed[closed] = rng.random(closed.sum()) >= np.exp(log_own[closed])
    return closed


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
