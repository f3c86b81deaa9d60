"""Waves along simple terms. No small change of a formula leads to one, so their frequencies are scanned."""

import math
from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from exprgen.regression.search.formulas import Term, call
from exprgen.regression.search.pool import Pool, lowest

_CARRIERS, _PAIRS = 120, 28
_TURN = 1.5  # radians over a carrier's range, from one frequency to the next
_ALL_FREQUENCIES = 3000


class Waves:
    def __init__(self, pool: Pool, function: str) -> None:
        self._function, self._carriers, rows = function, pool.terms, pool.values.shape[1]
        plain = [place for place, term in enumerate(pool.terms) if term.factors and _is_plain(term)]
        plain = sorted(plain, key=lambda place: pool.costs[place])[:_CARRIERS]
        turns = {place: _TURN / np.ptp(np.quantile(pool.values[place], [0.02, 0.98])) for place in plain}
        plain = [place for place in plain if turns[place] < np.inf]
        columns = [place for place in plain if [factor.exponent for factor in pool.terms[place].factors] == [1]]
        steps: list[dict[int, int]] = []  # for each wave, its number of turns along each of its carriers
        for rank, place in enumerate(plain):
            # Along a column itself, up to about half a cycle from one row to the next.
            most = max(_ALL_FREQUENCIES // len(columns) ** 2 if place in columns else 0, 32 if rank < 50 else 12)
            steps += [{place: step} for step in range(1, 1 + min(most, 2 * rows))]
        for first, second in islice(combinations(columns, 2), _PAIRS):
            steps += [{first: a, second: b} for a, b in product(range(1, 5), range(-4, 5)) if b]
        self._frequencies = [{place: step * turns[place] for place, step in own.items()} for own in steps]
        self._costs = np.array([sum(pool.costs[p] + math.log(abs(step)) for p, step in own.items()) for own in steps])
        angles = [sum(value * pool.values[place] for place, value in own.items()) for own in self._frequencies]
        stacked = np.array(angles).reshape(-1, rows)
        self._waves = np.stack([np.sin(stacked), np.cos(stacked)]).astype(np.float32)
        self._products = np.stack([self._waves[0] ** 2, self._waves[0] * self._waves[1]])

    def best(
        self, slope: np.ndarray, basis: np.ndarray, residuals: np.ndarray, count: int
    ) -> Iterator[tuple[float, Term]]:
        """Like `Pool.best`. Each frequency gets its best phase, from the weights of its sine and its cosine."""
        size, error = np.linalg.norm(slope), residuals @ residuals
        if not (size and error):
            return
        unit = slope / size
        sine, cosine = self._waves @ (np.vstack([residuals / error**0.5, basis]) * unit).T.astype(np.float32)
        squares, mixed = self._products @ (unit**2).astype(np.float32)
        ridge = 1e-4  # above float32's rounding
        sine_size = squares - np.vecdot(sine[:, 1:], sine[:, 1:]) + ridge
        cosine_size = 1 - squares - np.vecdot(cosine[:, 1:], cosine[:, 1:]) + ridge
        overlap = mixed - np.vecdot(sine[:, 1:], cosine[:, 1:])
        determinant = sine_size * cosine_size - overlap**2
        of_sine = (cosine_size * sine[:, 0] - overlap * cosine[:, 0]) / determinant
        of_cosine = (sine_size * cosine[:, 0] - overlap * sine[:, 0]) / determinant
        left = np.maximum(1 - of_sine * sine[:, 0] - of_cosine * cosine[:, 0], 1e-4)
        for place in lowest(np.log(left) + 0.02 * self._costs, count):
            phase = math.atan2(of_cosine[place], of_sine[place]) - (math.pi / 2) * (self._function == "cos")
            height = math.hypot(of_sine[place], of_cosine[place]) * error**0.5 / size
            angle = [self._carriers[carrier].times(value) for carrier, value in self._frequencies[place].items()]
            yield left[place] * error, Term(height, (call(self._function, Term(phase), *angle),))


def _is_plain(term: Term) -> bool:
    return all(isinstance(factor.base, int) and factor.exponent in (1, -1, 2) for factor in term.factors)
