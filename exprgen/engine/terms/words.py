"""Finite sets of texts: choices, enums and the names of properties. They are read as bytes, from a sorted list."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import itemgetter

from exprgen.engine.lexer import Edges, LexerState
from exprgen.engine.terms.term import EDGE, EMPTY, NOTHING, CharacterSet, Term, character_set, shared

_SHARED_UP_TO = 32  # bytes left of a single word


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
        self._following: dict[int, Term] = {}

    def after(self, byte: int) -> Term | None:
        following = self._following.get(byte)
        if following is None:
            texts, depth = self.texts, self.depth
            if len(texts) > 1:
                next_byte = itemgetter(depth)
                first = bisect_left(texts, byte, self.whole, key=next_byte)
                texts = texts[first : bisect_left(texts, byte + 1, first, key=next_byte)]
            if not texts or len(texts[0]) == depth or texts[0][depth] != byte:
                return None
            following = self._following.setdefault(byte, _state(texts, depth + 1, self._is_ascii))
        return following

    def find_edges(self) -> Edges:
        firsts = dict.fromkeys([text[self.depth] for text in self.texts[self.whole :]])
        return [(bytes([byte]), self.after(byte) or NOTHING) for byte in firsts]

    def first_sets(self) -> frozenset[CharacterSet]:
        firsts = {text[self.depth :].decode(errors="surrogatepass")[0] for text in self.texts[self.whole :]}
        return frozenset(character_set(((ord(first), ord(first) + 1),)) for first in firsts)

    def step(self, character: int, previous: int = EDGE) -> Term:
        state: Term | None = self
        for byte in chr(character).encode(errors="surrogatepass"):
            state = state.after(byte) if isinstance(state, Words) else None
        return state or NOTHING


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

    def find_edges(self) -> Edges:
        firsts = b"".join([members for members, _ in self.rivals.edges])
        apart = [(others, target) for members, target in self.base.edges if (others := members.translate(None, firsts))]
        return apart + [(bytes([byte]), target) for byte in firsts if (target := self.after(byte))]


def _state(texts: tuple[bytes, ...], depth: int, is_ascii: bool) -> Term:
    """Names recur from schema to schema, and all of them end in a quote, so the end of a single word is shared."""
    if len(texts) > 1 or len(texts[0]) - depth > _SHARED_UP_TO:
        return Words(texts, depth, is_ascii)
    rest = texts[0][depth:]
    return shared(Words, (rest,), 0, is_ascii) if rest else EMPTY
