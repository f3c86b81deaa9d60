"""Guesses the next tokens, so that they can be run ahead: the model will do what it did last time in a like place."""

from collections.abc import Sequence

import numpy as np

from exprgen.engine.guide import Mask


class Drafter:
    """Masks are told apart by content: a full automaton makes them anew, and that must not change a seeded run."""

    def __init__(self) -> None:
        self._seen: dict[tuple[bytes, int] | bytes, tuple[np.ndarray, np.ndarray]] = {}

    def learn(self, masks: Sequence[Mask], lasts: Sequence[int], tokens: np.ndarray, log_probs: np.ndarray) -> None:
        for mask, last, row in zip(masks, lasts, log_probs, strict=True):
            self._seen[mask.content] = self._seen[mask.content, last] = tokens, row

    def likely(self, mask: Mask, last: int, least: float) -> list[tuple[float, int]]:
        """Chances above `least`, with their tokens, from what followed this mask and if possible this last token."""
        seen = self._seen.get((mask.content, last)) or self._seen.get(mask.content)
        tokens = seen[0] if seen else mask.tokens
        shares = np.exp(seen[1]) if seen else np.full(len(tokens), 1 / len(tokens))
        return list(zip(shares[shares > least].tolist(), tokens[shares > least].tolist(), strict=True))
