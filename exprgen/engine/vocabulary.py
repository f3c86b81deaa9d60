"""The bytes of each token, laid out for the splitter."""

from array import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from exprgen.errors import ModelError

TOKEN_END = 256

# The unread parts of some tokens, as the bytes of a sorted array of indices into `Vocabulary.symbols`.
Suffixes = bytes
WHOLE: Suffixes = b""  # every token, from its start

FEW = 48  # below this many suffixes, plain Python beats NumPy's cost for each call


class Vocabulary:
    """A token that may never be written, such as a special one, has no bytes. `special` has those by their names.

    `symbols` holds all the tokens end to end, each closed by TOKEN_END, so a token's suffix is just an index into it.
    """

    def __init__(
        self, pieces: Sequence[bytes], eos: int | Iterable[int], special: Mapping[str, int] | None = None
    ) -> None:
        self.eos, self.special = tuple(map(int, eos if isinstance(eos, Iterable) else [eos])), dict(special or {})
        if isinstance(pieces, Mapping) or not all(isinstance(piece, bytes) for piece in pieces):
            raise ModelError("a vocabulary is a list with the bytes of each token, in the order of their ids")
        if not self.eos or not all(0 <= token < len(pieces) for token in self.eos):
            raise ModelError(f"an EOS token of the tokenizer is needed, not {list(self.eos)}; pass eos_token_id")
        self.pieces = [b"" if token in self.eos else piece for token, piece in enumerate(pieces)]
        self.single_bytes = frozenset(piece[0] for piece in self.pieces if len(piece) == 1)
        lengths = np.array([len(piece) + 1 for piece in self.pieces])
        self.longest = int(lengths.max()) - 1
        self.owners = np.repeat(np.arange(len(pieces), dtype=np.int32), lengths)
        ends = np.cumsum(lengths, dtype=np.int32)
        self.symbols = np.frombuffer(b"\0".join(self.pieces) + b"\0", dtype=np.uint8).astype(np.int32)
        self.symbols[ends - 1] = TOKEN_END
        self.trie = Trie(self.symbols, self.owners, (ends - lengths).astype(np.int32)[lengths > 1].tobytes())

    def __reduce__(self) -> tuple:
        return Vocabulary, (self.pieces, self.eos, self.special)

    def after(self, piece: bytes) -> Suffixes | None:
        """What is left of the longer tokens that start with `piece`, if there are any. No piece leaves them WHOLE."""
        node = self.trie
        for byte in piece:
            if byte not in node.children:
                return None
            node = node.children[byte]
        return (node.suffixes or None) if piece else WHOLE

    def tokens_of(self, suffixes: bytes) -> np.ndarray:
        return self.owners.take(np.frombuffer(suffixes, dtype=np.int32))

    def text(self, tokens: Iterable[int], skip: int = 0) -> str:
        """Exactly what the grammar read; `decode` may drop a leading space."""
        return b"".join(map(self.pieces.__getitem__, tokens))[skip:].decode()


class Trie:
    """Some suffixes, sorted by their next byte when that is first asked for. `tokens` have ended here."""

    __slots__ = ("_children", "_owners", "_symbols", "suffixes", "tokens")

    def __init__(self, symbols: np.ndarray, owners: np.ndarray, suffixes: bytes, tokens: tuple[int, ...] = ()) -> None:
        self._symbols, self._owners, self.suffixes, self.tokens = symbols, owners, suffixes, tokens
        self._children: dict[int, Trie] | None = None

    @property
    def children(self) -> dict[int, Trie]:
        if self._children is None:
            self._children = self._sort_few() if len(self.suffixes) < 4 * FEW else self._sort_many()
        return self._children

    def _sort_few(self) -> dict[int, Trie]:
        symbol_at = self._symbols.item
        parts: dict[int, tuple[array, list[int]]] = {}
        for place in array("i", self.suffixes):
            places, tokens = parts.get(byte := symbol_at(place)) or parts.setdefault(byte, (array("i"), []))
            if symbol_at(place + 1) == TOKEN_END:
                tokens.append(self._owners.item(place))
            else:
                places.append(place + 1)
        return {
            byte: Trie(self._symbols, self._owners, places.tobytes(), tuple(tokens))
            for byte, (places, tokens) in parts.items()
        }

    def _sort_many(self) -> dict[int, Trie]:
        places = np.frombuffer(self.suffixes, dtype=np.int32)
        # Under each byte, the suffixes that go on come first, and then those that end.
        keys = (2 * self._symbols.take(places) + (self._symbols.take(places + 1) == TOKEN_END)).astype(np.uint16)
        places = places.take(keys.argsort(kind="stable")) + 1
        counts = np.bincount(keys, minlength=2 * TOKEN_END)
        cuts, owners = [0, *counts.cumsum().tolist()], self._owners.take(places)
        return {
            byte: Trie(
                self._symbols,
                self._owners,
                places[cuts[2 * byte] : cuts[2 * byte + 1]].tobytes(),
                tuple(owners[cuts[2 * byte + 1] : cuts[2 * byte + 2]].tolist()),
            )
            for byte in np.flatnonzero(counts[::2] + counts[1::2]).tolist()
        }


BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), b""], [256])  # for reading texts with no tokenizer
