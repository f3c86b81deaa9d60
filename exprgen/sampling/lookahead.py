"""Adds the likeliest next nodes to a pass. A draw that reaches one goes on without another pass."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exprgen.sampling.drafter import Drafter, Place, PromptIndex
from exprgen.sampling.prefixes import Prefixes
from exprgen.sampling.states import ENDED, FREE, States


class Row(NamedTuple):
    """A node whose next token a pass will score."""

    node: int
    state: int
    remaining: int
    request: int
    origin: int  # the row of waiting draws that leads here


class Lookahead:
    """For one pass. `rows` starts as those of the waiting draws, and `places` has each as the drafter sees it."""

    def __init__(
        self, tree: Prefixes, states: States, drafter: Drafter, prompts: Callable[[int], PromptIndex], rows: list[Row]
    ) -> None:
        self._tree, self._states, self._drafter, self.rows = tree, states, drafter, rows
        self.links: dict[tuple[int, int], int] = {}  # a row and a token give the row that they lead to
        nodes = np.array([row.node for row in rows])
        lasts = zip(rows, tree.token[tree.parent[nodes]].tolist(), tree.token[nodes].tolist(), strict=True)
        self.places = [
            Place(states.mask(row.state, row.remaining), before_last, last, prompts(row.request))
            for row, before_last, last in lasts
        ]
        self._positions = tree.position[nodes].tolist()
        self._new_nodes: list[tuple[int, int, int]] = []  # parent, token, position

    def grow(self, draws: list[int], room: int, pass_cost: int) -> None:
        """Takes a draft while that raises the useful tokens that the pass is expected to give for its cost.

        `draws` is how many wait in each first row, and `room` how many tokens may be added.
        """
        useful, cost = float(len(self.rows)), pass_cost + len(self.rows)
        drafts: list[tuple[float, float, int, int]] = []  # minus the chance of any draw, that of one draw, row, token

        def offer(row: int, chance: float) -> None:
            for token, share in self._drafter.likely(self.places[row]).items():
                needed = 1 - (1 - min(chance * share, 1)) ** draws[self.rows[row].origin]
                if needed * cost > useful:
                    heapq.heappush(drafts, (-needed, chance * share, row, token))

        for row in range(len(self.rows)):
            offer(row, 1)
        while drafts and -drafts[0][0] * cost > useful:
            minus_needed, chance, row, token = heapq.heappop(drafts)
            if length := self._follow(row, token, room):
                useful, cost, room = useful - minus_needed * length, cost + length, room - length
                offer(len(self.rows) - 1, chance)
        if self._new_nodes:
            self._tree.add(*np.array(self._new_nodes).T)

    def _follow(self, index: int, token: int, room: int) -> int:
        """Adds the row after this token and any forced ones, and says how many tokens that took."""
        row, place, states = self.rows[index], self.places[index], self._states
        tokens, state = [token], states.after(row.state, token)
        while states.forced[state] != FREE:
            tokens.append(states.forced[state])
            state = states.after(state, tokens[-1])
        if state == ENDED or len(tokens) > room:
            return 0
        node, position = row.node, self._positions[index]
        for each in tokens:
            position += 1
            self._new_nodes.append((node, each, position))
            node = self._tree.size + len(self._new_nodes) - 1
        remaining = row.remaining - len(tokens)
        self.links[index, token] = len(self.rows)
        self.rows.append(Row(node, state, remaining, row.request, row.origin))
        self.places.append(Place(states.mask(state, remaining), [place.last, *tokens][-2], tokens[-1], place.prompt))
        self._positions.append(position)
        return len(tokens)
