"""Counts tokens for a grammar that is too large for exact counts: the fewest that spell one shortest ending.

Each config names one byte that brings it closer to the end, and so has one ending. The ending after a token is what is
left of the ending before it, so the count falls by one with each token, as `Parser` asks.
"""

import string
from functools import cache

from exprgen.engine.lalr.language import Config, Language
from exprgen.engine.lalr.stacks import Stack
from exprgen.engine.parser import DEAD_END
from exprgen.engine.vocabulary import Trie, Vocabulary

_USUAL_BYTES = (" " + string.ascii_lowercase + string.digits).encode()  # of equal endings, these have the best tokens
_RANKS = [_USUAL_BYTES.index(byte) if byte in _USUAL_BYTES else len(_USUAL_BYTES) + byte for byte in range(256)]


class Endings:
    def __init__(self, language: Language, vocabulary: Vocabulary) -> None:
        self._language, self._vocabulary = language, vocabulary
        self._best_byte = cache(self._find_best_byte)
        self._known: dict[Config[Stack], _Ending] = {}

    def __len__(self) -> int:
        return len(self._known)

    def tokens(self, config: Config[Stack]) -> float:
        if self._language.in_bytes.cost(*config) == DEAD_END:
            return DEAD_END
        unknown = []
        while config not in self._known and (step := self._step(config)):
            unknown.append((config, step[0]))
            config = step[1]
        ending = self._known.get(config, _NO_TEXT)
        for config, byte in reversed(unknown):
            ending = self._known[config] = _Ending(byte, ending, self._vocabulary.trie)
        return ending.tokens

    def clear(self) -> None:
        self._known.clear()

    def _step(self, config: Config[Stack]) -> tuple[int, Config[Stack]] | None:
        """The first byte of the ending, and the config after it. None if the text is whole."""
        language = self._language
        left = language.in_bytes.cost(*config)
        if left == 0:
            return None
        steps = [
            (*self._best_byte(members), language.price(members), (stack, target))
            for stack, state in language.readings(language.stacks, *config)
            for members, target in state.edges
        ]
        steps.sort(key=lambda step: step[0])
        return next((byte, after) for _, byte, price, after in steps if price + language.in_bytes.cost(*after) == left)

    def _find_best_byte(self, members: bytes) -> tuple[int, int]:
        """With its rank before it."""
        spellable = self._vocabulary.single_bytes.intersection(members)
        return min((_RANKS[byte], byte) for byte in spellable or members)


class _Ending:
    """A byte, and then a shorter ending."""

    __slots__ = ("byte", "rest", "tokens")

    def __init__(self, byte: int, rest: _Ending | None, node: Trie | None) -> None:
        self.byte, self.rest = byte, rest
        self.tokens: float = DEAD_END if rest else 0
        place = self
        while place.rest and node and (node := node.children.get(place.byte)):
            place = place.rest
            if node.tokens:
                self.tokens = min(self.tokens, 1 + place.tokens)


_NO_TEXT = _Ending(0, None, None)
