"""Numbers the guides' states, so that a step can move thousands of texts and ask a guide only about what is new."""

from collections.abc import Callable, Hashable

import numpy as np

from exprgen.engine.guide import NO_BUDGET, AnyGuide, Mask

ENDED = 0  # the state after EOS
FREE = -1  # in place of a token, where the grammar leaves a choice
_SHIFT = 32  # a state's number and one other number make one key

MaskPair = tuple[Mask, Mask]  # what the budget allows, and what the grammar alone does


class States:
    def __init__(self) -> None:
        self._numbers: dict[tuple[AnyGuide, Hashable], int] = {}
        self._states: dict[int, tuple[AnyGuide, Hashable]] = {}
        self._pair_numbers: dict[MaskPair, int] = {}
        self._pairs: list[MaskPair] = []
        self._moves, self._masks = _Answers(self._find_move), _Answers(self._find_masks)
        self.forced = {ENDED: FREE}  # for each state, the token that the grammar leaves no choice about

    def start(self, guide: AnyGuide) -> int:
        return self._number(guide, guide.start)

    def after(self, state: int, token: int) -> int:
        return self._moves[state << _SHIFT | token]

    def mask(self, state: int, remaining: int) -> Mask:
        return self._pairs[self._masks[state << _SHIFT | remaining]][0]

    def after_each(self, states: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return _look_up(self._moves, states << _SHIFT | tokens)

    def forced_in_each(self, states: np.ndarray) -> np.ndarray:
        return _look_up(self.forced, states)

    def masks_of_each(self, states: np.ndarray, remaining: np.ndarray) -> tuple[list[MaskPair], np.ndarray]:
        """The distinct pairs of masks, and which of them each state has."""
        distinct, kinds = np.unique(_look_up(self._masks, states << _SHIFT | remaining), return_inverse=True)
        return [self._pairs[number] for number in distinct.tolist()], kinds

    def _number(self, guide: AnyGuide, state: Hashable) -> int:
        if (number := self._numbers.get((guide, state))) is None:
            # Where only the budget leaves no choice, the model must still be asked whether it agrees.
            only = guide.allowed(state, NO_BUDGET).only
            number = self._numbers[guide, state] = len(self.forced)
            self._states[number], self.forced[number] = (guide, state), FREE if only is None else only
        return number

    def _find_move(self, number: int, token: int) -> int:
        guide, state = self._states[number]
        return ENDED if token in guide.vocabulary.eos else self._number(guide, guide.advance(state, token))

    def _find_masks(self, number: int, remaining: int) -> int:
        guide, state = self._states[number]
        pair = guide.allowed(state, remaining), guide.allowed(state, NO_BUDGET)
        if pair not in self._pair_numbers:
            self._pair_numbers[pair] = len(self._pairs)
            self._pairs.append(pair)
        return self._pair_numbers[pair]


class _Answers(dict[int, int]):
    def __init__(self, find: Callable[[int, int], int]) -> None:
        self._find = find

    def __missing__(self, key: int) -> int:
        answer = self[key] = self._find(*divmod(key, 1 << _SHIFT))
        return answer


def _look_up(table: dict[int, int], keys: np.ndarray) -> np.ndarray:
    return np.fromiter(map(table.__getitem__, keys.tolist()), np.int64, len(keys))
