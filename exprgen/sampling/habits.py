"""What the model did last time in a like place, as a guess at what it will do next."""

from collections.abc import Sequence

import numpy as np

from exprgen.engine.automaton import Mask


class Habits:
    """Masks are told apart by content: a full automaton makes them anew, and that must not change a seeded run."""

    def __init__(self) -> None:
        self._seen: dict[tuple[bytes, int] | bytes, tuple[np.ndarray, np.ndarray]] = {}

    def learn(self, masks: Sequence[Mask], lasts: Sequence[int], tokens: np.ndarray, log_probs: np.ndarray) -> None:
        for mask, last, row in zip(masks, lasts, log_probs, strict=True):
            self._seen[mask.content] = self._seen[mask.content, last] = tokens, row

    def likely(self, mask: Mask, last: int, least: float) -> list[tuple[float, int]]:
        """Chances above `least`, with their tokens, from what followed this mask and if possible this last token."""
        habit = self._seen.get((mask.content, last)) or self._seen.get(mask.content)
        tokens = habit[0] if habit else mask.tokens
        shares = np.exp(habit[1]) if habit else np.full(len(tokens), 1 / len(tokens))
        return list(zip(shares[shares > least].tolist(), tokens[shares > least].tolist(), strict=True))
