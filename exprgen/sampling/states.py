"""Numbers the guides' states, so that a step can move thousands of texts and ask a guide only about what is new."""

from array import array
from collections.abc import Hashable
from itertools import repeat

import numpy as np

from exprgen.engine.guide import NO_BUDGET, AnyGuide, Mask

ENDED = 0  # the state after EOS
FREE = -1  # in place of a token, where the grammar leaves a choice
_MOST_KEPT_MOVES = 50_000
_SHIFT = 32  # a state's number and a token make one key

MaskPair = tuple[Mask, Mask]  # what the budget allows, and what the grammar alone does


def renumbered(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for numbers so small that counting them beats sorting."""
    present = np.bincount(numbers) > 0
    return present.nonzero()[0], (present.cumsum() - 1)[numbers]


class States:
    def __init__(self, guides: set[AnyGuide]) -> None:
        self._guides = guides
        self._numbers: dict[tuple[AnyGuide, Hashable], int] = {}
        self._states: dict[int, tuple[AnyGuide, Hashable]] = {}
        self._moves: dict[int, int] = {}
        self._pair_numbers: dict[MaskPair, int] = {}
        self._pairs: list[MaskPair] = []
        # For each state: the token that the grammar leaves no choice about, a budget that takes nothing away, and the
        # number of its masks under such a budget.
        self.forced, self._ample, self._ample_pair = array("q", [FREE]), array("q", [0]), array("q", [0])

    def serves(self, guides: set[AnyGuide]) -> bool:
        """Whether another call may go on with these numbers. That must not keep other guides, or too much, alive."""
        return guides == self._guides and len(self._moves) < _MOST_KEPT_MOVES

    def start(self, guide: AnyGuide) -> int:
        return self._number(guide, guide.start)

    def after(self, number: int, token: int) -> int:
        if (following := self._moves.get(key := number << _SHIFT | token)) is None:
            guide, state = self._states[number]
            following = ENDED if token in guide.vocabulary.eos else self._number(guide, guide.advance(state, token))
            self._moves[key] = following
        return following

    def mask(self, number: int, remaining: int) -> Mask:
        guide, state = self._states[number]
        return guide.allowed(state, remaining)

    def after_each(self, numbers: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        keys = numbers << _SHIFT | tokens
        following = np.fromiter(map(self._moves.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
        new = keys[following < 0]
        following[following < 0] = list(map(self.after, (new >> _SHIFT).tolist(), (new % 2**_SHIFT).tolist()))
        return following

    def forced_in_each(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.forced)[numbers]

    def masks_of_each(self, numbers: np.ndarray, remaining: np.ndarray) -> tuple[list[MaskPair], np.ndarray]:
        """The distinct pairs of masks, and which of them each state has."""
        pairs, tight = np.asarray(self._ample_pair)[numbers], remaining < np.asarray(self._ample)[numbers]
        masks = map(self.mask, numbers[tight].tolist(), remaining[tight].tolist())
        ample = [self._pairs[pair][1] for pair in pairs[tight].tolist()]
        pairs[tight] = list(map(self._pair_number, zip(masks, ample, strict=True)))
        distinct, kinds = renumbered(pairs)
        return [self._pairs[number] for number in distinct.tolist()], kinds

    def _number(self, guide: AnyGuide, state: Hashable) -> int:
        if (number := self._numbers.get((guide, state))) is None:
            mask = guide.allowed(state, NO_BUDGET)
            number = self._numbers[guide, state] = len(self.forced)
            self._states[number] = guide, state
            # Where only the budget leaves no choice, the model must still be asked whether it agrees.
            self.forced.append(FREE if mask.only is None else mask.only)
            self._ample.append(guide.ample_budget(state))
            self._ample_pair.append(self._pair_number((mask, mask)))
        return number

    def _pair_number(self, pair: MaskPair) -> int:
        if (number := self._pair_numbers.get(pair)) is None:
            number = self._pair_numbers[pair] = len(self._pairs)
            self._pairs.append(pair)
        return number
