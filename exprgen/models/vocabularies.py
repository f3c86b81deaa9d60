"""The engine's `Vocabulary` for a transformers tokenizer, read once and shared."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import ExprgenError, ModelError, one_line
from exprgen.models.interfaces import Tokenizer
from exprgen.models.token_bytes import decode, read_pieces

_SAMPLED_TOKENS = 64


class _Reading(NamedTuple):
    fingerprint: tuple
    pieces: list[bytes]
    special: dict[str, int]
    by_eos: dict[tuple[int, ...], Vocabulary]


_readings: WeakKeyDictionary[Tokenizer, _Reading] = WeakKeyDictionary()
_lock = threading.Lock()


def vocabulary_of(tokenizer: Tokenizer | Vocabulary, eos_token_id: int | Iterable[int] | None = None) -> Vocabulary:
    """The same object for as long as the tokenizer decodes in the same way."""
    if isinstance(tokenizer, Vocabulary):
        if eos_token_id is not None:
            raise ModelError("a Vocabulary has its own EOS tokens, so leave out eos_token_id")
        return tokenizer
    if not hasattr(tokenizer, "eos_token_id"):
        raise ModelError(f"a transformers tokenizer or an exprgen.Vocabulary is needed, not {type(tokenizer).__name__}")
    given: Any = tokenizer.eos_token_id if eos_token_id is None else eos_token_id
    eos = () if given is None else tuple(map(int, np.atleast_1d(given)))
    with _lock:
        try:
            reading = _current_reading(tokenizer)
        except ExprgenError:
            raise
        except Exception as error:  # each kind of tokenizer fails in its own way
            raise ModelError(f"cannot tell the bytes of this tokenizer's tokens: {one_line(error)}") from error
        if eos not in reading.by_eos:
            reading.by_eos[eos] = Vocabulary(reading.pieces, eos, reading.special)
        return reading.by_eos[eos]


def _current_reading(tokenizer: Tokenizer) -> _Reading:
    added = tokenizer.added_tokens_decoder
    if not isinstance(added, dict):  # MistralCommonBackend has none, and a method in their place
        added = {}
    special = {*tokenizer.all_special_ids, tokenizer.unk_token_id, *(token for token in added if added[token].special)}
    # A tokenizer can be changed in place, and reading it whole each time would take too long.
    size = tokenizer.vocab_size
    sample = [*range(0, size, size // _SAMPLED_TOKENS + 1), *added]
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    fingerprint = (size, special, sample, decode(tokenizer, sample), repr(decoder))
    if tokenizer not in _readings or _readings[tokenizer].fingerprint != fingerprint:
        names = {tokenizer.convert_ids_to_tokens(token): token for token in special - {None}}
        _readings[tokenizer] = _Reading(fingerprint, read_pieces(tokenizer, special, added), names, {})
    return _readings[tokenizer]
