"""Larger formulas near a fitted one. Least squares to first order tells which few of many thousands deserve a fit."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from exprgen.expressions.definitions import definition
from exprgen.regression.search.fits import Fit, Handle, Rows, Slopes
from exprgen.regression.search.formulas import BRACKETS, Call, Factor, Sum, Term, call, product, replaced, total
from exprgen.regression.search.pool import Pool, first_pool, orthonormal, outside
from exprgen.regression.search.shapes import Shapes
from exprgen.regression.search.waves import Waves

_SHARES = {"term": 3, "(1 + u)": 2}  # how many guesses of a kind are tried, where that is not one
_PROMISING = 0.95  # of the error


class Guess(NamedTuple):
    kind: str
    error: float  # that it is expected to have
    term: Term  # the one that changes
    successors: Callable[[], list[Term]]  # called only for the few guesses that are tried


class Growth:
    def __init__(self, rows: Rows, functions: Collection[str]) -> None:
        self.rows, self._functions = rows, sorted(name for name in functions if definition(name).arity == 1)
        self.pool = first_pool(rows, sorted(functions))
        self.polynomials = Pool.of(filter(_is_low_polynomial, self.pool.terms), rows)
        self._shapes_of = lru_cache(maxsize=128)(self._shapes)

    def guesses(self, fit: Fit, extras: Pool, breadth: int) -> Iterator[Sum]:
        """The best few of each kind of move, since the expected errors of different kinds do not compare well."""
        slopes, rows = Slopes(fit), fit.rows
        self.rows, tight = rows, orthonormal(slopes.jacobian)
        handles, whole = slopes.handles, Term(1.0, (Factor(Call(BRACKETS, fit.formula)),))
        if len(fit.formula) > 1:
            handles = [*handles, Handle(whole, slopes.prediction, None)]
        guesses: list[Guess] = []
        for handle in handles:
            # Another factor can change which powers of the columns suit a term.
            loose = orthonormal(np.vstack([tight, handle.slope * rows.logs[rows.positive]]))
            for pool in (self.pool, extras):
                guesses += self._with_term(handle, pool, tight, slopes.residuals, 3 * breadth)
            guesses += self._with_function(handle, extras, loose, slopes.residuals, breadth)
            if {"sin", "cos"}.intersection(self._functions):
                guesses += self._with_wave(handle, tight, slopes.residuals, breadth)
        taken, error = Counter[str](), slopes.residuals @ slopes.residuals
        for guess in sorted(guesses, key=lambda guess: guess.error):
            if taken[guess.kind] < breadth * _SHARES.get(guess.kind, 1) and guess.error < _PROMISING * error:
                taken[guess.kind] += 1
                yield replaced((whole,) if guess.term is whole else fit.formula, guess.term, *guess.successors())

    def relaxed(self, formula: Sum, in_brackets: bool = False) -> Sum:
        """With a free exponent for each positive column in each term but the first in brackets, which sets a scale."""
        found = []
        for place, (coefficient, factors) in enumerate(formula):
            own = [
                Factor(base.mapped(self.relaxed, not base.name), exponent, free or not base.name)
                if isinstance(base, Call)
                else Factor(base, exponent, free)
                for base, exponent, free in factors
            ]
            if factors and (place or not in_brackets):
                own += [Factor(base, 0.0, True) for base in self.rows.positive]
            found.append(product(coefficient, own))
        return total(found)

    def _with_term(
        self, handle: Handle, pool: Pool, basis: np.ndarray, residuals: np.ndarray, count: int
    ) -> Iterator[Guess]:
        """A new term beside this one: a term of the pool, or this one times such a term."""
        term, left = handle.term, outside(residuals, basis)

        def successors(slope: np.ndarray, place: int) -> list[Term]:
            direction = outside(slope * pool.values[place], basis)
            new = pool.terms[place].times(direction @ left / (direction @ direction))
            return _plus_multiple(term, new) if slope is handle.slope else [term, new]

        for slope in [handle.slope] if handle.beside is None else [handle.slope, handle.beside]:
            for place, error in pool.best(slope, basis, left, count):
                yield Guess("term", error, term, partial(successors, slope, place))

    def _with_function(
        self, handle: Handle, extras: Pool, basis: np.ndarray, residuals: np.ndarray, breadth: int
    ) -> Iterator[Guess]:
        """This term times a function of another. In logarithms, that is an addition."""
        term, rows = handle.term, self.rows
        effect, left = handle.slope * term.coefficient, outside(residuals, basis)
        arguments = [Term(1.0, tuple(factor for factor in term.factors if not factor.free))]
        for pool, count in ((self.pool, 1 + breadth), (extras, breadth)):
            arguments += [pool.terms[place] for place, _ in pool.best(effect, basis, left, count)]
        for place, _ in self._bends.best(effect, basis, left, breadth):
            arguments += [self._bends.terms[place].power(power) for power in (1, -1, 2, -2)]

        def successors(shapes: Shapes, place: int, power: float) -> list[Term]:
            adjustable, factor = np.vstack([effect, effect * rows.logs[rows.positive]]), shapes.term(place, power)
            scale, *shifts = np.linalg.lstsq(adjustable.T, residuals - power * effect * shapes.logs[place])[0].tolist()
            powers = [Factor(base, shift, True) for base, shift in zip(rows.positive, shifts, strict=True)]
            return [term.times(factor.coefficient * np.exp(scale), *factor.factors, *powers)]

        for shapes in (self._shapes_of(argument) for argument in dict.fromkeys(arguments) if argument.factors):
            for kind, place, power, error in shapes.best(effect, basis, left):
                yield Guess(kind, error, term, partial(successors, shapes, place, power))

    def _with_wave(self, handle: Handle, basis: np.ndarray, residuals: np.ndarray, breadth: int) -> Iterator[Guess]:
        term, left = handle.term, outside(residuals, basis)

        def times(wave: Term) -> list[Term]:
            """The powers that suited a term without its wave may be far off."""
            powers = [Factor(base, 0.0, True) for base in self.rows.positive]
            return [wave.times(1, *term.factors, *powers)]

        for error, wave in self._waves.best(handle.slope, basis, left, breadth):
            yield Guess("plus wave", error, term, partial(_plus_multiple, term, wave))
            yield Guess("times wave", error, term, partial(times, wave))
        for error, wave in self._waves.best(handle.beside, basis, left, breadth) if handle.beside is not None else ():
            yield Guess("plus wave", error, term, partial(list, (term, wave)))

    def _shapes(self, argument: Term) -> Shapes:
        return Shapes(argument, self.rows.values((argument,)), self._functions)

    @cached_property
    def _bends(self) -> Pool:
        """The logarithm of any function of a term bends along the term's own logarithm, unless it is a power."""
        places = [place for place, term in enumerate(self.pool.terms) if _is_primitive(term)]
        logs = np.log(np.abs(self.pool.values[places]))
        return Pool([self.pool.terms[place] for place in places], logs**2, len(self.rows.columns))

    @cached_property
    def _waves(self) -> Waves:
        return Waves(self.pool, "sin" if "sin" in self._functions else "cos")


def _plus_multiple(term: Term, multiple: Term) -> list[Term]:
    """The term, and its factors times `multiple`. Constants within those factors must not come twice."""
    if all(isinstance(factor.base, int) and not factor.free for factor in term.factors):
        return [term, multiple.times(1, *term.factors)]
    return [product(1, [*term.factors, call(BRACKETS, Term(term.coefficient), multiple)])]


def _is_low_polynomial(term: Term) -> bool:
    powers = [power if isinstance(base, int) and power in (1, 2) else np.inf for base, power, _ in term.factors]
    return sum(powers) <= 2


def _is_primitive(term: Term) -> bool:
    """Of all the powers of one product of columns, only one is."""
    powers = [factor.exponent for factor in term.factors]
    if not powers or any(power % 1 for power in powers) or isinstance(term.factors[-1].base, Call):
        return False
    return powers[0] > 0 and np.gcd.reduce(np.array(powers, dtype=int)) == 1
