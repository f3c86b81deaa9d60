"""Whether the limits can still be met from some point, found by following the short endings."""

from collections.abc import Callable, Hashable, Iterator

MAX_REMEMBERED = 200_000


class EndingSearch[Point: Hashable]:
    """`verdict` answers for a point where that takes no search, and `onward` gives the points after one more terminal.

    Endings soon run into each other, so every point on the way keeps its answer.
    """

    def __init__(self, verdict: Callable[[Point], bool | None], onward: Callable[[Point], Iterator[Point]]) -> None:
        self._verdict, self._onward = verdict, onward
        self._known: dict[Point, bool] = {}

    def __call__(self, start: Point) -> bool:
        if len(self._known) > MAX_REMEMBERED:
            self._known = {}
        known = self._known
        path: list[Point] = []
        branches, seen = [iter([start])], set[Point]()
        while branches:
            if (point := next(branches[-1], None)) is None:
                branches.pop()
                del path[-1:]
            elif point not in seen:
                seen.add(point)
                answer = known[point] if point in known else self._verdict(point)
                if answer:
                    known.update(dict.fromkeys(path, True))
                    return True
                if answer is None:
                    path.append(point)
                    branches.append(self._onward(point))
        known.update(dict.fromkeys(seen, False))
        return False
