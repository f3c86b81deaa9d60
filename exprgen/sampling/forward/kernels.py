"""Two ways to compute attention over a tree. Each token reads the cache slots in its row of `paths`, zeros apart.

A layer's cache is [tiles, keys or values, key heads, slots of the tile, head size], so that one head's keys lie
together. The kernels see it as a matrix with a row for each key and each value. They take queries as
[heads, tokens, head size], and give [tokens, heads, head size].
"""

import warnings
from functools import lru_cache
from typing import NamedTuple

import torch
from torch.nn import functional

SLOTS_PER_TILE = 256


class Heads(NamedTuple):
    queries: int
    keys: int  # fewer than the queries where a group of them shares its keys and values
    size: int

    def cache_rows(self, slots: torch.Tensor) -> torch.Tensor:
        """[keys or values, key heads, slots]"""
        first_head = slots + slots // SLOTS_PER_TILE * ((2 * self.keys - 1) * SLOTS_PER_TILE)
        offsets = torch.arange(2 * self.keys, device=slots.device, dtype=slots.dtype) * SLOTS_PER_TILE
        return first_head + offsets.view(2, -1, 1)


class SparseAttention:
    """For the CPU: two sparse products that read a float32 cache where it lies, and multiply no masked pair.

    `trunk` has the slots that every token reads besides those in `paths`. They take two dense products instead.
    """

    def __init__(self, paths: torch.Tensor, trunk: torch.Tensor, heads: Heads, cache_rows: int) -> None:
        self._trunk_rows, self._trunk_length, self._key_heads = (
            heads.cache_rows(trunk).flatten(),
            len(trunk),
            heads.keys,
        )
        paths = functional.pad(paths[:, paths.amax(0) != 0], (len(trunk), 0))  # a column of scores for each slot
        places = paths.flatten().nonzero().flatten()
        keys = heads.cache_rows(paths.flatten()[places])[0]
        self._keys = keys.repeat_interleave(heads.queries // heads.keys, 0).flatten()
        self._first_value = heads.keys * SLOTS_PER_TILE
        lengths = paths.count_nonzero(1).repeat(heads.queries)
        self._starts = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
        self._places = places.expand(heads.queries, -1)
        self._scores = paths.new_full((heads.queries, *paths.shape), -torch.inf, dtype=torch.float32)
        _silence_beta_notice()
        self._pairs = torch.sparse_csr_tensor(
            self._starts,
            self._keys,
            self._scores.new_zeros(len(self._keys)),
            (len(lengths), cache_rows),
            device="cpu",
            check_invariants=False,  # a row's keys are in the order of the text, not of their slots
        )

    def __call__(self, query: torch.Tensor, cache: torch.Tensor, scale: float, cap: float | None) -> torch.Tensor:
        heads, count, size = query.shape
        queries = query.float().reshape(-1, size)
        torch.sparse.sampled_addmm(self._pairs, queries, cache.T, beta=0, alpha=scale, out=self._pairs)
        self._scores.view(heads, -1).scatter_(1, self._places, soft_capped(self._pairs.values(), cap).view(heads, -1))
        if length := self._trunk_length:
            keys, values = cache.index_select(0, self._trunk_rows).view(2, self._key_heads, length, size)
            trunk_scores = queries.view(self._key_heads, -1, size) @ (keys * scale).mT
            self._scores[:, :, :length] = soft_capped(trunk_scores, cap).view(heads, count, length)
        weights = self._scores.softmax(2)
        mixed = functional.embedding_bag(
            self._keys,
            cache[self._first_value :],
            self._starts,
            mode="sum",
            per_sample_weights=weights.view(heads, -1).gather(1, self._places).flatten(),
            include_last_offset=True,
        )
        if length:
            by_key_head = weights.view(self._key_heads, -1, weights.shape[2])[:, :, :length]
            mixed.view(self._key_heads, -1, size).baddbmm_(by_key_head, values)
        return mixed.view(heads, count, size).transpose(0, 1).to(query.dtype)


class BlockAttention:
    """Dense attention from each block of neighbours to a copy of the union of their ancestors, with no host sync.

    `paths` is [blocks, tokens of a block, depth], and `keys` must be at least `widest_union(paths)`.
    """

    def __init__(self, paths: torch.Tensor, heads: Heads, keys: int, dtype: torch.dtype) -> None:
        blocks, tokens, _ = paths.shape
        slots = paths.mT.flatten(1)
        columns = _needs_column(paths).mT.flatten(1).cumsum(1) * (slots != 0)  # column 0 takes the zeros
        context = columns.new_zeros(blocks, keys).scatter_(1, columns, slots.long())
        self._rows, self._heads = heads.cache_rows(context.flatten()).flatten(), heads
        bias = columns.new_full((blocks, tokens, keys), -torch.inf, dtype=dtype)
        bias.scatter_(2, columns.view(blocks, -1, tokens).mT, 0.0)
        # Padding must see something, or it would write NaN to its slot.
        bias[:, :, 0].masked_fill_(paths.amax(2) != 0, -torch.inf)
        # The queries that share a key head count as more tokens of one head, so no key is copied twice.
        self._bias = bias.repeat(1, heads.queries // heads.keys, 1).unsqueeze(1)

    def __call__(self, query: torch.Tensor, cache: torch.Tensor, scale: float, cap: float | None) -> torch.Tensor:
        blocks, _, _, keys = self._bias.shape
        heads, key_heads, size = self._heads
        context = cache.index_select(0, self._rows).to(query.dtype)
        key, value = context.view(2, key_heads, blocks, keys, size).transpose(1, 2).unbind()
        query = query.view(heads, blocks, -1, size).transpose(0, 1).reshape(blocks, key_heads, -1, size)
        if cap is None:
            mixed = functional.scaled_dot_product_attention(query, key, value, self._bias, scale=scale)
        else:
            mixed = (soft_capped(query @ key.mT * scale, cap) + self._bias).softmax(3) @ value
        return mixed.reshape(blocks, heads, -1, size).transpose(1, 2).flatten(0, 1)


def widest_union(paths: torch.Tensor) -> int:
    return int(_needs_column(paths).sum((1, 2)).max()) + 1


def soft_capped(scores: torch.Tensor, cap: float | None) -> torch.Tensor:
    return scores if cap is None else (scores / cap).tanh() * cap


def _needs_column(paths: torch.Tensor) -> torch.Tensor:
    """Where a slot differs from that of the token before it in the block."""
    return (paths != functional.pad(paths, (0, 0, 1, -1))) & (paths != 0)


@lru_cache
def _silence_beta_notice() -> None:
    """torch gives it once a process, with the first sparse tensor."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()
