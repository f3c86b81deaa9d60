"""The branches of the tree that no draw has taken yet. Drawing from them is sampling without replacement."""

import numpy as np

from exprgen.sampling.cache import Node


class Frontier:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # index of a node, token, log-probability

    def add(self, nodes: list[Node], tokens: np.ndarray, log_probs: np.ndarray) -> None:
        """`log_probs` has a row for each node, and -inf for each token that is taken or not allowed."""
        rows, columns = np.nonzero(log_probs > -np.inf)
        totals = np.array([node.logprob for node in nodes])[rows] + log_probs[rows, columns]
        self._parts.append((rows + len(self._nodes), tokens[columns], totals))
        self._nodes += nodes

    def take(self, count: int, rng: np.random.Generator) -> list[tuple[Node, int, float, int]]:
        """Spread `count` draws over the branches by probability: node, token, log-probability and number of draws."""
        nodes, tokens, totals = map(np.concatenate, zip(*self._parts, strict=True))
        if not len(totals):
            return []
        weights = np.exp(totals - totals.max())
        chosen, counts = np.unique(rng.choice(len(weights), count, p=weights / weights.sum()), return_counts=True)
        self._parts = [(np.delete(nodes, chosen), np.delete(tokens, chosen), np.delete(totals, chosen))]
        parents = [self._nodes[index] for index in nodes[chosen].tolist()]
        return list(zip(parents, tokens[chosen].tolist(), totals[chosen].tolist(), counts.tolist(), strict=True))
