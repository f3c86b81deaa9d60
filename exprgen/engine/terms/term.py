"""A *term* is a regular set of texts. Its *derivative* by a character is the set of what may follow that character.

So a term is a lexer state, and its derivatives are the next states. Nothing is built ahead: `x{1,5000}` is one object
until it is read. Equal terms are the same object, so all schemas share the states of a string or a number.
"""

import math
from bisect import bisect_right
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from exprgen.engine.alphabet import Alphabet
from exprgen.engine.characters import CODE_POINTS, EVERY_CHARACTER, Ranges, union
from exprgen.engine.lexer import Edges, LexerState, joined, wide_edges

MAX_TERMS = 200_000

EDGE = -1  # in place of the character before the first
_ALL_ASCII = 2**0x80 - 1
_ALL_WIDE: Ranges = ((0x80, CODE_POINTS),)
_ENDS = ((0, 0),)  # a term is a terminal by itself, and anything may follow it


class CharacterSet:
    __slots__ = ("_points", "ascii", "ranges", "wide")

    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self._points = ranges, [point for span in ranges for point in span]
        self.ascii = sum(2 ** min(high, 0x80) - 2**low for low, high in ranges if low < 0x80)  # as a bit mask
        self.wide = union((max(low, 0x80), high) for low, high in ranges)

    def __contains__(self, character: int) -> bool:
        return bisect_right(self._points, character) % 2 == 1


character_set = lru_cache(maxsize=2**16)(CharacterSet)

ANY_CHARACTER = character_set(EVERY_CHARACTER)
NO_SETS: frozenset[CharacterSet] = frozenset()
# Most tokens hold only these: printable ASCII, but for the quote and the backslash.
PLAIN = character_set(((0x20, 0x22), (0x23, 0x5C), (0x5D, 0x7F)))


class Term(LexerState):
    """`whole` says whether it holds the empty text.

    A lookbehind depends on the character before it. Only a term that has `behind` sets needs `previous`, and then
    `ends` takes the place of `whole`. `with_previous` makes such a term a lexer state.
    """

    __slots__ = ("behind",)

    encloses_plain = False  # whether it surely cannot end within a run of `PLAIN` characters

    def __init__(self, whole: bool, least: float, behind: frozenset[CharacterSet] = NO_SETS) -> None:
        super().__init__(_ENDS if whole else (), least)
        self.behind = behind

    def first_sets(self) -> frozenset[CharacterSet]:
        """Characters that none of these tells apart have the same derivative."""
        return NO_SETS

    def step(self, character: int, previous: int = EDGE) -> Term:
        """The derivative."""
        return NOTHING

    def skipped(self, character: int, previous: int) -> Term:
        """If the term matches nothing before `character`, what it still asks of the text after that: a lookahead."""
        return EMPTY if self.whole else NOTHING

    def ends(self, previous: int) -> bool:
        return self.whole

    def loosened(self, horizon: float) -> Term:
        """The same without upper limits on counts that are `horizon` or more away."""
        return self

    def after_plain(self) -> Term:
        """Some texts that surely finish the term after any run of `PLAIN` characters."""
        return NOTHING

    def matches(self, text: str) -> bool:
        term = self
        for character in text:
            term = term.step(ord(character))
        return term.whole

    def find_edges(self) -> Edges:
        ascii_classes, alphabet = _classes(self.first_sets())
        narrow = joined((members, _unless_dead(self.step(members[0]))) for members in ascii_classes)
        targets = {number: _unless_dead(self.step(example)) for number, example in alphabet.wide.items()}
        return narrow + wide_edges(alphabet, targets)


class _Anything(Term):
    __slots__ = ()

    def step(self, character: int, previous: int = EDGE) -> Term:
        return self

    def after_plain(self) -> Term:
        return self


NOTHING = Term(False, math.inf)  # no text at all
EMPTY = Term(True, 0)  # only the empty text
ANYTHING = _Anything(True, 0)

_terms: dict[tuple, Any] = {}


def shared[TermT: Term](kind: type[TermT], *fields: Hashable) -> TermT:
    """The one term of this kind with these fields. Terms from before the table was emptied are merely not shared."""
    key = (kind, *fields)
    term = _terms.get(key)
    if term is None:
        if len(_terms) >= MAX_TERMS:
            old = list(_terms.values())
            _terms.clear()
            for each in old:
                each.forget()
        term = _terms.setdefault(key, kind(*fields))  # type: ignore[arg-type]
    return term


def _unless_dead(term: Term) -> Term | None:
    return None if term is NOTHING else term


@lru_cache(maxsize=4096)
def _classes(sets: frozenset[CharacterSet]) -> tuple[list[bytes], Alphabet]:
    """The classes of ASCII characters that these sets do not tell apart, and an alphabet for all the others."""
    masks = [_ALL_ASCII]
    for each in sets:
        masks = [part for mask in masks for part in (mask & each.ascii, mask & ~each.ascii) if part]
    wide = frozenset(each for each in sets if each.wide not in ((), _ALL_WIDE))
    return sorted(map(_members, masks)), _alphabet(wide)


@lru_cache(maxsize=4096)
def _members(mask: int) -> bytes:
    return bytes(byte for byte in range(mask.bit_length()) if mask >> byte & 1)


@lru_cache(maxsize=256)
def _alphabet(sets: frozenset[CharacterSet]) -> Alphabet:
    return Alphabet([each.wide for each in sets])
