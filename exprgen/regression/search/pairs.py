"""Every sum and product of two simple functions, in the order of how well they fit on a grid of scales.

On a narrow range, many formulas come close, so the steps towards the right one look no better than any others.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from exprgen.expressions.definitions import definition
from exprgen.regression.search.fits import Rows
from exprgen.regression.search.formulas import BRACKETS, ONE, Sum, Term, call, complexity, shape, total
from exprgen.regression.search.pool import Pool, binary_calls

_ARGUMENTS, _SUMMED = 8, 3  # how many of the simplest terms stand in a function, and how many in a sum there
_SCALES = np.geomspace(0.12, 4, 9).tolist()
_RATIOS = (0.25, 0.5, 1, 2, -0.25, -0.5, -1, -2)
_MOST_PAIRS = 3000


def pairs(rows: Rows, pool: Pool, functions: Sequence[str]) -> Iterator[Sum]:
    atoms = Pool.of(_atoms(pool, functions), rows)
    names, kinds = np.unique([shape((term,)) for term in atoms.terms], return_inverse=True)
    costs = np.array([complexity((term,), len(rows.columns)) for term in atoms.terms])
    scores = np.log(_errors(atoms.values, rows)) + 0.5 * (costs[:, None] + costs)
    order = np.argsort(kinds, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
    firsts = np.cumsum([0, *map(len, members[:-1])])
    by_kind = np.fmin.reduceat(np.fmin.reduceat(scores[:, order][:, :, order], firsts, 1), firsts, 2)
    by_kind[:, *np.tril_indices(len(names), -1)] = np.nan
    for place in np.argsort(by_kind, None)[: min(_MOST_PAIRS, np.isfinite(by_kind).sum())]:
        multiplies, left, right = np.unravel_index(place, by_kind.shape)
        own = scores[multiplies][np.ix_(members[left], members[right])]
        row, column = np.unravel_index(np.nanargmin(own), own.shape)
        first, second = atoms.terms[members[left][row]], atoms.terms[members[right][column]]
        yield total([ONE, first.times(1, *second.factors)] if multiplies else [ONE, first, second])


def _atoms(pool: Pool, functions: Sequence[str]) -> Iterator[Term]:
    plain = [term for term in pool.terms if term.factors and all(isinstance(each.base, int) for each in term.factors)]
    simplest = sorted(
        plain, key=lambda term: sum(abs(power - 0.9) + 1 + 3 * (power % 1 or power < 0) for _, power, _ in term.factors)
    )
    yield from simplest[: 2 * _ARGUMENTS]
    unary = [name for name in functions if definition(name).arity == 1]
    for name in sorted(set(functions) - set(unary)):
        yield from binary_calls(name, [ONE, *simplest[:_SUMMED]], _SCALES[::3])
    arguments = [[term] for term in simplest[:_ARGUMENTS]]
    for (first, second), ratio in product(combinations(simplest[:_SUMMED], 2), _RATIOS):
        arguments.append([first, second.times(ratio)])
    for argument, scale in product(arguments, _SCALES):
        if len(argument) > 1 and scale not in _SCALES[1:-1:2]:
            continue
        scaled = [term.times(scale) for term in argument]
        yield Term(1.0, (call(BRACKETS, ONE, *scaled, exponent=-1.0),))
        for name in unary:
            yield Term(1.0, (call(name, *[ONE] * (name == "log"), *scaled),))
        if "exp" in functions:
            yield Term(1.0, (call("exp", *(term.times(-1) for term in scaled)),))


def _errors(values: np.ndarray, rows: Rows) -> np.ndarray:
    """[sum or product, first, second], each beside a constant."""
    level = rows.weights / np.linalg.norm(rows.weights)
    target = rows.weights * (rows.target - rows.mean)
    values = values / np.abs(values).max(1, keepdims=True)
    centred = values * rows.weights - np.outer(values @ (rows.weights * level), level)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    overlaps, alone = centred @ centred.T, centred @ target
    by_sum = alone[:, None] ** 2 + (alone - overlaps * alone[:, None]) ** 2 / (1 - overlaps**2 + 1e-12)
    sizes = (values**2 * rows.weights**2) @ (values**2).T - ((values * rows.weights * level) @ values.T) ** 2
    by_product = ((values * rows.weights * target) @ values.T) ** 2 / (sizes + 1e-14)
    # The grid is coarse, so no error on it says more than this.
    return np.maximum(1 - np.stack([by_sum, by_product]), 1e-5)
