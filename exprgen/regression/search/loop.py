"""The search: it takes a good formula that it has not yet looked at, fits its likeliest neighbours, and repeats."""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import batched, chain, repeat

from exprgen.regression.search import seeds
from exprgen.regression.search.fits import EXACT, Fit, Rows, fitted, settled
from exprgen.regression.search.formulas import (
    BRACKETS,
    ONE,
    Call,
    Factor,
    Sum,
    Term,
    calls,
    complexity,
    constant_count,
    product,
    shape,
    terms,
)
from exprgen.regression.search.growth import Growth
from exprgen.regression.search.pairs import pairs
from exprgen.regression.search.pool import Pool
from exprgen.regression.search.shrinking import rearranged, smaller, stripped

# Formulas up to each size get an equal share of the work. Otherwise it would all go on one large approximation.
_SIZES = (18, 25, 32, 40, 50, 65, 85)
_LARGEST = 150
_SEEDING_SHARES, _BEAM = 2, 3
_MOST_TURNS = 3
_SURELY_THE_LAW = 32  # a larger exact formula may only be a close approximation

type Job = Iterable[Sum]  # formulas to fit, made as they are needed


class Search:
    """`may_keep` says which formulas are worth going on from, and `may_win` which could be the answer."""

    def __init__(
        self,
        rows: Rows,
        functions: Collection[str],
        may_keep: Callable[[Sum], bool],
        may_win: Callable[[Fit], bool],
        proposals: Iterator[list[Sum]] | None = None,
    ) -> None:
        self._functions, self._may_keep, self._may_win, self._proposals = functions, may_keep, may_win, proposals
        self._proposed: deque[Term] = deque(maxlen=100)
        self._work = 0.0  # in about a fifth of a millisecond each. Unlike time, it repeats.
        self._exact_at = math.inf
        self._begin(rows)

    def steps(self) -> Iterator[None]:
        """One for each fit, and the search can be left after any. It ends when it is exact, or has tried everything."""
        laws = list(seeds.power_laws(self._rows))
        yield from self._do([*((law,) for law in laws), seeds.line(self._rows)])
        if self._is_done():
            return
        growth = Growth(self._rows, self._functions)
        sources = [self._seedings(growth, laws[0])] * _SEEDING_SHARES
        sources += [
            self._pairings(growth),
            self._regrowths(growth),
            *(self._expansions(growth, size) for size in _SIZES),
        ]
        sources = [self._proposed_jobs(self._proposals), *sources] if self._proposals else sources
        shares, idle = [0.0] * len(sources), set[int]()
        while len(idle) < len(sources) and not self._is_done():
            place = min(sorted(set(range(len(sources))) - idle), key=shares.__getitem__)
            before, job = self._work, next(sources[place])
            yield from self._do(job or ())
            shares[place] += self._work - before + 40
            idle = idle | {place} if job is None else set()

    def reweigh(self, rows: Rows) -> None:
        """Goes on from the best formulas so far, with other weights."""
        kept = sorted(self.fits.values(), key=lambda fit: _score(fit, 0.3))[:30]
        refitted = [fitted(fit.formula, rows) for fit in (self.best, *kept)]  # first, so that Ctrl-C loses nothing
        self._begin(rows)
        for fit in refitted:
            self._note(fit)

    def _begin(self, rows: Rows) -> None:
        self._rows, self.best = rows, Fit((Term(rows.mean),), 1.0, rows)
        self.fits = {shape(self.best.formula): self.best}  # the best of each shape
        self._tried: set[tuple[str, tuple[int, ...]]] = set()
        self._turns = Counter[float]()
        self._shrunk: set[str] = set()
        self._seeded: set[tuple[str, str]] = set()

    def _is_done(self) -> bool:
        if self.best.error > EXACT:
            return False
        self._exact_at = min(self._exact_at, self._work)
        return self.best.size <= _SURELY_THE_LAW or self._work > 3 * self._exact_at + 8000

    def _do(self, job: Job) -> Iterator[None]:
        for formula in job:
            yield from self._try(formula)
            if self.best.error <= EXACT and self._exact_at == math.inf:
                break
        while shape(self.best.formula) not in self._shrunk:
            self._note(fitted(self.best.formula, self._rows, 100, 1e-10))
            for formula in self._smaller(self.best):
                yield from self._try(formula)

    def _seedings(self, growth: Growth, law: Term) -> Iterator[Job | None]:
        """Sparse sums for the target over a product of powers. The pool grows by the functions in a good formula."""
        while True:
            ranked = sorted(self.fits.values(), key=lambda fit: _score(fit, 0.3))[:20]
            options: list[tuple[Term, list[Term]]] = [(law, []), (ONE, [])]
            for fit in ranked:
                options.append((ONE, [Term(1.0, (Factor(each),)) for each in calls(fit.formula) if each.name]))
                for part in map(_plain_part, fit.formula):
                    options += [(part, []), (Term(1.0, tuple(each for each in part.factors if each.exponent > 0)), [])]
            keyed = {(shape((scale,)), shape(tuple(own))): (scale, own) for scale, own in options}
            if (key := next((key for key in keyed if key not in self._seeded), None)) is None:
                yield None
                continue
            self._seeded.add(key)
            scale, functions = keyed[key]
            # Among few terms, long sums can be found.
            sizes = {growth.pool: 8 if len(self._seeded) < 3 else 4, growth.polynomials: 10}
            self._work += sum(most_terms * (10 + len(pool.terms) / 30) for pool, most_terms in sizes.items())
            yield chain.from_iterable(
                seeds.sums(
                    self._rows,
                    pool.with_multiples(functions, self._rows),
                    scale,
                    min(most, self._rows.count // 2),
                    _BEAM,
                )
                for pool, most in sizes.items()
            )

    def _pairings(self, growth: Growth) -> Iterator[Job | None]:
        yield ()  # the others go first, for making the pairs takes a while
        yield from batched(pairs(self._rows, growth.pool, sorted(self._functions)), 20, strict=False)
        yield from repeat(None)

    def _expansions(self, growth: Growth, size: int) -> Iterator[Job | None]:
        while True:
            fit = self._next_to_expand(size)
            yield self._neighbours(fit, growth) if fit else None

    def _regrowths(self, growth: Growth) -> Iterator[Job | None]:
        """A good formula often has the right frame and a wrong function. Without it, it is too poor to get a turn."""
        done = set[str]()
        while True:
            ranked = sorted(self.fits.values(), key=lambda fit: _score(fit, 0.3))[:10]
            frames = (frame for fit in ranked for frame in stripped(fit.formula))
            if frame := next((each for each in frames if shape(each) not in done), None):
                done.add(shape(frame))
                fit = fitted(frame, self._rows)
                yield self._neighbours(fit, growth) if fit and self._turns[_signature(fit)] < _MOST_TURNS else ()
            else:
                yield None

    def _proposed_jobs(self, proposals: Iterator[list[Sum]]) -> Iterator[Job | None]:
        """A model's formulas are tried as they are, and their terms join the pool."""
        for formulas in proposals:
            self._work += 80 * len(formulas)
            self._proposed += [Term(1.0, term.factors) for each in formulas for term in terms(each) if term.factors]
            yield [each for each in formulas if _key(each) not in self._tried] or None

    def _next_to_expand(self, size: int) -> Fit | None:
        """A good formula has further turns, in which more of its neighbours are tried."""
        by_error = {
            _signature(fit): fit for fit in sorted(self.fits.values(), key=lambda fit: -fit.size) if fit.size <= size
        }
        options = [fit for key, fit in by_error.items() if self._turns[key] < _MOST_TURNS]
        return min(options, key=lambda fit: _score(fit, 0.02) + self._turns[_signature(fit)] * _step(fit), default=None)

    def _neighbours(self, fit: Fit, growth: Growth) -> Job:
        self._turns[_signature(fit)] += 1
        breadth = self._turns[_signature(fit)] ** 2
        self._work += (10 + self._rows.count / 5) * len(terms(fit.formula)) * breadth**0.5
        parts = [*_parts(fit.formula, self.best.formula), *self._proposed]
        yield growth.relaxed(fit.formula)
        yield from growth.guesses(fit, Pool.of(dict.fromkeys(parts), fit.rows), breadth)
        if breadth > 1:
            yield from self._smaller(fit)

    def _smaller(self, fit: Fit) -> Job:
        if (key := shape(fit.formula)) not in self._shrunk:
            self._shrunk.add(key)
            yield from filter(None, [settled(fit)])
            yield from smaller(fit.formula, self._functions)
            columns = len(self._rows.columns)
            yield from (each for each in rearranged(fit.formula) if complexity(each, columns) < fit.complexity)

    def _try(self, formula: Sum) -> Iterator[None]:
        """Then also with round exponents, and without the terms that turn out to be needless."""
        if (key := _key(formula)) in self._tried:
            return
        self._tried.add(key)
        self._work += 4 + constant_count(formula) ** 1.5
        self._note(fit := fitted(formula, self._rows))
        yield
        if fit and (simpler := settled(fit)):
            yield from self._try(simpler)

    def _note(self, fit: Fit | None) -> None:
        if fit is None or fit.size > _LARGEST or fit.cost == math.inf:
            return
        known = self.fits.get(key := shape(fit.formula))
        if (known and fit.error < known.error) or (not known and self._may_keep(fit.formula)):
            self.fits[key] = fit
            if fit.cost < self.best.cost and self._may_win(fit):
                self.best = fit


def _score(fit: Fit, price: float) -> float:
    return math.log(fit.error) + price * fit.size


def _step(fit: Fit) -> float:
    """How much better than others it must be to get another turn. Near an error of 1, all differences are small."""
    return min(1.5, -math.log(fit.error) / 3 + 0.05)


def _signature(fit: Fit) -> float:
    """Equal for the many ways to write one function."""
    return round(math.log(fit.error), 4)


def _parts(formula: Sum, best: Sum) -> Iterator[Term]:
    """What the pool grows by while a formula's neighbours are sought: its own parts, and the best formula's."""
    for each in (*calls(formula), *calls(best)):
        whole, inside = product(1, [Factor(each)]), product(1, [Factor(Call(BRACKETS, each.argument))])
        without_units = inside.times(1, *_plain_part(each.argument[0]).power(-1).factors)
        yield from (whole, whole.power(-1), inside, inside.power(2), without_units)
    for term in terms(formula):
        yield from (_plain_part(term), _plain_part(term).power(-1))


def _plain_part(term: Term) -> Term:
    """Its powers of columns, with whole or half exponents."""
    own = [factor for factor in term.factors if isinstance(factor.base, int)]
    return product(1, [Factor(base, round(power) if free or power % 0.5 else power) for base, power, free in own])


def _key(formula: Sum) -> tuple[str, tuple[int, ...]]:
    """One shape can fit in several ways, depending on where the constants inside its functions start."""
    inner = [term.coefficient for each in calls(formula) for term in each.argument]
    return shape(formula), tuple([round(2 * math.asinh(value)) if math.isfinite(value) else 0 for value in inner])
