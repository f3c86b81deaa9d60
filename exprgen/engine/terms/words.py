"""Finite sets of texts: choices, enums and the names of properties. They are read as bytes, from a sorted list."""

from bisect import bisect_left
from collections.abc import Iterable

from exprgen.engine.lexer import Edges, LexerState
from exprgen.engine.terms.term import EDGE, EMPTY, NOTHING, CharacterSet, Term, character_set, shared

_SHARED_UP_TO = 32  # words, or bytes left of a single word


def words(texts: Iterable[bytes]) -> Term:
    ordered = tuple(sorted(set(texts)))
    return _state(ordered, 0, all(map(bytes.isascii, ordered))) if ordered else NOTHING


class Words(Term):
    """The first `depth` bytes of each text have been read, and are the same in all."""

    __slots__ = ("_following", "_is_ascii", "depth", "texts")

    def __init__(self, texts: tuple[bytes, ...], depth: int, is_ascii: bool) -> None:
        shortest = min(map(len, texts)) - depth
        super().__init__(shortest == 0, shortest if is_ascii else -(-shortest // 4))
        self.texts, self.depth, self._is_ascii = texts, depth, is_ascii
        self._following: dict[bytes, Term | None] = {}

    def read(self, piece: bytes) -> Term | None:
        texts, depth = self.texts, self.depth
        if len(texts) == 1:
            return _state(texts, depth + len(piece), self._is_ascii) if texts[0].startswith(piece, depth) else None
        following = self._following
        if piece not in following:
            begun = texts[0][:depth] + piece
            first = bisect_left(texts, begun)
            texts = texts[first : bisect_left(texts, begun + b"\xff", first)]  # no UTF-8 has that byte
            following[piece] = _state(texts, len(begun), self._is_ascii) if texts else None
        return following[piece]

    def after(self, byte: int) -> Term | None:
        return self.read(bytes([byte]))

    def run(self, text: bytes, at: int) -> tuple[Term | None, int]:
        piece = text[at : at + (int(self.least) or 1)]
        return self.read(piece), at + len(piece)

    def forget(self) -> None:
        super().forget()
        self._following = {}

    def find_edges(self) -> Edges:
        firsts = dict.fromkeys([text[self.depth] for text in self.texts[self.whole :]])
        return [(bytes([byte]), self.after(byte) or NOTHING) for byte in firsts]

    def first_sets(self) -> frozenset[CharacterSet]:
        firsts = {text[self.depth :].decode(errors="surrogatepass")[0] for text in self.texts[self.whole :]}
        return frozenset(character_set(((ord(first), ord(first) + 1),)) for first in firsts)

    def step(self, character: int, previous: int = EDGE) -> Term:
        return self.read(chr(character).encode(errors="surrogatepass")) or NOTHING


def avoiding(state: LexerState, rivals: LexerState | None) -> LexerState:
    """The texts of `state` that are none of the words in `rivals`."""
    return state if rivals is None or rivals is NOTHING else shared(Avoiding, state, rivals)


class Avoiding(Term):
    """A lexer state only: it works on bytes, and cannot be part of another term."""

    __slots__ = ("base", "rivals")

    def __init__(self, base: LexerState, rivals: LexerState) -> None:
        super().__init__(base.whole and not rivals.whole, base.least)
        self.base, self.rivals = base, rivals

    def after(self, byte: int) -> LexerState | None:
        base = self.base.after(byte)
        return base and avoiding(base, self.rivals.after(byte))

    def run(self, text: bytes, at: int) -> tuple[LexerState | None, int]:
        base, end = self.base.run(text, at)
        return base and avoiding(base, self.rivals.read(text[at:end]) if isinstance(self.rivals, Words) else None), end

    def find_edges(self) -> Edges:
        firsts = b"".join([members for members, _ in self.rivals.edges])
        apart = [(others, target) for members, target in self.base.edges if (others := members.translate(None, firsts))]
        return apart + [(bytes([byte]), target) for byte in firsts if (target := self.after(byte))]


def _state(texts: tuple[bytes, ...], depth: int, is_ascii: bool) -> Term:
    """Names recur from schema to schema, and all of them end in a quote, so the end of a single word is shared."""
    if len(texts) > _SHARED_UP_TO:
        return Words(texts, depth, is_ascii)
    if len(texts) == 1 and len(texts[0]) - depth <= _SHARED_UP_TO:
        texts, depth = (texts[0][depth:],), 0
    return EMPTY if texts == (b"",) else shared(Words, texts, depth, is_ascii)
