"""Learns the bytes of each token from the tokenizer's own decoding.

A token is decoded between two anchor tokens, because decoders treat the ends of a text specially. Only a token that
holds part of a character cannot be read in this way; its bytes come from its name, and are then checked.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn

from exprgen.errors import ModelError
from exprgen.models.interfaces import Tokenizer

_CHUNK = 256  # tokens that one call decodes
_LOST = "\ufffd"
_BYTE_NAME = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Between them these use every continuation byte, and lead bytes for each length.
_WIDE_CHARACTERS = "".join(map(chr, range(0xC0, 0x100))) + "αя∛語😀"


def read_pieces(tokenizer: Tokenizer, special: Collection[int], added: Collection[int]) -> list[bytes]:
    """By id. Special tokens get no bytes, nor do added tokens that the tokenizer itself cannot decode reliably."""
    ids = range(len(tokenizer)) if _tekken(tokenizer) else sorted(set(tokenizer.get_vocab().values()))
    ordinary = [token for token in ids if token not in special]
    reader = _Reader(tokenizer, ordinary, added)
    texts: dict[int, str] = {}
    fragments: dict[int, bytes] = {}
    for chunk in _chunks(ordinary):
        for token, text in zip(chunk, reader.texts(chunk), strict=True):
            if (not text or _LOST in text) and (fragment := reader.fragment(token)):
                # An added "café" on a byte-level tokenizer decodes to a broken character.
                if token not in added or len(fragment) == 1:
                    fragments[token] = fragment
            elif text is None:
                reader.give_up(token)
            elif text:
                texts[token] = text
    for token in reader.unsteady(texts):
        reader.give_up(token)
        del texts[token]
    reader.check_fragments(fragments)
    pieces = [b""] * (ids[-1] + 1)
    for token, text in texts.items():
        pieces[token] = text.encode()
    for token, fragment in fragments.items():
        pieces[token] = fragment
    return pieces


def decode(tokenizer: Tokenizer, tokens: list[int]) -> str:
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


class _Reader:
    def __init__(self, tokenizer: Tokenizer, ordinary: Sequence[int], added: Collection[int]) -> None:
        self._tokenizer, self._added = tokenizer, added
        # Late tokens are rare words, which few other tokens contain.
        for anchor in sorted(ordinary, key=lambda token: (token in added, -token)):
            opening, twice = decode(tokenizer, [anchor]), decode(tokenizer, [anchor, anchor])
            closing = twice[len(opening) :]
            plain = closing.strip() and closing == closing.rstrip() and _LOST not in twice
            overlaps_itself = any(closing.endswith(closing[:size]) for size in range(1, len(closing)))
            if plain and twice.startswith(opening) and not overlaps_itself:
                self._anchor, self._opening, self._closing = anchor, opening, closing
                return
        self._refuse("none of its tokens decodes to the same text twice in a row")

    def texts(self, tokens: Sequence[int]) -> Sequence[str | None]:
        """What each token adds to a text, or None if it changes its neighbours."""
        spaced = [self._anchor] * (2 * len(tokens) - 1)
        spaced[::2] = tokens
        joined = self._between_anchors(spaced)
        if len(tokens) == 1:
            return [joined]
        if joined is not None and len(texts := joined.split(self._closing)) == len(tokens):
            return texts
        return [self._between_anchors([token]) for token in tokens]

    def fragment(self, token: int) -> bytes | None:
        """The bytes that the token's name spells, if they are not whole characters."""
        if tekken := _tekken(self._tokenizer):
            spelt = tekken.id_to_byte_piece(token)
        else:
            spelt = _bytes_named(self._tokenizer.convert_ids_to_tokens(token))
        return None if spelt.decode(errors="ignore").encode() == spelt else spelt

    def unsteady(self, texts: dict[int, str]) -> list[int]:
        """The tokens that give another text beside other tokens, or at the end."""

        def steady(tokens: Sequence[int]) -> bool:
            return self._between_anchors(tokens) == "".join([texts[token] for token in tokens])

        # An end-of-word mark is a space inside a text, and nothing at its end.
        found = {
            token
            for token, text in texts.items()
            if text[-1] == " "
            and text.strip()
            and decode(self._tokenizer, [self._anchor, token]) != self._opening + text
        }
        for chunk in _chunks([token for token in texts if token not in found]):
            if not steady(chunk):
                kept: list[int] = []
                for token in chunk:
                    if steady([*kept, token]):
                        kept.append(token)
                    else:
                        self.give_up(token)
                        found.add(token)
        return sorted(found)

    def check_fragments(self, fragments: dict[int, bytes]) -> None:
        token_of = {fragment[0]: token for token, fragment in fragments.items() if len(fragment) == 1}
        for character in _WIDE_CHARACTERS:
            tokens = [token_of[byte] for byte in character.encode() if byte in token_of]
            if len(tokens) == len(character.encode()) and self._between_anchors(tokens) != character:
                self._refuse(f"its tokens for the bytes of {character!r} decode to something else")

    def give_up(self, token: int) -> None:
        """An added token can be masked, for ordinary ones spell its text. Masking an ordinary one would lose texts."""
        if token not in self._added:
            name = self._tokenizer.convert_ids_to_tokens(token)
            self._refuse(f"the text of its token {name!r} depends on what stands beside it, as with end-of-word marks")

    def _between_anchors(self, tokens: Sequence[int]) -> str | None:
        text = decode(self._tokenizer, [self._anchor, *tokens, self._anchor])
        rest = text[len(self._opening) :]
        framed = text.startswith(self._opening) and rest.endswith(self._closing)
        return rest.removesuffix(self._closing) if framed else None

    def _refuse(self, reason: str) -> NoReturn:
        name = getattr(self._tokenizer, "name_or_path", "") or type(self._tokenizer).__name__
        raise ModelError(f"a grammar cannot guide the tokenizer {name}: {reason}")


def _chunks(tokens: list[int]) -> Iterator[list[int]]:
    return (tokens[first : first + _CHUNK] for first in range(0, len(tokens), _CHUNK))


def _bytes_named(name: str) -> bytes:
    """Empty for a name that is neither SentencePiece's <0xE9> nor one character for each byte."""
    if match := _BYTE_NAME.fullmatch(name):
        return bytes.fromhex(match[1])
    byte_of = _byte_of_character()
    return bytes(map(byte_of.__getitem__, name)) if byte_of.keys() >= set(name) else b""


@cache
def _byte_of_character() -> dict[str, int]:
    """GPT-2's alphabet for bytes, and ByT5's, which is Latin-1. They agree where they overlap."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {character: byte for byte, shown in bytes_to_unicode().items() for character in (shown, chr(byte))}


def _tekken(tokenizer: Tokenizer) -> Any:
    """The tokenizer inside a MistralCommonBackend, if it is of the kind whose token names lose broken characters."""
    inner = getattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer", None)
    return inner.tokenizer if inner and hasattr(inner.tokenizer, "id_to_byte_piece") else None
