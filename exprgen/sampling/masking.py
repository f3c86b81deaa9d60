"""Applies masks to scores."""

import math
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import torch

from exprgen.engine.guide import Mask
from exprgen.errors import ModelError
from exprgen.models.devices import to_device

_SPARSE_UP_TO = 2000
_MAX_DENSE_MASKS = 256
_MAPPED_FROM = 2**20
# A score this low is a ban. `remove_invalid_values` writes the lowest float, which a temperature turns back into -inf.
_BANNED = -1e30


class Masker:
    """It never changes its input, which generate() reads again."""

    def __init__(self) -> None:
        self._spare: list[np.ndarray] = []

    def __call__(self, scores: torch.Tensor, masks: Sequence[Mask]) -> torch.Tensor:
        require_scored(masks, scores.shape[1])
        masked = self._empty_like(scores)
        banned = _BANNED if scores.dtype is torch.float32 else max(_BANNED, torch.finfo(scores.dtype).min)
        if scores.is_cpu and scores.dtype is torch.float32 and not scores.requires_grad:
            lowest = _mask_row_by_row(scores.numpy(), masks, masked.numpy())
        else:
            lowest = _mask_in_few_calls(scores, masks, masked)
        if lowest <= banned:
            # An earlier processor may have banned every legal token. The grammar wins, and they tie.
            for row in (masked.amax(1) <= banned).nonzero().flatten().tolist():
                masked[row, masks[row].tokens] = 0
        return masked

    def _empty_like(self, scores: torch.Tensor) -> torch.Tensor:
        """A new block of this size costs more in page faults than the masking, so reuse one once it is free."""
        if not scores.is_cpu or scores.nbytes < _MAPPED_FROM:
            return torch.empty_like(scores, memory_format=torch.contiguous_format)
        block = None
        with suppress(IndexError):  # no test before the pop: another thread may take the last block in between
            block = self._spare.pop()
        if block is None or len(block) != scores.nbytes:
            block = np.empty(scores.nbytes, dtype=np.uint8)
        del self._spare[1:]
        lent = block.view()
        weakref.finalize(lent, self._spare.append, block)
        return torch.from_numpy(lent).view(scores.dtype).view(scores.shape)


def _mask_row_by_row(scores: np.ndarray, masks: Sequence[Mask], masked: np.ndarray) -> float:
    """A call costs NumPy a tenth of what it costs torch. Returns the least score of each row's first legal token."""
    lowest = math.inf
    for row, mask in enumerate(masks):
        own, result, tokens = scores[row], masked[row], mask.tokens
        if len(tokens) > _SPARSE_UP_TO:
            np.minimum(own, _ceiling_on_host(mask, len(own)), out=result)
        else:
            result.fill(-math.inf)
            result[tokens] = own[tokens]
        lowest = min(lowest, own.item(tokens.item(0)))
    return lowest


def _mask_in_few_calls(scores: torch.Tensor, masks: Sequence[Mask], masked: torch.Tensor) -> float:
    """The same for a GPU, and for types that NumPy lacks."""
    width = scores.shape[1]
    dense = [row for row, mask in enumerate(masks) if len(mask.tokens) > _SPARSE_UP_TO]
    for first, last in zip([-1, *dense], [*dense, len(masks)], strict=True):
        if last > first + 1:
            masked[first + 1 : last].fill_(-math.inf)
    for row in dense:
        torch.minimum(scores[row], ceiling(masks[row], width, scores.dtype, scores.device), out=masked[row])
    # One token stands in for each dense row, so that the least score covers it too.
    tokens = [mask.tokens if len(mask.tokens) <= _SPARSE_UP_TO else mask.tokens[:1] for mask in masks]
    offsets = np.arange(0, len(masks) * width, width).repeat([len(row) for row in tokens])
    places = torch.from_numpy(np.concatenate(tokens) + offsets).to(scores.device)
    kept = scores.reshape(-1).gather(0, places)  # Apple's GPUs have neither take nor put_
    masked.view(-1).scatter_(0, places, kept)
    return kept.min().item()


def mask_in_place(scores: torch.Tensor, masks: Sequence[Mask], rows: Sequence[int] | None = None) -> torch.Tensor:
    """With a mask for each of `rows`, or for every row."""
    ceilings = [ceiling(mask, scores.shape[1], scores.dtype, scores.device) for mask in masks]
    if scores.is_cpu:
        for row, own in zip(range(len(scores)) if rows is None else rows, ceilings, strict=True):
            scores[row].clamp_max_(own)
    elif rows is None:  # on a GPU, a call for each row would cost more than this copy
        scores.clamp_max_(torch.stack(ceilings))
    else:
        chosen = to_device(np.array(rows), scores.device)
        scores[chosen] = scores[chosen].clamp_max_(torch.stack(ceilings))
    return scores


def require_scored(masks: Sequence[Mask], width: int) -> None:
    if (highest := max([mask.tokens.item(-1) for mask in set(masks)])) >= width:
        raise ModelError(
            f"the grammar allows token {highest}, but the model scores only {width}; resize its embeddings"
        )


@lru_cache(maxsize=_MAX_DENSE_MASKS)
def ceiling(mask: Mask, width: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(_ceiling_on_host(mask, width)).to(device, dtype)


@lru_cache(maxsize=_MAX_DENSE_MASKS)
def _ceiling_on_host(mask: Mask, width: int) -> np.ndarray:
    bounds = np.full(width, -np.inf, dtype=np.float32)
    bounds[mask.tokens] = np.inf
    return bounds
