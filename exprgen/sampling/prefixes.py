"""The tree of prefixes, and the draws that wait in it. Both are columns of arrays, so a step costs little Python."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

ROOT = 0


class Prefixes:
    """A node is a number, which stands for a token after its parent's prefix. A parent's number is the lower.

    `prompts` has the nodes of each prompt. Prompts share what they have in common, except for their last tokens.
    """

    def __init__(self, prompts: Sequence[Sequence[int]]) -> None:
        self.size = 1
        self._hold(np.array([[ROOT], [-1], [-1], [0]], dtype=np.int32))
        paths, before = {}, np.zeros(0, dtype=int)
        for index in sorted(range(len(prompts)), key=lambda index: list(prompts[index][:-1])):
            tokens = np.array(prompts[index])
            length = min(len(before), len(tokens) - 1)
            shared = int(np.append(self.token[before[:length]] != tokens[:length], True).argmax())
            path = np.append(before[:shared], np.arange(self.size, self.size + len(tokens) - shared))
            self.add(np.append(ROOT, path)[shared:-1], tokens[shared:], np.arange(shared, len(tokens)))
            paths[index], before = path, path[:-1]
        self.prompts = [paths[index] for index in range(len(prompts))]
        self.prompt_ending_at = {int(path[-1]): path for path in self.prompts}
        self.prompt_nodes = self.size  # every later node is a token of some output

    def add(self, parents: np.ndarray, tokens: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """`positions` are needed only if some of the parents are among the new nodes."""
        new = slice(self.size, self.size + len(tokens))
        if new.stop > len(self.parent):
            self._hold(np.pad(self._columns, ((0, 0), (0, new.stop + 1024))))
        self.parent[new], self.token[new] = parents, tokens
        self.position[new] = self.position[parents] + 1 if positions is None else positions
        self.size = new.stop
        return np.arange(new.start, new.stop)

    def spell(self, nodes: np.ndarray, ancestors: np.ndarray) -> list[list[int]]:
        """The tokens that lead from each ancestor to its node."""
        lengths = self.position[nodes] - self.position[ancestors]
        ends = lengths.cumsum()
        flat, places, left = np.empty(lengths.sum(), dtype=np.int32), ends, lengths
        while (going := left > 0).any():
            nodes, places, left = nodes[going], places[going] - 1, left[going] - 1
            flat[places], nodes = self.token[nodes], self.parent[nodes]
        tokens = flat.tolist()
        return [tokens[start:end] for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]

    def _hold(self, columns: np.ndarray) -> None:
        self._columns = columns
        self.parent, self.token, self.position, self.slot = columns  # slot 0: not in the key-value cache


def starts_of_runs(values: np.ndarray) -> np.ndarray:
    """Flags for the values that differ from the one before."""
    flags = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=flags[1:])
    return flags


@dataclass(slots=True)
class Draws:
    """A row for each text that is being drawn. Those that have come to the same node are neighbours."""

    number: np.ndarray  # its place among the results
    request: np.ndarray
    node: np.ndarray
    state: np.ndarray  # as `States` numbers them
    logprob: np.ndarray
    log_own: np.ndarray  # the log of the chance that a draw comes to this node without being overruled by the budget
    closed: np.ndarray

    @staticmethod
    def joined(parts: Iterable[Draws]) -> Draws:
        return Draws(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: np.ndarray | slice) -> Draws:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:  # once, rather than for each column
            rows = rows.nonzero()[0]
        return Draws(*(column[rows] for column in self._columns()))

    def leaders(self) -> np.ndarray:
        """The first row at each node."""
        return starts_of_runs(self.node).nonzero()[0]

    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.number, self.request, self.node, self.state, self.logprob, self.log_own, self.closed
