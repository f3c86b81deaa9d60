"""Groups the code points into classes that no terminal tells apart, and spells the classes in UTF-8."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from exprgen.engine.characters import CODE_POINTS, Ranges

_SURROGATES = range(0xD800, 0xE000)

_ByteSteps = list[tuple[bytes, "Partial | int"]]  # some bytes, and what they lead to: more bytes, or a class


@dataclass(frozen=True, eq=False)
class Partial:
    """Inside a multi-byte character."""

    edges: _ByteSteps
    classes: tuple[int, ...]  # that it may still turn out to have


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

        self.ascii = [b""] * (len(classes) + 1)
        for byte in range(0x80):
            self.ascii[self._classes[bisect_right(self._starts, byte) - 1] or 0] += bytes([byte])
        # Each class that has multi-byte characters, with one of them.
        self.wide = {
            character_class: start
            for character_class, start in zip(self._classes, self._starts, strict=True)
            if character_class and start >= 0x80
        }
        self._partials: dict[tuple, Partial] = {}
        self._leads: _ByteSteps = []

    def leads(self) -> _ByteSteps:
        """What follows the first byte of a multi-byte character."""
        if not self._leads:
            sizes = ((range(0xC2, 0xE0), 1, 0x80), (range(0xE0, 0xF0), 2, 0x800), (range(0xF0, 0xF5), 3, 0x10000))
            self._leads = _by_step(
                (lead, self._block((lead & 0x3F >> more) << 6 * more, more, least))
                for leads, more, least in sizes
                for lead in leads
            )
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
            self._partials[following] = Partial(_by_step(enumerate(following, 0x80)), tuple(set().union(*inside)))
        return self._partials[following]


def _by_step(steps: Iterable[tuple[int, Partial | int | None]]) -> _ByteSteps:
    members: dict[Partial | int, list[int]] = {}
    for byte, step in steps:
        if step:
            members.setdefault(step, []).append(byte)
    return [(bytes(each), step) for step, each in members.items()]


def classes_in(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
