"""A pool of terms with their values, and the least squares that picks among thousands of them at once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice, permutations, product

import numpy as np

from exprgen.expressions.definitions import definition
from exprgen.regression.search.fits import Rows
from exprgen.regression.search.formulas import ONE, Call, Factor, Term, call, complexity

_MONOMIALS, _HIGHEST_DEGREE = 4000, 9
_WAVES = ("sin", "cos", "tan")  # at one frequency they would be of no use
_MULTIPLIED = 150
_MOST_PAIRS = 100  # of columns, in one function
_WORTH_A_FIT = 0.4
_LARGEST_VALUE = 1e60


class Pool:
    def __init__(self, terms: Sequence[Term], values: np.ndarray, columns: int) -> None:
        usable = np.flatnonzero(np.abs(values).max(1) < _LARGEST_VALUE)
        self.terms, self.values = [terms[place] for place in usable.tolist()], values[usable]
        # float32 halves the time. A small pool has few columns, so its terms are too alike for it.
        self._unit = (self.values / np.abs(self.values).max(1, keepdims=True)).astype(
            "f4" if len(terms) > 2000 else "f8"
        )
        self._squares = self._unit**2
        self.costs = np.array([_cost(term, columns) for term in self.terms])

    @classmethod
    def of(cls, terms: Iterable[Term], rows: Rows) -> Pool:
        terms = list(terms)
        values = np.array([rows.values((term,)) for term in terms]).reshape(-1, rows.count)
        return cls(terms, values, len(rows.columns))

    def with_multiples(self, factors: Sequence[Term], rows: Rows) -> Pool:
        """Also each of these times each of the simplest terms."""
        terms = [term.times(1, *factor.factors) for factor in factors for term in self.terms[:_MULTIPLIED]]
        values = [self.values[:_MULTIPLIED] * rows.values((factor,)) for factor in factors]
        return Pool([*self.terms, *terms], np.vstack([self.values, *values]), len(rows.columns)) if terms else self

    def best(self, slope: np.ndarray, basis: np.ndarray, residuals: np.ndarray, count: int) -> list[tuple[int, float]]:
        """The places of the terms that explain most when multiplied by `slope`, each with the error that it leaves.

        `basis` has orthonormal rows for what can be adjusted anyway, and `residuals` are orthogonal to it.
        """
        size, error = np.linalg.norm(slope), residuals @ residuals
        slope, kind = slope / size, self._unit.dtype
        products = self._unit @ (np.vstack([residuals / error**0.5, basis]) * slope).T.astype(kind)
        sizes = self._squares @ (slope**2).astype(kind)
        own = sizes - np.vecdot(products[:, 1:], products[:, 1:])
        explained = np.where(own > 300 * np.finfo(kind).eps * sizes, products[:, 0] ** 2 / own, 0)
        left = error * np.maximum(1 - explained, 30 * np.finfo(kind).eps, dtype=float)
        # Of two terms that do about as well, the simpler is the likelier.
        places = lowest(np.log(left) + 0.02 * self.costs, count)
        return list(zip(places, left[places].tolist(), strict=True))


@lru_cache(maxsize=2 * _MONOMIALS)
def _cost(term: Term, columns: int) -> float:
    return complexity((term,), columns)


def first_pool(rows: Rows, functions: Sequence[str]) -> Pool:
    """The simplest products of powers of the columns, and each function of each column."""
    columns = range(len(rows.columns))
    terms = [ONE, *islice(_by_degree(len(columns)), _MONOMIALS)]
    terms += [Term(1.0, (Factor(base, half),)) for base, half in product(columns, (0.5, -0.5, 1.5))]
    singles = [Term(1.0, (Factor(base),)) for base in columns]
    for name in functions:
        if definition(name).arity == 2:
            terms += islice(binary_calls(name, [ONE, *singles], [1.0]), _MOST_PAIRS)
        elif name not in _WAVES:
            terms += [Term(1.0, (call(name, single),)) for single in singles]
    if "log" in functions:  # they stand for the operator ** between two columns, in the target's logarithm
        terms += [
            single.times(1, call("log", other)) for single, other in islice(product(singles, singles), _MOST_PAIRS)
        ]
    known = {factor: rows.values((Term(1.0, (factor,)),)) for factor in {f for term in terms for f in term.factors}}
    values = np.ones((len(terms), rows.count))
    for term, own in zip(terms, values, strict=True):
        for factor in term.factors:
            own *= known[factor]
    return Pool(terms, values, len(columns))


def binary_calls(name: str, arguments: Sequence[Term], scales: Sequence[float]) -> Iterator[Term]:
    """The function of each two different arguments, with each at each scale."""
    for (first, second), (left, right) in product(permutations(arguments, 2), product(scales, repeat=2)):
        yield Term(1.0, (Factor(Call(name, (first.times(left),), (second.times(right),))),))


def _by_degree(columns: int) -> Iterator[Term]:
    for degree in range(1, _HIGHEST_DEGREE + 1):
        for size in range(min(degree, columns), 0, -1):
            for cuts in combinations(range(1, degree), size - 1):
                powers = np.diff([0, *cuts, degree]).tolist()
                for signs, bases in product(product((1.0, -1.0), repeat=size), combinations(range(columns), size)):
                    yield Term(1.0, tuple(map(Factor, bases, map(float.__mul__, signs, powers))))


def lowest(scores: np.ndarray, count: int) -> list[int]:
    """The places of the lowest finite scores, in order."""
    places = np.argpartition(scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return [place for place in places[scores[places].argsort(kind="stable")].tolist() if np.isfinite(scores[place])]


def orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Rows that span the same space."""
    sizes = np.linalg.norm(vectors, axis=1)
    usable = (sizes > 0) & np.isfinite(sizes)
    if not usable.any():
        return vectors[:0]
    _, strengths, basis = np.linalg.svd(vectors[usable] / sizes[usable, None], full_matrices=False)
    return basis[strengths > 1e-9]


def outside(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return vectors - vectors @ basis.T @ basis


def sparse_sums(
    pool: Pool, target: np.ndarray, weights: np.ndarray, most_terms: int, width: int
) -> Iterator[tuple[Term, ...]]:
    """Sums of one term, two and so on that fit the target, by forward selection in a beam with exchanges."""
    weighted = target * weights

    def extended(chosen: tuple[int, ...], count: int) -> dict[tuple[int, ...], float]:
        basis = orthonormal(pool.values[list(chosen)] * weights)
        best = pool.best(weights, basis, outside(weighted, basis), count)
        return {tuple(sorted({*chosen, place})): left for place, left in best}

    errors: dict[tuple[int, ...], float] = {(): np.inf}
    for size in range(1, most_terms + 1):
        before = min(errors.values())
        beam, errors = sorted(errors, key=errors.__getitem__)[:width], {}
        for chosen in beam:
            errors |= extended(chosen, width)
        if not errors:
            return
        best, tried = min(errors, key=errors.__getitem__), None
        while best != tried and len(best) > 1:  # an early pick may only have stood in for later ones
            tried = best
            for place in tried:
                errors = extended(tuple(other for other in tried if other != place), 1) | errors
            best = min(errors, key=errors.__getitem__)
        if size > 2 and errors[best] > _WORTH_A_FIT * before:  # the last term of a true sum gains far more
            continue
        matrix = pool.values[list(best)] * weights
        sizes = np.linalg.norm(matrix, axis=1) + 1e-300
        coefficients = np.linalg.lstsq(matrix.T / sizes, weighted)[0] / sizes
        yield tuple(pool.terms[place].times(value) for place, value in zip(best, coefficients.tolist(), strict=True))
