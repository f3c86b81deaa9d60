"""First formulas, from linear least squares on the target and on simple transforms of it."""

from collections.abc import Iterator

import numpy as np

from exprgen.regression.search.fits import Rows
from exprgen.regression.search.formulas import BRACKETS, ONE, Factor, Sum, Term, call, product, total
from exprgen.regression.search.pool import Pool, sparse_sums

_IN_DIVISOR = 300
_POWERS = (1.0, -1.0, 0.5, -0.5)  # the target is a sum to this power


def power_laws(rows: Rows) -> Iterator[Term]:
    """The product of powers that fits log|y|: with exponents rounded to wholes, to halves, and free."""
    usable = np.isfinite(rows.logs).all(0) & (rows.target != 0)
    sizes = np.abs(rows.target[usable])
    # Noise rules the logarithm of a small value, but a few large ones must not decide either.
    weights = np.minimum(sizes * rows.weights[usable], np.median(sizes * rows.weights[usable]) if usable.any() else 0)
    matrix = np.vstack([np.ones(rows.count), rows.logs])[:, usable]
    exponents = np.linalg.lstsq((matrix * weights).T, np.log(sizes) * weights)[0][1:].clip(-50, 50).tolist()
    for steps in (1, 2):
        yield product(1, [Factor(base, round(value * steps) / steps) for base, value in enumerate(exponents)])
    free = [base in rows.positive and abs(value) > 0.02 for base, value in enumerate(exponents)]
    yield product(1, [Factor(n, value if free[n] else round(value), free[n]) for n, value in enumerate(exponents)])


def line(rows: Rows) -> Sum:
    """Straight in every column."""
    return (ONE, *(Term(1.0, (Factor(base),)) for base in range(len(rows.columns))))


def sums(rows: Rows, pool: Pool, scale: Term, most_terms: int, width: int) -> Iterator[Sum]:
    """`scale` times a sparse sum, a power of one, or its exponential."""
    ratios = rows.target / rows.values((scale,))
    if not np.isfinite(ratios).all():
        return
    sign = 1.0 if np.median(ratios) >= 0 else -1.0
    ratios, weights = sign * ratios, rows.weights * np.abs(rows.values((scale,)))
    for terms in sparse_sums(pool, ratios, weights, most_terms, width):
        yield total(scale.times(sign * term.coefficient, *term.factors) for term in terms)

    # A ratio of sums is linear too, with the target on both sides: y = P + y*Q.
    target, few = Term(1.0, (Factor(len(rows.columns)),)), slice(1, _IN_DIVISOR)
    with_target = [term.times(1, *target.factors) for term in pool.terms[few]]
    both = Pool([*pool.terms, *with_target], np.vstack([pool.values, pool.values[few] * ratios]), len(rows.columns))
    for terms in sparse_sums(both, ratios, weights, min(most_terms, 5), width):
        divisor = [term.times(-1, *target.power(-1).factors) for term in terms if target.factors[0] in term.factors]
        if dividend := divisor and [term for term in terms if target.factors[0] not in term.factors]:
            yield total([scale.times(sign, call(BRACKETS, *dividend), call(BRACKETS, ONE, *divisor, exponent=-1))])

    # A transform stretches each residual by its slope, which the weights undo. Rows outside its domain get none.
    def transformed(values: np.ndarray, slopes: np.ndarray) -> Iterator[tuple[Term, ...]]:
        usable = np.isfinite(values) & np.isfinite(own := weights / np.abs(slopes))
        if usable.mean() > 0.8:
            yield from sparse_sums(pool, np.where(usable, values, 0), np.where(usable, own, 0), most_terms, width)

    for power in _POWERS[1:]:
        bases = ratios if power % 1 == 0 else np.where(ratios > 0, ratios, np.nan)
        for terms in transformed(bases ** (1 / power), bases ** (1 / power - 1)):
            yield total([scale.times(sign, call(BRACKETS, *terms, exponent=power))])
    for terms in transformed(np.log(ratios), 1 / ratios):
        yield total([scale.times(sign, call("exp", *terms))])
