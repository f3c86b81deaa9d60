"""The code points that one item of a regex matches."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from re import _parser as sre  # Lark measures its terminals with the same module
from typing import Any

import numpy as np

CODE_POINTS = 0x110000

Ranges = tuple[tuple[int, int], ...]  # half-open

EVERY_CHARACTER: Ranges = ((0, CODE_POINTS),)

_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}
_UNSUPPORTED = {
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


class UnsupportedError(Exception):
    """Holds the name of a feature of regexes."""


def characters_of(operation: int, argument: Any, flags: int) -> Ranges:
    """For an item as `sre` parses it."""
    if operation is sre.ANY:
        return EVERY_CHARACTER if flags & re.DOTALL else complement([(10, 11)])
    if operation is sre.LITERAL:
        argument = [(sre.LITERAL, argument)]
    elif operation is sre.NOT_LITERAL:
        argument = [(sre.NEGATE, None), (sre.LITERAL, argument)]
    elif operation is not sre.IN:
        raise UnsupportedError(_UNSUPPORTED.get(str(operation), str(operation).lower()))
    negated = argument[0][0] is sre.NEGATE
    members = argument[negated:]
    categories = [_CATEGORIES[str(value).removeprefix("CATEGORY_")] for kind, value in members if kind is sre.CATEGORY]
    spans = [value if kind is sre.RANGE else (value, value) for kind, value in members if kind is not sre.CATEGORY]
    if flags & re.IGNORECASE:
        listed = "".join(categories) + "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in spans)
        return matched_by(f"[{'^' * negated}{listed}]", flags & (re.IGNORECASE | re.ASCII))
    ranges = [(low, high + 1) for low, high in spans]
    ranges += [span for category in categories for span in matched_by(category, flags & re.ASCII)]
    return complement(ranges) if negated else union(ranges)


def one_character(items: sre.SubPattern, flags: int) -> Ranges | None:
    """What a part of a regex matches, if that is always one character."""
    if items.getwidth() != (1, 1) or len(items) != 1:
        return None
    operation, argument = items[0]
    if operation is sre.SUBPATTERN:
        return one_character(argument[3], (flags | argument[1]) & ~argument[2])
    if operation is sre.BRANCH:
        options = [one_character(option, flags) for option in argument[1]]
        return None if None in options else union(span for option in options for span in option or ())
    return None if operation in (sre.MAX_REPEAT, sre.MIN_REPEAT) else characters_of(operation, argument, flags)


def union(spans: Iterable[tuple[int, int]]) -> Ranges:
    """Sorted, and with no two that touch."""
    ranges: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if ranges and low <= ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(ranges[-1][1], high)
        elif low < high:
            ranges.append((low, high))
    return tuple(ranges)


def complement(spans: Iterable[tuple[int, int]]) -> Ranges:
    points = [0, *(point for span in union(spans) for point in span), CODE_POINTS]
    return union(zip(points[::2], points[1::2], strict=True))


@lru_cache(maxsize=1024)
def matched_by(character_class: str, flags: int) -> Ranges:
    """Asks Python's own engine, since its rules for case and for Unicode categories are what users go by."""
    return tuple(match.span() for match in re.finditer(f"{character_class}+", _all_characters(), flags))


@cache
def _all_characters() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
