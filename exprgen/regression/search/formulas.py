"""The search's formulas: sums of products of powers, which simplify as they are made.

Every term has a fitted coefficient, inside functions too. So a change of units changes numbers, and never a shape.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from exprgen.expressions.definitions import array_function

BRACKETS = ""  # in place of a function's name


class Call(NamedTuple):
    name: str
    argument: Sum
    second: Sum = ()  # only a user's own function can have two

    @property
    def arguments(self) -> tuple[Sum, ...]:
        return (self.argument, self.second) if self.second else (self.argument,)

    def mapped[*Rest](self, change: Callable[[Sum, *Rest], Sum], *rest: *Rest) -> Call:
        """With `change` applied to each argument."""
        if not self.second:
            return Call(self.name, change(self.argument, *rest))
        return Call(self.name, *(change(each, *rest) or (Term(0.0),) for each in self.arguments))


class Factor(NamedTuple):
    base: int | Call  # an int is a column's number
    exponent: float = 1.0
    free: bool = False  # whether the exponent is fitted


class Term(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...] = ()

    def times(self, coefficient: float, *factors: Factor) -> Term:
        return product(self.coefficient * coefficient, self.factors + factors)

    def power(self, exponent: float) -> Term:
        return product(1, [Factor(Call(BRACKETS, (self,)), exponent)])


type Sum = tuple[Term, ...]

ONE = Term(1.0)


def product(coefficient: float, factors: Iterable[Factor]) -> Term:
    merged: dict[int | Call, Factor] = {}
    exponents: list[Term] = []  # of e
    for base, exponent, free in (pending := list(factors)):
        if isinstance(base, Call) and not any(term.factors for term in base.argument + base.second):
            values = [sum(term.coefficient for term in each) for each in base.arguments]
            coefficient *= np.power(
                float(array_function(base.name)(*values)) if base.name else values[0], exponent, dtype=float
            )
        elif isinstance(base, Call) and base.name == BRACKETS and len(base.argument) == 1:
            coefficient *= np.power(base.argument[0].coefficient, exponent, dtype=float)
            pending += [Factor(own.base, own.exponent * exponent, own.free or free) for own in base.argument[0].factors]
        elif isinstance(base, Call) and base.name == "exp":
            for scale, inner in base.argument:
                match inner:
                    case []:
                        coefficient *= np.exp(scale * exponent)
                    case [Factor(Call("log", logged), 1, False)]:
                        pending.append(Factor(Call(BRACKETS, logged), scale * exponent, True))
                    case _:
                        exponents.append(Term(scale * exponent, inner))
        elif base in merged:
            merged[base] = Factor(base, merged[base].exponent + exponent, merged[base].free or free)
        else:
            merged[base] = Factor(base, exponent, free)
    kept = [factor for factor in merged.values() if factor.exponent or factor.free]
    if argument := total(exponents) if exponents else ():
        kept.append(Factor(Call("exp", argument)))
    return Term(coefficient, tuple(sorted(kept, key=_place)))


def total(terms: Iterable[Term]) -> Sum:
    """The simplest term comes first."""
    coefficients: dict[tuple[Factor, ...], float] = {}
    for coefficient, factors in (pending := list(terms)):
        match factors:
            case [Factor(Call("", inner), 1, False)]:
                pending += [Term(coefficient * term.coefficient, term.factors) for term in inner]
            case _:
                coefficients[factors] = coefficients.get(factors, 0) + coefficient
    merged = [Term(coefficient, factors) for factors, coefficient in coefficients.items()]
    return tuple(sorted(merged, key=lambda term: (len(term.factors), shape((term,)))) if len(merged) > 1 else merged)


def call(name: str, *terms: Term, exponent: float = 1.0, free: bool = False) -> Factor:
    return Factor(Call(name, total(terms)), exponent, free)


def shape(formula: Sum) -> str:
    """Equal for formulas that differ only in their fitted numbers."""
    return "+".join(["*".join([_shape_of(factor) for factor in term.factors]) for term in formula])


def calls(formula: Sum) -> Iterator[Call]:
    """At any depth."""
    for term in formula:
        for factor in term.factors:
            if isinstance(factor.base, Call):
                yield factor.base
                yield from calls(factor.base.argument + factor.base.second)


def terms(formula: Sum) -> list[Term]:
    """At any depth."""
    return [*formula, *(term for each in calls(formula) for term in each.argument + each.second)]


def rewritten(formula: Sum, rewrite: Callable[[Term], Iterable[Term] | None]) -> Sum:
    """`rewrite` gives the terms that take a term's place, or None to keep it and go on inside it."""
    found: list[Term] = []
    for term in formula:
        if (replacement := rewrite(term)) is not None:
            found += replacement
        elif term.factors and isinstance(term.factors[-1].base, Call):
            factors = [
                Factor(base.mapped(rewritten, rewrite) if isinstance(base, Call) else base, power, free)
                for base, power, free in term.factors
            ]
            found.append(product(term.coefficient, factors))
        else:
            found.append(term)
    return total(found)


def replaced(formula: Sum, old: Term, *new: Term) -> Sum:
    return rewritten(formula, lambda term: new if term is old else None)


def constant_count(formula: Sum) -> int:
    """A factor can be taken out of any brackets, so one of their coefficients does not count."""
    fitted = sum(1 + sum(factor.free for factor in term.factors) for term in terms(formula))
    return fitted - sum(each.name == BRACKETS for each in calls(formula))


def complexity(formula: Sum, columns: int) -> float:
    """About the log of how many shapes are as simple as this, which is how much luck a search can have with them."""
    cost = 0.0
    for term in formula:
        cost += 1
        for base, exponent, free in term.factors:
            cost += 2 if free else 0.4 * (exponent < 0) + abs(math.log2(abs(exponent))) + 1.5 * (exponent % 1 != 0)
            if isinstance(base, Call):
                cost += (3 if base.name else 0.5) + complexity(base.argument + base.second, columns)
            else:
                cost += 1 + math.log(columns)
    return cost


def _shape_of(factor: Factor) -> str:
    base, exponent, free = factor
    written = f"{base.name}({','.join(map(shape, base.arguments))})" if isinstance(base, Call) else base
    return f"{written}^?" if free else f"{written}^{exponent:g}"


def _place(factor: Factor) -> tuple[float, str]:
    return (math.inf, _shape_of(factor)) if isinstance(factor.base, Call) else (factor.base, "")
