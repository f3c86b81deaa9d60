"""Python's regexes as terms. Every alternative counts, whatever its place, as it does for `re.fullmatch`."""

import math
import re
from enum import IntEnum
from functools import lru_cache
from re import _parser as sre
from typing import Any

from exprgen.engine.characters import (
    EVERY_CHARACTER,
    Ranges,
    UnsupportedError,
    characters_of,
    complement,
    matched_by,
    one_character,
    union,
)
from exprgen.engine.terms.operators import (
    ahead,
    behind,
    either,
    literal,
    one_of,
    optional,
    other_than,
    repeat,
    sequence,
    with_previous,
)
from exprgen.engine.terms.term import ANYTHING, EMPTY, NOTHING, Term
from exprgen.errors import GrammarError

MAX_PATTERN_LENGTH = 100_000
MAX_SHORTEST_MATCH = 20_000

_Item = tuple[Any, Any]  # an operation of `sre`, and its argument
_NOT_NEWLINE = complement([(10, 11)])


class Reading(IntEnum):
    """In JavaScript, unlike Python, `\\d` and `\\w` are ASCII, and `$` does not match before a last newline."""

    NARROW = -1  # what both match
    PYTHON = 0
    WIDE = 1  # what either matches


@lru_cache(maxsize=4096)
def pattern_term(pattern: str, reading: Reading = Reading.PYTHON, anywhere: bool = False) -> Term:
    """The texts that match whole or, with `anywhere`, in some part."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise GrammarError(f"the regex has {len(pattern):,} characters; the limit is {MAX_PATTERN_LENGTH:,}")
    try:
        parsed = sre.parse(pattern)
        term = with_previous(_from_start(list(parsed), parsed.state.flags, reading, anywhere))
    except (re.error, OverflowError) as error:
        raise GrammarError(f"Python cannot read the regex: {error}") from None
    except RecursionError:
        raise GrammarError("the regex is nested too deeply") from None
    except UnsupportedError as feature:
        raise GrammarError(f"the regex uses {feature}, which exprgen cannot honour") from None
    if MAX_SHORTEST_MATCH < term.least < math.inf:
        raise GrammarError(f"the regex needs {term.least:,} characters; the limit is {MAX_SHORTEST_MATCH:,}")
    return term


def parsed_term(items: list[_Item], flags: int) -> Term:
    """The texts that match whole, for a regex that `sre` has already parsed."""
    return with_previous(_sequence(items, flags, Reading.PYTHON))


def _from_start(items: list[_Item], flags: int, reading: Reading, anywhere: bool) -> Term:
    """A leading `^` is settled here. As a lookbehind it would be right too, but would make each state larger."""
    first: _Item = items[0] if items else (None, None)
    operation, argument = first
    if operation is sre.AT and _is_start(argument, flags):
        return sequence(_sequence(items[1:], flags, reading), ANYTHING if anywhere else EMPTY)
    if operation is sre.SUBPATTERN and not argument[1] and not argument[2]:
        return _from_start([*argument[3], *items[1:]], flags, reading, anywhere)
    if operation is sre.BRANCH and len(items) == 1:
        return either([_from_start(list(option), flags, reading, anywhere) for option in argument[1]])
    term = _sequence(items, flags, reading)
    return sequence(ANYTHING, term, ANYTHING) if anywhere else term


def _sequence(items: Any, flags: int, reading: Reading) -> Term:
    return sequence(*[_item(operation, argument, flags, reading) for operation, argument in items])


def _item(operation: Any, argument: Any, flags: int, reading: Reading) -> Term:
    if operation is sre.SUBPATTERN:
        return _sequence(argument[3], (flags | argument[1]) & ~argument[2], reading)
    if operation is sre.BRANCH:
        return either([_sequence(option, flags, reading) for option in argument[1]])
    if operation in (sre.MAX_REPEAT, sre.MIN_REPEAT):
        fewest, most, body = argument
        return repeat(_sequence(body, flags, reading), fewest, math.inf if most is sre.MAXREPEAT else most)
    if operation in (sre.ASSERT, sre.ASSERT_NOT):
        return _lookaround(argument[0] > 0, operation is sre.ASSERT, argument[1], flags, reading)
    if operation is sre.AT:
        return _anchor(argument, flags, reading)
    if operation is sre.FAILURE:
        return NOTHING
    if operation is sre.IN:
        return one_of(_class(tuple(argument), flags, reading))
    return one_of(characters_of(operation, argument, flags))


@lru_cache(maxsize=4096)
def _class(members: tuple[_Item, ...], flags: int, reading: Reading) -> Ranges:
    in_python = characters_of(sre.IN, members, flags)
    if reading is Reading.PYTHON:
        return in_python
    in_ascii = characters_of(sre.IN, members, flags | re.ASCII)
    if reading is Reading.WIDE:
        return union(in_python + in_ascii)
    return complement(complement(in_python) + complement(in_ascii))


def _lookaround(forward: bool, wanted: bool, items: Any, flags: int, reading: Reading) -> Term:
    if forward:
        rest = sequence(_sequence(items, flags, reading if wanted else Reading(-reading)), ANYTHING)
        return ahead(rest if wanted else other_than(rest))
    if (ranges := one_character(items, flags)) is None:
        raise UnsupportedError("a lookbehind that is not one character")
    return behind(ranges, wanted)


def _anchor(anchor: Any, flags: int, reading: Reading) -> Term:
    at_start, at_end = behind(EVERY_CHARACTER, False), ahead(EMPTY)
    if _is_start(anchor, flags):
        return at_start
    if anchor is sre.AT_BEGINNING:
        return behind(_NOT_NEWLINE, False)
    if anchor is sre.AT_END and flags & re.MULTILINE:
        return ahead(optional(sequence(literal("\n"), ANYTHING)))
    if anchor is sre.AT_END and reading is not Reading.NARROW:
        return ahead(optional(literal("\n")))
    if anchor in (sre.AT_END, sre.AT_END_STRING):
        return at_end
    word = matched_by(r"\w", flags & re.ASCII)
    word_next = sequence(one_of(word), ANYTHING)
    nexts = {True: ahead(word_next), False: ahead(other_than(word_next))}
    return either(sequence(behind(word, side), nexts[side != (anchor is sre.AT_BOUNDARY)]) for side in (True, False))


def _is_start(anchor: Any, flags: int) -> bool:
    return anchor is sre.AT_BEGINNING_STRING or (anchor is sre.AT_BEGINNING and not flags & re.MULTILINE)
