"""The key-value cache: one slot for each node of the tree of prefixes. Nothing is copied when rows fork or finish."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from exprgen.sampling.gpt2 import Step

QUERIES_PER_BLOCK = 16
_FIRST_LIMIT = 4096


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A token after a prefix."""

    parent: "Node | None"
    token: int
    position: int
    slot: int = 0  # 0 while its keys and values are not in the cache
    state: Any = None
    logprob: float = 0.0


class Slots:
    """Hands out the cache's slots. Slot 0 takes the padding."""

    def __init__(self, capacity: int, longest: int, keep_all: bool) -> None:
        self._capacity = capacity
        # Reusing a few slots is cheaper than touching fresh memory, unless finished prefixes will be needed again.
        self._limit = capacity if keep_all else min(capacity, _FIRST_LIMIT)
        self._paths = np.zeros((capacity, longest), dtype=np.int32)  # for each slot, those of its ancestors and its own
        self._owners: dict[int, Node] = {}
        self._free = list(range(self._limit - 1, 0, -1))

    def reserve(self, count: int, waiting: Iterable[Node]) -> None:
        """Free `count` slots, keeping what the waiting nodes build on if it fits. What is dropped is computed again."""
        if len(self._free) >= count:
            return
        needed = np.zeros(self._capacity, dtype=bool)
        needed[self._paths[list({_cached_slot(node) for node in waiting})]] = True
        wanted = int(needed.sum()) + count
        self._limit = max(self._limit, min(self._capacity, wanted * 3 // 2))
        if wanted >= self._limit:
            needed[:] = False
        self._release(needed)

    def forget(self) -> None:
        if self._owners:
            self._release(np.zeros(self._capacity, dtype=bool))

    def admit(self, node: Node, admitted: list[Node]) -> None:
        """Give slots to the node and its uncached ancestors, and list them, oldest first."""
        chain = []
        ancestor: Node | None = node
        while ancestor is not None and not ancestor.slot:
            chain.append(ancestor)
            ancestor = ancestor.parent
        above, paths = 0 if ancestor is None else ancestor.slot, self._paths
        for link in reversed(chain):
            link.slot = slot = self._free.pop()
            self._owners[slot] = link
            paths[slot] = paths[above]
            paths[slot, link.position] = above = slot
            admitted.append(link)

    def step(self, nodes: Sequence[Node], wanted: Sequence[Node]) -> Step:
        """Neighbours in `nodes` share most ancestors, so a block of them reads few slots for each token."""
        queries = min(len(nodes), QUERIES_PER_BLOCK)
        padding = [(0, 0, 0)] * (-len(nodes) % queries)
        tokens, positions, slots = np.array(
            [(node.token, node.position, node.slot) for node in nodes] + padding
        ).T.copy()
        blocks = len(slots) // queries
        paths = self._paths[slots, : positions.max() + 1]
        rows, depths = np.nonzero(np.arange(paths.shape[1]) <= positions[:, None])
        keys, places = np.unique(rows // queries * self._capacity + paths[rows, depths], return_inverse=True)
        block_of, members = np.divmod(keys, self._capacity)
        columns = np.arange(len(keys)) - np.searchsorted(block_of, block_of)
        context = np.zeros((blocks, -(-(columns.max() + 1) // 16) * 16), dtype=np.int64)
        context[block_of, columns] = members
        visible = np.zeros((len(slots), context.shape[1]), dtype=bool)
        visible[rows, columns[places]] = True
        row_of = {node: row for row, node in enumerate(nodes)}
        picked = np.array([row_of[node] for node in wanted] + [0] * (-len(wanted) % queries))
        return Step(
            *map(torch.from_numpy, (tokens, positions, slots, context, visible.reshape(blocks, queries, -1), picked))
        )

    def _release(self, needed: np.ndarray) -> None:
        self._free = (np.flatnonzero(~needed[1 : self._limit])[::-1] + 1).tolist()
        for slot in self._free:
            if (owner := self._owners.pop(slot, None)) is not None:
                owner.slot = 0


def _cached_slot(node: Node | None) -> int:
    while node is not None and not node.slot:
        node = node.parent
    return 0 if node is None else node.slot
