"""Attention over a tree: each token reads the cache slots of its own ancestors. One kernel for each kind of device."""

import warnings
from functools import lru_cache
from typing import NamedTuple

import torch
from torch.nn import functional

SLOTS_PER_TILE = 256
QUERIES_PER_BLOCK = 16


class Step(NamedTuple):
    """The T tokens of one forward pass. Padding is all zeros."""

    tokens: torch.Tensor  # [T]
    positions: torch.Tensor  # [T]
    slots: torch.Tensor  # [T], where their keys and values go
    paths: torch.Tensor  # [T, depth], the slots of each token's ancestors and its own, then zeros
    wanted: torch.Tensor  # the tokens whose logits are needed


class SparseAttention:
    """For the CPU: two sparse products that read a float32 cache where it lies, and multiply no masked pair.

    The cache is [tiles, keys or values, heads, slots of the tile, head width], so that one head's keys lie together.
    """

    def __init__(self, step: Step, heads: int, capacity: int) -> None:
        count, depth = step.paths.shape
        self._tiles, self._in_tile = step.slots // SLOTS_PER_TILE, step.slots % SLOTS_PER_TILE
        places = (torch.arange(depth, device="cpu") <= step.positions[:, None]).flatten().nonzero().flatten()
        slots = step.paths.flatten()[places]
        first_head = slots + slots // SLOTS_PER_TILE * ((2 * heads - 1) * SLOTS_PER_TILE)
        self._keys = (first_head + slots.new_tensor(range(heads))[:, None] * SLOTS_PER_TILE).flatten()
        self._starts = functional.pad((step.positions + 1).repeat(heads).cumsum(0, dtype=torch.int32), (1, 0))
        self._places = places.expand(heads, -1)
        self._scores = slots.new_full((heads, count, depth), -torch.inf, dtype=torch.float32)
        _silence_beta_notice()
        self._pairs = torch.sparse_csr_tensor(
            self._starts,
            self._keys,
            self._scores.new_zeros(len(self._keys)),
            (heads * count, 2 * heads * capacity),
            device="cpu",
            check_invariants=False,  # a row's keys are in the order of the text, not of their slots
        )

    def __call__(self, projected: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        heads, count, _ = self._scores.shape
        parts = projected.float().view(count, 3 * heads, -1)
        size = parts.shape[2]
        cache.view(-1, 2 * heads, SLOTS_PER_TILE, size)[self._tiles, :, self._in_tile] = parts[:, heads:]
        rows, queries = cache.view(-1, size), parts[:, :heads].transpose(0, 1).reshape(-1, size)
        torch.sparse.sampled_addmm(self._pairs, queries, rows.T, beta=0, alpha=size**-0.5, out=self._pairs)
        self._scores.view(heads, -1).scatter_(1, self._places, self._pairs.values().view(heads, -1))
        weights = self._scores.softmax(2).view(heads, -1).gather(1, self._places).flatten()
        mixed = functional.embedding_bag(
            self._keys,
            rows[heads * SLOTS_PER_TILE :],
            self._starts,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return mixed.view(heads, count, size).transpose(0, 1).reshape(count, -1).to(projected.dtype)


class BlockAttention:
    """For a GPU: dense attention from each block of neighbours to the union of their ancestors, with no host sync.

    The cache is [slots, keys or values, heads, head width]. `keys` must be at least `widest_union(step)`.
    """

    def __init__(self, step: Step, heads: int, keys: int, dtype: torch.dtype) -> None:
        slots, firsts = _by_block(step)
        blocks = len(slots)
        columns = firsts.flatten(1).cumsum(1) * (slots.flatten(1) != 0)  # column 0 takes the padding
        self._context = columns.new_zeros(blocks, keys).scatter_(1, columns, slots.flatten(1).long()).flatten()
        bias = columns.new_full((blocks, QUERIES_PER_BLOCK, keys), -torch.inf, dtype=dtype)
        bias.scatter_(2, columns.view_as(slots).mT, 0.0)
        # Padding must see something, or it would write NaN to its slot.
        bias[:, :, 0].masked_fill_(step.slots.view(blocks, -1) != 0, -torch.inf)
        self._bias, self._slots, self._heads = bias.unsqueeze(1), step.slots, heads

    def __call__(self, projected: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        blocks, _, queries, keys = self._bias.shape
        width = projected.shape[1] // 3
        cache.index_copy_(0, self._slots, projected[:, width:])
        key, value = cache.index_select(0, self._context).view(blocks, keys, 2, self._heads, -1).permute(2, 0, 3, 1, 4)
        query = projected[:, :width].view(blocks, queries, self._heads, -1).transpose(1, 2)
        return functional.scaled_dot_product_attention(query, key, value, self._bias).transpose(1, 2).reshape(-1, width)


def widest_union(step: Step) -> int:
    return int(_by_block(step)[1].sum((1, 2)).max()) + 1


def _by_block(step: Step) -> tuple[torch.Tensor, torch.Tensor]:
    """[blocks, depth, queries]: the slots, and where one differs from the previous query's, and so needs a column."""
    slots = step.paths.unflatten(0, (-1, QUERIES_PER_BLOCK)).mT
    return slots, (slots != functional.pad(slots, (1, -1))) & (slots != 0)


@lru_cache
def _silence_beta_notice() -> None:
    """torch gives it once a process, with the first sparse tensor."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()
