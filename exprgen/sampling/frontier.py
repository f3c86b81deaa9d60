"""The branches of the tree that no draw has taken yet. Drawing from them is sampling without replacement."""

import numpy as np

from exprgen.sampling.prefixes import Branches


class Frontier:
    def __init__(self) -> None:
        self._parents: list[Branches] = []
        self._count = 0
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # row of a parent, token, log-probability

    def add(self, parents: Branches, tokens: np.ndarray, log_probs: np.ndarray) -> None:
        """`log_probs` has a row for each parent, and -inf for each token that is taken or not allowed."""
        rows, columns = np.nonzero(log_probs > -np.inf)
        self._parts.append((rows + self._count, tokens[columns], parents.logprob[rows] + log_probs[rows, columns]))
        self._parents.append(parents)
        self._count += len(parents)

    def take(self, count: int, rng: np.random.Generator) -> tuple[Branches, np.ndarray]:
        """Spread `count` draws by probability: the branches before their next token, and that token."""
        rows, tokens, totals = map(np.concatenate, zip(*self._parts, strict=True))
        self._parents = [parents := Branches.joined(self._parents)]
        if not len(totals):
            return parents[rows], tokens
        weights = np.exp(totals - totals.max())
        chosen, counts = np.unique(rng.choice(len(weights), count, p=weights / weights.sum()), return_counts=True)
        self._parts = [(np.delete(rows, chosen), np.delete(tokens, chosen), np.delete(totals, chosen))]
        taken = parents[rows[chosen]]
        taken.logprob, taken.draws = totals[chosen], counts
        return taken, tokens[chosen]
