"""The bytes of each token, laid out for the splitter."""

from collections.abc import Iterable, Sequence

import numpy as np

from exprgen.errors import ModelError

TOKEN_END = 256


class Vocabulary:
    """A token that may never be written, such as a special one, has no bytes.

    `symbols` holds all the tokens end to end, each closed by TOKEN_END, so a token's suffix is just an index into it.
    """

    def __init__(self, pieces: Sequence[bytes], eos: Iterable[int]) -> None:
        self.eos = tuple(eos)
        if not self.eos or not all(0 <= token < len(pieces) for token in self.eos):
            raise ModelError(f"an EOS token of the tokenizer is needed, not {list(self.eos)}; pass eos_token_id")
        self.pieces = [b"" if token in self.eos else piece for token, piece in enumerate(pieces)]
        self.single_bytes = frozenset(piece[0] for piece in self.pieces if len(piece) == 1)
        lengths = np.array([len(piece) + 1 for piece in self.pieces])
        self.owners = np.repeat(np.arange(len(pieces), dtype=np.int32), lengths)
        ends = np.cumsum(lengths, dtype=np.int32)
        self.symbols = np.frombuffer(b"\0".join(self.pieces) + b"\0", dtype=np.uint8).astype(np.int32)
        self.symbols[ends - 1] = TOKEN_END
        self._starts = (ends - lengths).astype(np.int32)
        uses = np.zeros((len(pieces), TOKEN_END + 1), dtype=bool)
        uses[self.owners, self.symbols] = True
        self._byte_sets = np.packbits(uses[:, :TOKEN_END], axis=1).view(np.uint64).T.copy()
        self._writable = lengths > 1

    def spelt_with(self, usable_bytes: np.ndarray) -> np.ndarray:
        """Where in `symbols` the tokens start that have only these bytes."""
        foreign = np.packbits(~usable_bytes).view(np.uint64)
        return self._starts[self._writable & (np.bitwise_or.reduce(self._byte_sets & foreign[:, None]) == 0)]

    def after(self, piece: bytes) -> np.ndarray:
        """Where in `symbols` the longer tokens that start with `piece` go on."""
        places = self._starts
        for byte in piece:
            places = places[self.symbols.take(places) == byte] + 1
        return places[self.symbols.take(places) != TOKEN_END]

    def text(self, tokens: Iterable[int], skip: int = 0) -> str:
        """Exactly what the grammar read; `decode` may drop a leading space."""
        return b"".join(map(self.pieces.__getitem__, tokens))[skip:].decode()
