"""The tree of prefixes, and the draws that wait in it. Both are columns of arrays, so a step costs little Python."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

ROOT = 0


class Prefixes:
    """A node is a number, which stands for a token after its parent's prefix. A parent's number is the lower."""

    def __init__(self) -> None:
        self.size = 1
        self._hold(np.array([[ROOT], [0], [-1], [0]], dtype=np.int32))

    def add(self, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        new = slice(self.size, self.size + len(tokens))
        if new.stop > len(self.parent):
            self._hold(np.pad(self._columns, ((0, 0), (0, new.stop))))
        self.parent[new], self.token[new], self.position[new] = parents, tokens, self.position[parents] + 1
        self.size = new.stop
        return np.arange(new.start, new.stop)

    def add_prompts(self, prompts: Sequence[Sequence[int]]) -> np.ndarray:
        """The node of each prompt's last token. Prompts share the nodes before it."""
        ends = np.full(len(prompts), ROOT)
        for position in range(max(map(len, prompts)) - 1):
            rows = [row for row, prompt in enumerate(prompts) if position < len(prompt) - 1]
            distinct: dict[tuple[int, int], int] = {}
            places = [distinct.setdefault((ends.item(row), prompts[row][position]), len(distinct)) for row in rows]
            ends[rows] = self.add(*np.array(list(distinct)).T)[places]
        return self.add(ends, np.array([prompt[-1] for prompt in prompts]))

    def spell(self, nodes: np.ndarray, ancestors: np.ndarray) -> list[tuple[int, ...]]:
        """The tokens that lead from each ancestor to its node."""
        lengths = self.position[nodes] - self.position[ancestors]
        ends = lengths.cumsum()
        flat, places, left = np.empty(lengths.sum(), dtype=np.int32), ends, lengths
        while (going := left > 0).any():
            nodes, places, left = nodes[going], places[going] - 1, left[going] - 1
            flat[places], nodes = self.token[nodes], self.parent[nodes]
        tokens = tuple(flat.tolist())
        return [tokens[start:end] for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]

    def _hold(self, columns: np.ndarray) -> None:
        self._columns = columns
        self.parent, self.token, self.position, self.slot = columns  # slot 0: not in the key-value cache


@dataclass(slots=True)
class Branches:
    """Each row is a number of draws that have come to the same node."""

    node: np.ndarray
    request: np.ndarray
    state: np.ndarray
    mask: np.ndarray  # None once the text has ended
    logprob: np.ndarray
    log_own: np.ndarray  # the log of the chance that the budget has not overruled the model so far
    draws: np.ndarray

    @staticmethod
    def joined(parts: Iterable["Branches"]) -> "Branches":
        return Branches(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Branches":
        return Branches(*(column[rows] for column in self._columns()))

    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.node, self.request, self.state, self.mask, self.logprob, self.log_own, self.draws
