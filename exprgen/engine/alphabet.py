"""Groups the code points into classes that no terminal tells apart, and spells the classes in UTF-8."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

CODE_POINTS = 0x110000
_SURROGATES = range(0xD800, 0xE000)

Ranges = tuple[tuple[int, int], ...]  # half-open


@lru_cache(maxsize=1024)
def matched_by(character_class: str, flags: int) -> Ranges:
    """Asks Python's own engine, since its rules for case and for Unicode categories are what Lark goes by."""
    return tuple(match.span() for match in re.finditer(f"{character_class}+", _all_characters(), flags))


@cache
def _all_characters() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@dataclass(frozen=True, eq=False)
class Partial:
    """Inside a multi-byte character: what each of the 64 continuation bytes leads to."""

    following: tuple["Partial | int | None", ...]
    classes: tuple[int, ...]


class Alphabet:
    """A set of classes is a bit mask. Class 0 is the edge of the text."""

    EDGE = 0

    def __init__(self, sets: Sequence[Ranges]) -> None:
        cuts = {0, 0x80, 0x800, 0x10000, _SURROGATES.start, _SURROGATES.stop, CODE_POINTS}
        self._starts = sorted(cuts.union(point for ranges in sets for span in ranges for point in span))
        members: list[list[int]] = [[] for _ in self._starts]
        for index, ranges in enumerate(sets):
            for low, high in ranges:
                for interval in range(bisect_left(self._starts, low), bisect_left(self._starts, high)):
                    members[interval].append(index)
        classes: dict[tuple[int, ...], int] = {}
        self._classes = [
            None
            if start in _SURROGATES or start == CODE_POINTS
            else classes.setdefault(tuple(owners), len(classes) + 1)
            for start, owners in zip(self._starts, members, strict=True)
        ]
        self.everything = (1 << len(classes) + 1) - 1
        self.masks = [0] * len(sets)
        for signature, character_class in classes.items():
            for index in signature:
                self.masks[index] |= 1 << character_class

        self.ascii: list[list[int]] = [[] for _ in range(len(classes) + 1)]
        for byte in range(0x80):
            self.ascii[self._classes[bisect_right(self._starts, byte) - 1] or 0].append(byte)
        self.wide = frozenset(self._classes[self._starts.index(0x80) :]) - {None}
        self._partials: dict[tuple, Partial] = {}
        self._leads: dict[int, Partial] = {}

    def leads(self) -> dict[int, Partial]:
        """What follows each first byte of a multi-byte character."""
        if not self._leads:
            for leads, more, least in (
                (range(0xC2, 0xE0), 1, 0x80),
                (range(0xE0, 0xF0), 2, 0x800),
                (range(0xF0, 0xF5), 3, 0x10000),
            ):
                for lead in leads:
                    self._leads[lead] = self._block((lead & 0x3F >> more) << 6 * more, more, least)  # type: ignore[assignment]
        return self._leads

    def _block(self, first: int, more: int, least: int) -> Partial | int | None:
        """The code points from `first` that `more` further bytes tell apart. Those below `least` would be overlong."""
        last = first + (1 << 6 * more) - 1
        interval = bisect_right(self._starts, first) - 1
        uniform = interval == bisect_right(self._starts, last) - 1
        if last < least or (uniform and self._classes[interval] is None):
            return None
        if more == 0:
            return self._classes[interval]
        following: tuple[Partial | int | None, ...]
        if uniform:
            following = (self._block(first, more - 1, least),) * 64
        else:
            following = tuple(self._block(first + (byte << 6 * (more - 1)), more - 1, least) for byte in range(64))
        if following not in self._partials:
            inside = (step.classes if isinstance(step, Partial) else (step,) for step in set(following) if step)
            self._partials[following] = Partial(following, tuple(set().union(*inside)))
        return self._partials[following]


def classes_in(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
