"""The key-value cache: one slot for each node of the tree of prefixes. Nothing is copied when rows fork or finish."""

import numpy as np
import torch

from exprgen.sampling.forward.attention import Step
from exprgen.sampling.prefixes import ROOT, Prefixes

_FIRST_LIMIT = 4096


class Slots:
    """Hands out the cache's slots. Slot 0 takes the padding."""

    def __init__(self, tree: Prefixes, capacity: int, longest: int, keep_all: bool) -> None:
        self._tree, self._capacity = tree, capacity
        # Reusing a few slots is cheaper than touching new memory, unless finished prefixes will be needed again.
        limit = capacity if keep_all else min(capacity, _FIRST_LIMIT)
        self._paths = np.zeros((limit, longest), dtype=np.int32)  # for each slot, those of its ancestors and its own
        self._owners = np.full(limit, ROOT, dtype=np.int32)
        self._free = np.arange(1, limit)

    def reserve(self, count: int, waiting: np.ndarray) -> None:
        """Free `count` slots, keeping what the waiting nodes build on if it fits. What is dropped is computed again."""
        if len(self._free) >= count:
            return
        while (lacking := self._lacks_slot(waiting)).any():
            waiting = np.where(lacking, self._tree.parent[waiting], waiting)
        needed = np.zeros(len(self._owners), dtype=bool)
        needed[self._paths[self._tree.slot[waiting], : self._tree.position[waiting].max() + 1]] = True
        wanted = int(needed.sum()) + count
        if (more := min(self._capacity, wanted * 3 // 2) - len(needed)) > 0:
            self._paths = np.pad(self._paths, ((0, more), (0, 0)))
            self._owners, needed = np.pad(self._owners, (0, more)), np.pad(needed, (0, more))
        if wanted >= len(needed):
            needed[:] = False
        self._keep(needed)

    @property
    def highest(self) -> int:
        """The last slot in use."""
        return int(np.flatnonzero(self._owners != ROOT).max(initial=0))

    def prune(self, leaves: np.ndarray) -> None:
        """Cut the tree back to what it was when these nodes had just been added together."""
        self._keep((self._owners != ROOT) & (self._owners < leaves[0]))
        self._tree.size = leaves[-1] + 1

    def missing(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What has to run to reach `nodes`, in their order, and for each such node the first row that needs it."""
        rows, levels = np.arange(len(nodes)), []
        while len(nodes):
            lacking = self._lacks_slot(nodes)
            rows, nodes = rows[lacking], nodes[lacking]
            levels.append(rows * self._tree.size + nodes)
            nodes = self._tree.parent[nodes]
        rows, nodes = np.divmod(np.sort(np.concatenate(levels)), self._tree.size)
        firsts = np.sort(np.unique(nodes, return_index=True)[1])
        return nodes[firsts], rows[firsts]

    def admit(self, nodes: np.ndarray, wanted: np.ndarray) -> Step:
        """Give slots to the nodes that `missing` listed. `wanted` must be among them."""
        tree, paths = self._tree, self._paths
        slots, self._free = np.split(self._free, [len(nodes)])
        self._owners[slots] = nodes
        parents, positions, rows = tree.parent[nodes], tree.position[nodes], np.arange(len(nodes))
        while len(rows):
            later = self._lacks_slot(parents[rows])
            ready, rows = rows[~later], rows[later]
            paths[slots[ready]] = paths[tree.slot[parents[ready]]]
            paths[slots[ready], positions[ready]] = tree.slot[nodes[ready]] = slots[ready]
        picked = np.searchsorted(slots, tree.slot[wanted])  # free slots are kept in order
        parts = tree.token[nodes], positions, slots, paths[slots, : positions.max() + 1], picked
        return Step(*map(torch.from_numpy, parts))

    def _lacks_slot(self, nodes: np.ndarray) -> np.ndarray:
        return (self._tree.slot[nodes] == 0) & (nodes != ROOT)

    def _keep(self, needed: np.ndarray) -> None:
        self._free = np.flatnonzero(~needed[1:]) + 1
        self._tree.slot[self._owners[self._free]] = 0
        self._owners[self._free] = ROOT
