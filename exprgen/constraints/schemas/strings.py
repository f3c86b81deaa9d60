"""How JSON spells a string whose characters are in some term."""

import json
from functools import cache

from exprgen.constraints.patterns import pattern_term
from exprgen.engine.terms.operators import either, literal, sequence
from exprgen.engine.terms.term import (
    ANY_CHARACTER,
    EDGE,
    EMPTY,
    NOTHING,
    CharacterSet,
    Term,
    character_set,
    shared,
)

QUOTE = literal('"')

_QUOTE, _BACKSLASH = map(ord, '"\\')
_SPECIAL = frozenset(
    character_set(((low, high),)) for low, high in [(0, 0x20), (_QUOTE, _QUOTE + 1), (_BACKSLASH, _BACKSLASH + 1)]
)
# After a backslash. A surrogate must come in a pair, which counts as one character.
_ANY_ESCAPE = r"""(?x) ["\\/bfnrt] | u(?: [0-9a-cA-CefEF][0-9a-fA-F]{3} | [dD][0-7][0-9a-fA-F]{2}
    | [dD][89abAB][0-9a-fA-F]{2} \\u [dD][c-fC-F][0-9a-fA-F]{2} )"""


def spelt(value: object) -> bytes:
    """The usual JSON text of a value. Only a lone surrogate, which UTF-8 lacks, is escaped without need."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def after_quote(characters: Term, one_spelling: bool = False) -> Term:
    """The rest of a string, with its closing quote.

    Where the characters are free, they may be escaped without need, unless each string must have `one_spelling`.
    """
    return NOTHING if characters is NOTHING else shared(_InString, characters, one_spelling)


class _InString(Term):
    __slots__ = ("characters", "one_spelling")

    encloses_plain = True

    def __init__(self, characters: Term, one_spelling: bool) -> None:
        super().__init__(False, characters.least + 1)
        self.characters, self.one_spelling = characters, one_spelling

    def first_sets(self) -> frozenset[CharacterSet]:
        return self.characters.first_sets() | _SPECIAL

    def step(self, character: int, previous: int = EDGE) -> Term:
        if character == _QUOTE:
            return EMPTY if self.characters.whole else NOTHING
        if character == _BACKSLASH:
            return self._after_backslash()
        return NOTHING if character < 0x20 else self._after(character)

    def loosened(self, horizon: float) -> Term:
        return after_quote(self.characters.loosened(horizon), self.one_spelling)

    def after_plain(self) -> Term:
        return after_quote(self.characters.after_plain(), self.one_spelling)

    def _after(self, character: int) -> Term:
        return after_quote(self.characters.step(character), self.one_spelling)

    def _after_backslash(self) -> Term:
        sets = self.characters.first_sets()
        if not self.one_spelling and sets <= {ANY_CHARACTER}:
            return sequence(pattern_term(_ANY_ESCAPE), self._after(0))
        classes = [_ESCAPED]
        for each in sets:
            classes = [part for mask in classes for part in (mask & each.ascii, mask & ~each.ascii) if part]
        return either([sequence(_escapes(mask), self._after(mask.bit_length() - 1)) for mask in classes])


_ESCAPED = sum(each.ascii for each in _SPECIAL)


@cache
def _escapes(mask: int) -> Term:
    """What follows the backslash in the usual spelling of these ASCII characters."""
    return either(literal(json.dumps(chr(code))[2:-1]) for code in range(0x80) if mask >> code & 1)
