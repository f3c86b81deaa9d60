"""The branches of the tree that no draw has taken yet. Drawing from them is sampling without replacement."""

import numpy as np

from exprgen.sampling.distribution import Choices
from exprgen.sampling.prefixes import Branches


class Frontier:
    def __init__(self) -> None:
        self._parents: list[Branches] = []
        self._count = 0
        self._parts: list[list[np.ndarray]] = []  # row of a parent, token, and the branch's logprob and log_own

    def add(self, parents: Branches, untaken: Choices) -> None:
        """`untaken` has a row for each parent, and -inf for each token that is taken or not allowed."""
        places = rows, columns = np.nonzero(untaken.log_probs > -np.inf)
        totals = parents.logprob[rows] + untaken.log_probs[places], parents.log_own[rows] + untaken.log_own[places]
        self._parts.append([rows + self._count, untaken.tokens[columns], *totals])
        self._parents.append(parents)
        self._count += len(parents)

    def take(self, count: int, rng: np.random.Generator) -> tuple[Branches, np.ndarray]:
        """Spread `count` draws by probability: the branches before their next token, and that token."""
        columns = rows, tokens, totals, log_own = list(map(np.concatenate, zip(*self._parts, strict=True)))
        self._parents = [parents := Branches.joined(self._parents)]
        if not len(totals):
            return parents[rows], tokens
        weights = np.exp(totals - totals.max())
        chosen, counts = np.unique(rng.choice(len(weights), count, p=weights / weights.sum()), return_counts=True)
        self._parts = [[np.delete(column, chosen) for column in columns]]
        taken = parents[rows[chosen]]
        taken.logprob, taken.log_own, taken.draws = totals[chosen], log_own[chosen], counts
        return taken, tokens[chosen]
