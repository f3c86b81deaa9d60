"""Reads GBNF, the grammar notation of llama.cpp."""

import math
import re
import sys

from exprgen.constraints.grammars.ebnf import OPERATORS, Characters, Definitions, Name, Node, Repeat, choice, row
from exprgen.engine.characters import EVERY_CHARACTER, complement, union
from exprgen.errors import GrammarError

MAX_NESTING = 100

_SPACE = re.compile(r"(?:[ \t]+|#[^\n]*)*")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\n]+|#[^\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_DEFINES = re.compile("::=")
_COUNTS = re.compile(r"\{\s*([0-9]{1,9})\s*(?:(,)\s*([0-9]{0,9})\s*)?\}")
_PLAIN_TEXT = re.compile(r'[^"\\]+')
_ESCAPE = re.compile(r'\\(x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|[trn\\"\[\]-])')
_DASH_OF_A_RANGE = re.compile(r"-(?!\])")
_CONTROLS = {"t": "\t", "r": "\r", "n": "\n"}


def read_gbnf(text: str, start: str) -> Definitions:
    definitions = _Reader(re.sub(r"\r\n?", "\n", text)).definitions()
    if start not in definitions:
        raise GrammarError(f"the grammar does not define rule {start}")
    return definitions


class _Reader:
    """As in llama.cpp, a line break ends a rule, except within brackets and after `::=` or `|`."""

    def __init__(self, text: str) -> None:
        self._text, self._place, self._depth = text, 0, 0
        self._first_uses: dict[str, int] = {}

    def definitions(self) -> Definitions:
        definitions: Definitions = {}
        self._take(_SPACE_AND_LINES)
        while self._next:
            name = self._take(_NAME)
            if name is None:
                hint = "; put | at the end of the line before, or the whole rule in brackets" * (self._next == "|")
                raise self._error(f"expected the name of a rule, not {self._next!r}{hint}")
            self._take(_SPACE)
            if not self._take(_DEFINES):
                raise self._error(f"expected ::= after {name[0]}")
            self._take(_SPACE_AND_LINES)
            definitions[name[0]] = self._options()  # llama.cpp too keeps the last of two definitions
            if self._next not in ("", "\n"):
                raise self._error(f"unexpected {self._next!r}")
            self._take(_SPACE_AND_LINES)
        for used, place in self._first_uses.items():
            if used not in definitions:
                raise self._error(f"rule {used} is not defined", place)
        return definitions

    @property
    def _next(self) -> str:
        return self._text[self._place : self._place + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._place):
            self._place = match.end()
        return match

    def _skip(self, character: str) -> bool:
        found = self._text.startswith(character, self._place)
        self._place += found
        return found

    def _error(self, cause: str, place: int | None = None) -> GrammarError:
        place = self._place if place is None else place
        line, column = self._text.count("\n", 0, place) + 1, place - self._text.rfind("\n", 0, place)
        return GrammarError(f"line {line}, column {column} of the GBNF grammar: {cause}")

    def _options(self) -> Node:
        options = [self._row()]
        while self._skip("|"):
            self._take(_SPACE_AND_LINES)
            options.append(self._row())
        return choice(options)

    def _row(self) -> Node:
        parts: list[Node] = []
        while self._next not in ("", "\n", "|", ")"):
            if self._next not in "?*+{":
                parts.append(self._item())
            elif parts:
                parts[-1] = Repeat(parts[-1], *self._counts())
            else:
                raise self._error(f"{self._next} has nothing before it to repeat")
            self._take(_SPACE_AND_LINES if self._depth else _SPACE)
        return row(parts)

    def _counts(self) -> tuple[int, float]:
        if self._next in OPERATORS:
            self._place += 1
            return OPERATORS[self._text[self._place - 1]]
        counts = self._take(_COUNTS)
        if counts is None:
            raise self._error("expected counts such as {2}, {2,} or {2,5}, of at most nine digits")
        fewest = int(counts[1])
        most = int(counts[3]) if counts[3] else math.inf if counts[2] else fewest
        if most < fewest:
            raise self._error(f"the counts {{{fewest},{most}}} are in the wrong order", counts.start())
        return fewest, most

    def _item(self) -> Node:
        opening = self._place
        if self._skip('"'):
            return self._literal(opening)
        if self._skip("["):
            return self._class(opening)
        if self._skip("("):
            return self._group(opening)
        if self._skip("."):
            return Characters(EVERY_CHARACTER)
        if name := self._take(_NAME):
            self._first_uses.setdefault(name[0], opening)
            return Name(name[0])
        if self._text.startswith(("<", "!<"), opening):
            raise self._error(
                "a reference to a token, such as <think>, is not supported; "
                "put ordinary text in quotes, and use exprgen.text(until=...) for a special token"
            )
        hint = "; the rule before this one is empty or not finished" * self._text.startswith("::=", opening)
        raise self._error(f"unexpected {self._next!r}{hint}")

    def _group(self, opening: int) -> Node:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._error(f"brackets are nested more than {MAX_NESTING} deep")
        self._take(_SPACE_AND_LINES)
        inner = self._options()
        if not self._skip(")"):
            raise self._error("this ( is never closed", opening)
        self._depth -= 1
        return inner

    def _literal(self, opening: int) -> str:
        pieces = []
        while not self._skip('"'):
            plain = self._take(_PLAIN_TEXT)
            pieces.append(plain[0] if plain else self._character(opening))
        return "".join(pieces)

    def _class(self, opening: int) -> Characters:
        negated, spans = self._skip("^"), []
        while not self._skip("]"):
            low = self._character(opening)
            high = self._character(opening) if self._take(_DASH_OF_A_RANGE) else low
            if high < low:
                raise self._error(f"the range from {low!r} to {high!r} is in the wrong order", opening)
            spans.append((ord(low), ord(high) + 1))
        if not spans:
            raise self._error("this class has no characters", opening)
        return Characters(complement(spans) if negated else union(spans))

    def _character(self, opening: int) -> str:
        character = self._next
        if not character:
            raise self._error(f"this {self._text[opening]} is never closed", opening)
        if character != "\\":
            self._place += 1
            return character
        escape = self._take(_ESCAPE)
        if escape is None:
            raise self._error(f"unknown or unfinished escape {self._text[self._place : self._place + 2].strip()}")
        if len(escape[1]) == 1:
            return _CONTROLS.get(escape[1], escape[1])
        if (code := int(escape[1][1:], 16)) > sys.maxunicode:
            raise self._error(f"{escape[0]} is not a Unicode character", escape.start())
        return chr(code)
