"""The data of a search: checked, and split into rows to fit and rows that are held out."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from exprgen.errors import DataError, SettingError
from exprgen.regression.error_kinds import ErrorKind, typical_size
from exprgen.regression.fitting import checked_column
from exprgen.regression.search.fits import Rows

MIN_ROWS = 8
_CHUNK = 2**16
_MOST_MERGED = 20_000  # in a larger table, a repeated row can hardly sway the search


def weights_of(error_bars: ArrayLike) -> np.ndarray:
    bars = checked_column("the error bar", error_bars)
    if not bars.min() > 0:
        raise DataError(f"an error bar must be above 0, not {bars.min()}")
    return (bars.min() / bars) ** 2


def _identifiers(names: list[str]) -> list[str]:
    """A column whose name cannot stand in a formula is called after its place, as x_2."""
    variables = []
    for place, name in enumerate(names, 1):
        stand_in = f"x_{place}"
        while stand_in in names:
            stand_in += "_"
        variables.append(str(name) if name.isidentifier() else stand_in)
    return variables


class Table:
    """A row counts in proportion to its weight, which is 1 over its error bar squared."""

    def __init__(
        self,
        columns: Mapping[str, ArrayLike],
        target: ArrayLike,
        weights: ArrayLike | None,
        held_out: float,
        seed: int,
    ) -> None:
        if not 0 < held_out < 1:
            raise SettingError(f"the held-out share must be between 0 and 1, not {held_out}")
        self.names, values = list(columns), [checked_column(name, column) for name, column in columns.items()]
        values.append(checked_column("the target", target))
        counts = np.ones(len(values[-1]), np.float32) if weights is None else checked_column("the weight", weights)
        if len({len(each) for each in (*values, counts)}) > 1:
            raise DataError("the columns, the target and the weights must have the same number of rows")
        if (counts < 0).any() or not counts.any():
            raise DataError("a weight may not be negative, and not all weights may be zero")
        if not counts.all():
            values, counts = [each[counts > 0] for each in values], counts[counts > 0]
        if len(counts) < MIN_ROWS:
            raise DataError(
                f"too few rows to fit and hold out (n_samples={len(counts)}); at least {MIN_ROWS} are needed"
            )
        if len(counts) <= _MOST_MERGED:  # so that no row is both fitted and held out, and their order does not matter
            distinct, places = np.unique(np.column_stack(values), axis=0, return_inverse=True)
            values, counts = list(np.ascontiguousarray(distinct.T)), np.bincount(places.ravel(), counts)
        self.columns, self.target = dict(zip(self.names, values, strict=False)), values[-1]
        self.variables = _identifiers(self.names)  # as a task calls them
        self.weights = counts / counts.max()

        order = np.random.default_rng(seed).permutation(np.arange(len(counts), dtype=np.uint32))
        held = min(max(2, round(held_out * len(order))), max(len(order) - 4, 0))
        self.is_held = np.zeros(len(order), dtype=bool)
        self.is_held[order[:held]] = True
        self._fitted = order[held:][:_MOST_MERGED].copy()
        self.column_scales = [typical_size(column[self._fitted]) for column in self.columns.values()]
        self.scale = typical_size(self.target[self._fitted])
        self.least = float(np.abs(self.target[self.target != 0]).min(initial=np.inf)) / self.scale

    def sample(self, most: int) -> np.ndarray:
        """Some of the rows to fit, with each column's extremes, where a formula leaves its domain or has its peak."""
        extremes = [
            pick(column[self._fitted])
            for column in (*self.columns.values(), self.target)
            for pick in (np.argmin, np.argmax)
        ]
        return np.union1d(self._fitted[:most], self._fitted[extremes])

    def rows(self, sample: np.ndarray, kind: ErrorKind, sizes: np.ndarray | None = None) -> Rows:
        """In units of each column's typical size. An error is relative to `sizes`, or else to the target."""
        columns = np.array([column[sample] for column in self.columns.values()]) / np.c_[self.column_scales]
        target = self.target[sample] / self.scale
        scales = kind.scales(np.abs(target) if sizes is None else sizes, self.least)
        return Rows(columns, target, np.sqrt(self.weights[sample], dtype=float) / scales)

    @cached_property
    def variations(self) -> np.ndarray:
        """The target's sums of squares round its mean, in units of its scale: on the fitted rows, and on the others."""

        def summed(values: Callable[[np.ndarray, np.ndarray], np.ndarray | float]) -> np.ndarray:
            parts = ((self.is_held[rows], self.target[rows] / self.scale, self.weights[rows]) for rows in self.chunks())
            return np.sum([np.bincount(held, weights * values(target, held), 2) for held, target, weights in parts], 0)

        means = summed(lambda target, _: target) / summed(lambda *_: 1.0)
        return summed(lambda target, held: (target - np.where(held, means[1], means[0])) ** 2)

    def chunks(self) -> Iterator[slice]:
        """All the rows, in parts so small that working on one takes little memory."""
        return (slice(first, first + _CHUNK) for first in range(0, len(self.target), _CHUNK))
