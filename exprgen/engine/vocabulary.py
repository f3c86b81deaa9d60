"""The bytes of each token."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from exprgen.errors import ModelError, first_line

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
        return b"".join([self.pieces[token] for token in tokens])[skip:].decode()


_known: WeakKeyDictionary[Any, dict[tuple, Vocabulary]] = WeakKeyDictionary()


def vocabulary_of(tokenizer: Any, eos_token_id: int | Iterable[int] | None = None) -> Vocabulary:
    given: Any = tokenizer.eos_token_id if eos_token_id is None else eos_token_id
    eos = () if given is None else tuple(map(int, np.atleast_1d(given)))
    added = tokenizer.added_tokens_decoder
    special = frozenset(tokenizer.all_special_ids).union(token for token in added if added[token].special)
    versions = _known.setdefault(tokenizer, {})
    key = (eos, len(added), special)
    if key not in versions:
        versions[key] = Vocabulary(
            [b"" if token in special else piece for token, piece in enumerate(_pieces(tokenizer))], eos
        )
    return versions[key]


def _pieces(tokenizer: Any) -> list[bytes]:
    from transformers import StopStringCriteria

    mode = StopStringCriteria._get_stop_string_matching_mode(tokenizer)
    try:
        # With no prefix, a SentencePiece decoder would strip the leading space of the token itself.
        texts, tokens = StopStringCriteria.clean_tokenizer_vocab(tokenizer, _prefix(tokenizer), mode)
    except (ValueError, TypeError) as error:
        raise ModelError(f"cannot tell the bytes of this tokenizer's tokens: {first_line(error)}") from None
    pieces = [b""] * (max(tokens) + 1)
    for token, text in zip(tokens, texts, strict=True):
        pieces[token] = text if isinstance(text, bytes) else text.encode()
    return pieces


def _prefix(tokenizer: Any) -> str:
    """A character that this tokenizer can spell, however small its vocabulary is."""
    for character in "ax1(" + "".join(map(chr, range(33, 127))):
        if character in tokenizer.decode(
            tokenizer.encode(character, add_special_tokens=False), skip_special_tokens=True
        ):
            return character
    return ""
