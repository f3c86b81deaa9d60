"""Makes masks from the sets of tokens that parsers find, and keeps one of each."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from exprgen.engine.guide import Mask
from exprgen.engine.vocabulary import Vocabulary

MAX_MASK_BYTES = 128 * 2**20

_LOOSE_UP_TO = 12
_FLAGS_FROM = 2000


class Bundle:
    """Many tokens that go into masks together. It compares by identity."""

    __slots__ = ("flags", "tokens")

    def __init__(self, tokens: np.ndarray) -> None:
        self.tokens = tokens
        self.flags: np.ndarray | None = None  # for a large one: whether each token of the vocabulary is in it


Tokens = tuple[int | Bundle, ...]  # a token may be there twice


def bundled(tokens: np.ndarray) -> Tokens:
    return tuple(tokens.tolist()) if len(tokens) <= _LOOSE_UP_TO else (Bundle(tokens),)


def unbundled(tokens: Tokens) -> list[int]:
    return [token for part in tokens for token in (part.tokens.tolist() if isinstance(part, Bundle) else [part])]


class Masks:
    """For one vocabulary. All its automata share them, and so share what samplers keep for each mask."""

    def __init__(self, size: int) -> None:
        self._size, self._bytes = size + -size % 32, 0
        self._known: dict[frozenset[int | Bundle] | bytes, Mask] = {}  # by its parts, and by its content

    def of(self, tokens: Iterable[int | Bundle]) -> Mask:
        parts = frozenset(tokens)
        mask = self._known.get(parts)
        if mask is None:
            if self._bytes > MAX_MASK_BYTES:
                self._known, self._bytes = {}, 0
            flags = self._flags(parts)
            content = np.packbits(flags, bitorder="little").tobytes()
            mask = self._known.get(content)
            if mask is None:
                listed = flags.nonzero()[0]
                mask = self._known[content] = Mask(listed, listed.item(0) if len(listed) == 1 else None, content)
                self._bytes += listed.nbytes + len(content)
            self._known[parts] = mask
            self._bytes += 200 + 60 * len(parts)
        return mask

    def _flags(self, parts: frozenset[int | Bundle]) -> np.ndarray:
        flags = np.zeros(self._size, dtype=bool)
        loose = []
        for part in parts:
            if not isinstance(part, Bundle):
                loose.append(part)
            elif len(part.tokens) < _FLAGS_FROM:
                flags.put(part.tokens, True)
            else:
                if part.flags is None:
                    own = np.zeros(self._size, dtype=bool)
                    own.put(part.tokens, True)
                    part.flags = own
                    self._bytes += own.nbytes + part.tokens.nbytes
                flags |= part.flags
        flags.put(loose, True)
        return flags


_by_vocabulary: WeakKeyDictionary[Vocabulary, Masks] = WeakKeyDictionary()


def masks_of(vocabulary: Vocabulary) -> Masks:
    return _by_vocabulary.setdefault(vocabulary, Masks(len(vocabulary.pieces)))
