"""The branches of the tree that no draw has taken yet. Drawing from them is sampling without replacement."""

import numpy as np

from exprgen.sampling.choices import Choices
from exprgen.sampling.prefixes import Draws


class Frontier:
    def __init__(self) -> None:
        self._parents: list[Draws] = []
        self._count = 0
        self._parts: list[list[np.ndarray]] = []  # row of a parent, token, and the branch's logprob and log_own

    def add(self, parents: Draws, choices: Choices, rows: np.ndarray, untaken: np.ndarray) -> None:
        """Each parent has a row of `choices`, and a row of flags for the tokens there that no draw took."""
        owners, columns = np.nonzero(untaken & (choices.log_probs[rows] > -np.inf))
        logprob = parents.logprob[owners] + choices.log_probs[rows[owners], columns]
        log_own = parents.log_own[owners] + choices.log_own(rows[owners], columns)
        self._parts.append([owners + self._count, choices.tokens[rows[owners], columns], logprob, log_own])
        self._parents.append(parents)
        self._count += len(parents)

    def take(self, count: int, rng: np.random.Generator) -> tuple[Draws, np.ndarray]:
        """Spread `count` draws by probability: the draws before their next token, and that token."""
        columns = rows, tokens, logprob, log_own = list(map(np.concatenate, zip(*self._parts, strict=True)))
        self._parents = [parents := Draws.joined(self._parents)]
        if not len(logprob):
            return parents[rows], tokens
        weights = np.exp(logprob - logprob.max())
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
        self._parts = [[np.delete(column, chosen) for column in columns]]
        taken = parents[rows[chosen]]
        taken.logprob, taken.log_own = logprob[chosen], log_own[chosen]
        taken.closed = rng.random(count) >= np.exp(taken.log_own)
        return taken, tokens[chosen]
