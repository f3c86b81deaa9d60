"""The key-value cache: one slot for each node of the tree of prefixes. Nothing is copied when rows fork or finish."""

from typing import NamedTuple

import numpy as np
import torch

from exprgen.sampling.forward.step import Step
from exprgen.sampling.prefixes import ROOT, Prefixes

_FIRST_LIMIT = 4096
_PAGE = 32  # positions
REMEMBERED_PROMPTS = 64


class CachedPrompt(NamedTuple):
    """The start of an earlier prompt, whose keys and values are still in these slots."""

    tokens: list[int]
    slots: np.ndarray


class Slots:
    """Hands out the cache's slots. Slot 0 takes the padding. A node has a slot only if its parent has.

    The tree's first prompts must be the `cached` ones.
    """

    _free: np.ndarray

    def __init__(self, tree: Prefixes, capacity: int, cached: list[CachedPrompt], keep_all: bool = False) -> None:
        self._tree, self._capacity = tree, capacity
        self.most_rows = capacity  # how many texts can go on at once without pushing one another out
        self._owners = np.full(capacity, ROOT, dtype=np.int32)
        # A slot lists its ancestors only within its own page of positions, or memory would grow as the length squared.
        self._in_page = np.zeros((capacity, _PAGE), dtype=np.int32)
        self._before_page = np.zeros(capacity, dtype=np.int32)
        for prompt, nodes in zip(cached, tree.prompts, strict=False):
            nodes = nodes[:-1]
            new = tree.slot[nodes] == 0
            self._assign(nodes[new], prompt.slots[new])
        # Reusing a few slots is cheaper than touching new memory, unless finished prefixes will be needed again.
        self._limit = capacity if keep_all else min(capacity, max(_FIRST_LIMIT, self.highest + 1))
        self._keep(self._owners != ROOT)

    @property
    def highest(self) -> int:
        """The last slot in use."""
        return int(np.flatnonzero(self._owners != ROOT).max(initial=0))

    def reserve(self, count: int, waiting: np.ndarray) -> None:
        """Free `count` slots, keeping what the first waiting nodes build on. What is dropped is computed again."""
        if len(self._free) >= count:
            return
        rows, room = len(waiting), self._capacity - count
        # Leave some room, and drop rows in large steps, or every pass would come here.
        while (held := int((needed := self._ancestors(waiting[:rows])).sum())) > room * 7 // 8 and rows > 1:
            rows = min(self.most_rows, rows * 2 // 3)
            self.most_rows = rows
        if held < room // 2:
            self.most_rows = min(2 * self.most_rows, self._capacity)
        spare = room // 4  # for prompts that no row needs any more
        for nodes in self._tree.prompts[: -REMEMBERED_PROMPTS - 1 : -1]:
            slots = self._tree.slot[nodes]
            if (extra := int(np.count_nonzero(~needed[slots]))) <= min(spare, room // 2 - held):
                needed[slots], spare, held = True, spare - extra, held + extra
        self._limit = max(self._limit, min(self._capacity, 2 * (held + count)))
        self._keep(needed)

    def missing(self, nodes: np.ndarray, limit: int) -> tuple[np.ndarray, int]:
        """The first `limit` nodes that have to run to reach `nodes`, and how many of `nodes` they reach."""
        tree, count = self._tree, len(nodes)
        rows, found = np.arange(count), []
        prompts: list[tuple[int, int]] = []  # a row, and the end of its prompt, which has not run yet
        while len(rows):
            lacking = tree.slot[nodes] == 0
            in_prompt = lacking & (nodes < tree.prompt_nodes)
            prompts += zip(rows[in_prompt].tolist(), nodes[in_prompt].tolist(), strict=True)
            rows, nodes = rows[lacking ^ in_prompt], nodes[lacking ^ in_prompt]
            found.append(rows << 32 | nodes)
            nodes = tree.parent[nodes]
        listed: set[int] = set()
        for row, end in sorted(prompts):
            if len(listed) > limit:
                break
            path = tree.prompt_ending_at[end]
            path = path[tree.slot[path] == 0]
            listed.update(path.tolist())
            found.append(row << 32 | path)
        steps = np.sort(np.concatenate(found))
        rows, nodes = steps >> 32, steps & (2**32 - 1)
        firsts = np.sort(np.unique(nodes, return_index=True)[1])
        return nodes[firsts[:limit]], int(rows[firsts[limit]]) if len(firsts) > limit else count

    def admit(self, nodes: np.ndarray, wanted: np.ndarray) -> Step:
        """Give slots to the nodes that `missing` listed. `wanted` must be among them."""
        tree = self._tree
        slots, self._free = self._free[: len(nodes)], self._free[len(nodes) :]
        self._assign(nodes, slots)
        picked = np.searchsorted(slots, tree.slot[wanted])  # free slots are kept in order
        parts = tree.token[nodes], tree.position[nodes], slots, self._paths(nodes), picked
        return Step(*map(torch.from_numpy, parts))

    def texts(self, nodes: np.ndarray) -> np.ndarray:
        """[nodes, depth]: the tokens up to each node that has a slot, then -1."""
        return self._tree.token[self._owners[self._paths(nodes)]]

    def cached_prompts(self) -> list[CachedPrompt]:
        """What the cache holds of the last prompts, the newest last."""
        tree, found = self._tree, {}
        for nodes in reversed(tree.prompts):
            nodes = nodes[:-1][tree.slot[nodes[:-1]] != 0]
            if len(nodes) and nodes[-1] not in found:
                found[nodes[-1]] = CachedPrompt(tree.token[nodes].tolist(), tree.slot[nodes])
                if len(found) == REMEMBERED_PROMPTS:
                    break
        return list(found.values())[::-1]

    def still_holds(self, earlier: list[CachedPrompt]) -> bool:
        now = self.cached_prompts()
        return [each.slots.tolist() for each in now] == [each.slots.tolist() for each in earlier]

    def _assign(self, nodes: np.ndarray, slots: np.ndarray) -> None:
        tree = self._tree
        self._owners[slots], tree.slot[nodes] = nodes, slots
        in_page, parents = tree.position[nodes] % _PAGE, tree.slot[tree.parent[nodes]]
        # In the order of the positions within a page, each parent's list is ready before its children copy it.
        order = in_page.astype(np.uint8).argsort(kind="stable")
        ends = np.bincount(in_page).cumsum().tolist()
        for place, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if end > first:
                own, above = slots[order[first:end]], parents[order[first:end]]
                lists = self._in_page.take(above if place else np.zeros_like(own), 0)
                lists[:, place] = own
                self._in_page[own] = lists
                self._before_page[own] = self._before_page[above] if place else above

    def _paths(self, nodes: np.ndarray) -> np.ndarray:
        slots, positions = self._tree.slot[nodes], self._tree.position[nodes]
        depth, last_pages = int(positions.max()) + 1, positions // _PAGE
        pages = np.zeros((len(nodes), -(-depth // _PAGE)), dtype=np.int32)  # the last ancestor in each page
        for page in reversed(range(pages.shape[1])):
            reached = last_pages >= page
            pages[:, page] = slots * reached
            slots = np.where(reached, self._before_page[slots], slots)
        return self._in_page.take(pages, 0).reshape(len(nodes), -1)[:, :depth]

    def _ancestors(self, nodes: np.ndarray) -> np.ndarray:
        """A flag for each slot: whether one of these nodes builds on it."""
        tree, needed = self._tree, np.zeros(self._capacity, dtype=bool)
        while (lacking := (tree.slot[nodes] == 0) & (nodes >= tree.prompt_nodes)).any():
            nodes = np.where(lacking, tree.parent[nodes], nodes)
        slots = tree.slot[nodes]
        for end in np.unique(nodes[slots == 0]).tolist():  # a prompt that has run in part
            needed[tree.slot[tree.prompt_ending_at[end]]] = True
        while len(slots := slots[slots != 0]):
            needed[self._in_page.take(slots, 0)] = True
            slots = np.unique(self._before_page[slots])
        needed[0] = True
        return needed

    def _keep(self, needed: np.ndarray) -> None:
        self._free = np.flatnonzero(~needed[1 : self._limit]) + 1
        self._tree.slot[self._owners[self._free]] = 0
        self._owners[self._free] = ROOT
