"""Adds the likeliest next nodes to a pass. A draw that reaches one goes on without another pass."""

import heapq
from collections.abc import Callable
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from exprgen.sampling.drafter import Drafter, Place, PromptIndex
from exprgen.sampling.prefixes import Prefixes
from exprgen.sampling.states import ENDED, FREE, States

NOT_RUN = -1  # in place of a row
_PROBED_ROWS = 24
_SURE = 0.75
_SURE_TOKENS_BEFORE_GAP = 3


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
        self.scouts = range(0)  # rows that are run only for what the model says there
        nodes = np.array([row.node for row in rows])
        parents = tree.parent[nodes]
        recent = tree.token[np.stack([tree.parent[parents], parents, nodes], 1)].tolist()
        self.places = [
            Place(states.mask(row.state, row.remaining), row.state, tuple(tokens), prompts(row.request))
            for row, tokens in zip(rows, recent, strict=True)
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

        stride = max(1, len(self.rows) // _PROBED_ROWS)
        for first in range(stride):
            for row in range(first, len(draws), stride):
                offer(row, 1)
            if len(drafts) < _PROBED_ROWS // 8:  # too few to be worth asking about the other rows
                break
        while drafts and -drafts[0][0] * cost > useful:
            minus_needed, chance, row, token = heapq.heappop(drafts)
            if length := self._follow(row, token, room):
                useful, cost, room = useful - minus_needed * length, cost + length, room - length
                offer(len(self.rows) - 1, chance)
        if sum(draws) == 1:
            self._scout(min(room, 2 * pass_cost))
        if self._new_nodes:
            self._tree.add(*np.array(self._new_nodes).T)

    @cached_property
    def columns(self) -> np.ndarray:
        """The fields of the rows, once they have grown."""
        return np.array(self.rows).T

    def onward(self, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The row that each token leads to."""
        steps = zip(rows.tolist(), tokens.tolist(), strict=True)
        return np.fromiter(map(self.links.get, steps, repeat(NOT_RUN)), int, len(rows))

    def _scout(self, room: int) -> None:
        """Runs on along the likeliest text, through guesses that are surely wrong, to ask about the gaps behind them.

        In a record, the model names the right city even after a wrong name. The next pass can then draft every field.
        """
        first, nodes = len(self.rows), len(self._new_nodes)
        row, seen, worthwhile, credit = 0, set(), (first, nodes), 0
        while (chances := self._drafter.likely(place := self.places[row])) and (place.state, place.recent) not in seen:
            seen.add((place.state, place.recent))
            token = max(chances, key=chances.__getitem__)
            if chances[token] >= _SURE:
                credit += 1
            else:
                # Without known text between the gaps, what the model says depends too much on the wrong guesses.
                if row >= first and credit >= _SURE_TOKENS_BEFORE_GAP:
                    worthwhile = len(self.rows), len(self._new_nodes)
                credit = 0
            if (row, token) not in self.links and not self._follow(row, token, room - len(self._new_nodes) + nodes):
                break
            row = self.links[row, token]
        end, nodes = worthwhile
        del self.rows[end:], self.places[end:], self._positions[end:], self._new_nodes[nodes:]
        self.links = {step: row for step, row in self.links.items() if row < end}
        self.scouts = range(first, end)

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
        self.places.append(Place(states.mask(state, remaining), state, (*place.recent, *tokens)[-3:], place.prompt))
        self._positions.append(position)
        return len(tokens)
