"""What a decoding loop needs from a constraint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, require_count

NO_BUDGET = 2**31  # so many tokens that the grammar alone decides the mask


@dataclass(eq=False, slots=True, weakref_slot=True)
class Mask:
    """The tokens that may come next."""

    tokens: np.ndarray  # sorted, and never empty
    only: int | None  # the token, if there is no choice
    content: bytes  # a bit for each token of the vocabulary, the lowest first, in whole words of 32 bits

    def __contains__(self, token: int) -> bool:
        return 0 <= token < 8 * len(self.content) and bool(self.content[token >> 3] >> (token & 7) & 1)


def narrowed_rows(masks: Sequence[Mask], grammar_masks: Sequence[Mask]) -> list[int]:
    """The rows in which the budget takes away some token that the grammar allows."""
    return [row for row, mask in enumerate(masks) if mask.content != grammar_masks[row].content]


class Guide[StateT](Protocol):
    """An `Automaton`, or something wrapped round one. Its states never change, so texts may share and revisit them."""

    vocabulary: Vocabulary
    start: StateT

    def advance(self, state: StateT, token: int) -> StateT:
        """Takes any token. After EOS or a token that the grammar forbids, the state is no longer alive."""

    def allowed(self, state: StateT, remaining: int) -> Mask:
        """The tokens after which a valid text and its EOS still fit in `remaining`. Only EOS, where there are none."""

    def ample_budget(self, state: StateT) -> int:
        """With this many tokens remaining or more, the budget surely takes nothing away. It need not be the least."""
        return NO_BUDGET

    def alive(self, state: StateT) -> bool:
        """Whether some valid text starts with what has been read."""

    def check_budget(self, budget: int) -> None:
        """Raises unless some valid text and its EOS fit."""

    def also_ending_on(self, eos: Sequence[int]) -> Guide[StateT]:
        """The same language, where these tokens end a text too."""

    def along(self, tokens: Iterable[int], budget: int) -> list[Mask]:
        """The mask from which each of these tokens was drawn."""
        masks, state = [], self.start
        for used, token in enumerate(tokens):
            masks.append(self.allowed(state, budget - used))
            state = self.advance(state, token)
        return masks


class TextGuide[StateT](Guide[StateT], Protocol):
    """A constraint on its own. It can read any bytes, and not only tokens, so that other guides can be built on it."""

    def read(self, state: StateT, piece: bytes) -> StateT:
        """No bytes stand for a token that is not text, which no constraint allows."""

    def fits(self, state: StateT, budget: int) -> bool:
        """Whether a valid text and its EOS can be finished in so many tokens."""

    def least_budget(self) -> int: ...

    def openers(self, piece: bytes, budget: int) -> list[int]:
        """Tokens that spell `piece` and then begin a text which fits the budget. With none, a prompt is not healed."""
        return []

    def also_ending_on(self, eos: Sequence[int]) -> TextGuide[StateT]: ...

    def check_budget(self, budget: int) -> None:
        require_count("max_new_tokens", budget, 0, BudgetError)
        if not self.fits(self.start, budget):
            raise too_small(budget, self.least_budget())


def too_small(budget: int, least: int) -> BudgetError:
    return BudgetError(f"a budget of {budget} tokens is too small: the least is {least}, EOS included")


AnyGuide = Guide[Any]  # a loop only hands each guide's states back to it, whatever they are
