"""The attention of one forward pass: it stores the new keys and values, and gives each token to a kernel."""

from collections.abc import Callable

import numpy as np
import torch

from exprgen.sampling.forward.kernels import BlockAttention, Heads, SparseAttention, widest_union
from exprgen.sampling.forward.step import Step

TOKENS_PER_BLOCK = 16

# Rough costs on a CPU, in units of one query and one key in the dense kernel.
_SPARSE_PAIR = 4
_COPY_OF_KEY = 24  # for each key head
_DENSE_CALL, _SPARSE_CALL = 40_000, 60_000
_MIXING = 40  # for each query, where several kernels share a pass
_SHORTEST_TRUNK = 16
_MOST_TRUNK_PAIRS = 2**17  # past this, its scores no longer fit in the processor's cache

Kernel = Callable[[torch.Tensor, torch.Tensor, float, float | None], torch.Tensor]


class TreeAttention:
    """With `block_keys`, every shape is fixed in advance, as a GPU needs. Without, it follows the tree's shape."""

    def __init__(self, step: Step, heads: Heads, cache: torch.Tensor, block_keys: int | None) -> None:
        self._step, self._heads, self._cache, self._block_keys = step, heads, cache, block_keys
        self._new_rows = heads.cache_rows(step.slots.long()).flatten()
        self._kernels: dict[int | None, Kernel] = {}  # by sliding window

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,
        keys_and_values: torch.Tensor,
        scale: float,
        window: int | None,
        cap: float | None,
    ) -> torch.Tensor:
        cache = self._cache[layer]
        cache.index_copy_(0, self._new_rows, keys_and_values.view(-1, self._heads.size).to(cache.dtype))
        if window not in self._kernels:
            self._kernels[window] = self._kernel(self._step.visible(window), query.dtype)
        return self._kernels[window](query, cache, scale, cap)

    def _kernel(self, paths: torch.Tensor, dtype: torch.dtype) -> Kernel:
        if self._block_keys is not None:
            return BlockAttention(in_blocks(paths), self._heads, self._block_keys, dtype)
        trunk = _trunk_length(paths.numpy())
        runs = _dense_runs(paths.numpy(), trunk, self._heads)
        blocks = [paths[None, run] for run in runs]
        kernels: list[Kernel] = [BlockAttention(block, self._heads, widest_union(block), dtype) for block in blocks]
        parts: list[slice | torch.Tensor] = list(runs)
        left = paths.new_ones(len(paths), dtype=torch.bool)
        for run in runs:
            left[run] = False
        if len(rows := left.nonzero().flatten()):
            parts.append(rows)
            kernels.append(SparseAttention(paths[rows, trunk:], paths[0, :trunk], self._heads, self._cache.shape[1]))
        if len(kernels) == 1:
            return kernels[0]

        def attend(query: torch.Tensor, cache: torch.Tensor, scale: float, cap: float | None) -> torch.Tensor:
            mixed = query.new_empty(len(paths), self._heads.queries, self._heads.size)
            for tokens, kernel in zip(parts, kernels, strict=True):
                mixed[tokens] = kernel(query[:, tokens], cache, scale, cap)
            return mixed

        return attend


def in_blocks(paths: torch.Tensor) -> torch.Tensor:
    return paths.unflatten(0, (-1, TOKENS_PER_BLOCK))


def _trunk_length(paths: np.ndarray) -> int:
    """How many first ancestors all the tokens share, if they are enough to pay for products of their own."""
    real = paths[paths.any(1)]
    length = int(np.append(((real != real[0]) | (real == 0)).any(0), True).argmax())
    return length if length >= _SHORTEST_TRUNK and len(real) * length <= _MOST_TRUNK_PAIRS else 0


def _dense_runs(paths: np.ndarray, trunk: int, heads: Heads) -> list[slice]:
    """The runs of neighbours that share so many ancestors that the dense kernel is cheaper for them than the sparse.

    A run is tried whole, and then cut in two where neighbours share least.
    """
    present = paths != 0
    depths = present.sum(1)
    shared = np.append(0, (present[1:] & (paths[1:] == paths[:-1])).sum(1))  # with the token before
    sparse_costs = heads.queries * (trunk + _SPARSE_PAIR * np.maximum(depths - trunk, 0))
    pairs_before, shared_before, sparse_before = (
        np.append(0, counts.cumsum()).tolist() for counts in (depths, shared, sparse_costs)
    )

    def dense_cost(first: int, end: int) -> int:
        union = pairs_before[end] - pairs_before[first] - (shared_before[end] - shared_before[first + 1])
        return _DENSE_CALL + union * (_COPY_OF_KEY * heads.keys + heads.queries * (end - first))

    def cheapest(first: int, end: int) -> tuple[int, list[slice]]:
        sparse, dense = sparse_before[end] - sparse_before[first], dense_cost(first, end)
        best: tuple[int, list[slice]] = (dense, [slice(first, end)]) if dense < sparse else (sparse, [])
        if best[0] > 2 * _DENSE_CALL and end - first > 1:
            quarter = max(1, (end - first) // 4)  # cuts near the middle keep the recursion shallow
            cut = first + quarter + int(shared[first + quarter : end - quarter + 1].argmin())
            (left_cost, left), (right_cost, right) = cheapest(first, cut), cheapest(cut, end)
            if left_cost + right_cost < best[0]:
                return left_cost + right_cost, left + right
        return best

    cost, runs = cheapest(0, len(paths))
    plans = [
        (dense_cost(0, len(paths)), [slice(0, len(paths))]),
        (sparse_before[-1] + _SPARSE_CALL, []),
        (cost + _SPARSE_CALL + _MIXING * heads.queries * len(paths), runs),
    ]
    return min(plans, key=lambda plan: plan[0])[1]
