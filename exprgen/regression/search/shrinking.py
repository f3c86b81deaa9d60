"""Smaller formulas near a fitted one, and other ways to write it."""

import math
from collections.abc import Collection, Iterator

from exprgen.regression.search.formulas import (
    BRACKETS,
    Call,
    Factor,
    Sum,
    Term,
    call,
    calls,
    product,
    replaced,
    terms,
    total,
)

_WAVES = ("sin", "cos")  # each is the other, a quarter turn on


def smaller(formula: Sum, functions: Collection[str]) -> Iterator[Sum]:
    """Each has lost a term, a factor or a function."""
    for term in terms(formula):
        yield replaced(formula, term)
        for factor in term.factors:
            rest = Term(term.coefficient, tuple(other for other in term.factors if other is not factor))
            if isinstance(factor.base, Call):
                yield replaced(formula, term, rest)
                for simpler in _without_phase(factor, functions):
                    yield replaced(formula, term, rest.times(simpler.coefficient, *simpler.factors))
                if "exp" in functions and (limit := _as_exponential(factor)):
                    yield replaced(formula, term, rest.times(limit.coefficient, *limit.factors))
                if factor.base.name:
                    for argument in factor.base.arguments:
                        yield replaced(formula, term, rest.times(1, factor._replace(base=Call(BRACKETS, argument))))


def stripped(formula: Sum) -> Iterator[Sum]:
    """In each, one of its terms has only whole powers of columns and plain sums left, or has gone."""
    for term in formula:
        kept = [
            Factor(base, round(power)) if isinstance(base, int) else Factor(base)
            for base, power, _ in term.factors
            if isinstance(base, int) or (not base.name and power == 1 and not any(calls(base.argument)))
        ]
        if len(kept) < len(term.factors):
            yield replaced(formula, term, product(term.coefficient, kept))
            if len(formula) > 1:
                yield replaced(formula, term)


def rearranged(formula: Sum) -> Iterator[Sum]:
    """Each has the same values: a factor has moved into or out of some brackets."""
    yield from _with_common_factor(formula)
    for term in terms(formula):
        for factor in term.factors:
            if not isinstance(factor.base, Call):
                continue
            (name, inner, _), rest = factor.base, tuple(other for other in term.factors if other is not factor)
            for argument in _with_common_factor(inner):
                moved = factor._replace(base=factor.base._replace(argument=argument))
                yield replaced(formula, term, product(term.coefficient, [*rest, moved]))
            if name or factor.free:
                continue
            if factor.exponent == 1 and _are_plain(rest):
                yield replaced(formula, term, *(each.times(term.coefficient, *rest) for each in inner))
            outer = Term(1.0, tuple(each for each in rest if _are_plain([each]))).power(-1 / factor.exponent)
            parts = [each.factors for each in (*inner, outer) if _are_plain(each.factors)]
            parts += [(each,) for part in parts for each in part]
            for part in filter(None, dict.fromkeys(parts)):
                out = Term(1.0, part)
                if not any(each.exponent % 0.5 for each in part):
                    divided = [each.times(1, *out.power(-1).factors) for each in inner]
                    moved = call(BRACKETS, *divided, exponent=factor.exponent)
                    yield replaced(
                        formula, term, product(term.coefficient, [*rest, moved, *out.power(factor.exponent).factors])
                    )


def _with_common_factor(formula: Sum) -> Iterator[Sum]:
    for factor in dict.fromkeys(factor for term in formula for factor in term.factors):
        sharing = [term for term in formula if factor in term.factors]
        if len(sharing) > 1 and _are_plain([factor]):
            common = [each for each in sharing[0].factors if all(each in term.factors for term in sharing)]
            rests = [Term(c, tuple(each for each in factors if each not in common)) for c, factors in sharing]
            others = [term for term in formula if term not in sharing]
            yield total([*others, product(1, [*common, call(BRACKETS, *rests)])])


def _without_phase(factor: Factor, functions: Collection[str]) -> Iterator[Term]:
    """A wave whose phase is the nearest whole number of quarter turns."""
    assert isinstance(factor.base, Call)
    name, (phase, *rest), _ = factor.base
    if name in _WAVES and not phase.factors:
        quarters = _WAVES.index(name) + round(phase.coefficient / (math.pi / 2))
        if _WAVES[quarters % 2] in functions:
            sign = (-1 if quarters % 4 >= 2 else 1) ** round(factor.exponent)
            yield Term(sign, (factor._replace(base=Call(_WAVES[quarters % 2], tuple(rest))),))


def _as_exponential(factor: Factor) -> Term | None:
    """A high power of 1 + u is nearly exp(power*u)."""
    assert isinstance(factor.base, Call)
    name, (first, *rest), _ = factor.base
    if name or first.factors or not first.coefficient > 0 or abs(factor.exponent) < 2:
        return None
    exponential = call("exp", *(term.times(factor.exponent / first.coefficient) for term in rest))
    return first.power(factor.exponent).times(1, exponential)


def _are_plain(factors: Collection[Factor]) -> bool:
    """Whether they hold no fitted number."""
    return all(isinstance(factor.base, int) and not factor.free for factor in factors)
