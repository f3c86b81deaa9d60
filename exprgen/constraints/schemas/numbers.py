"""Sets of numbers, and their texts. A text with a point or an exponent is judged as the float that it is read as."""

import math
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from exprgen.constraints.patterns import pattern_term
from exprgen.constraints.schemas.multiples import (
    Divisor,
    Number,
    common_multiple,
    is_multiple,
    multiples_term,
    seems_multiple,
)
from exprgen.engine.terms.operators import all_of, either, literal, one_of, optional, other_than, repeat, sequence
from exprgen.engine.terms.term import ANYTHING, NOTHING, Term

# These limits keep every number finite, and within what Python's `int` reads.
_WHOLE = "(?:0|[1-9][0-9]{0,199})"
_EXPONENT = r"[eE](?:\+?[0-9]{1,2}|-[0-9]{1,3})"
_HUGE = r"[1-9](?:\.[0-9]+)?[eE]\+?(?:[12][0-9]{2}|30[0-7])"
# No two texts of so few digits are the same float.
_SHORT = r"-?(?:[0-9]{1,15}|(?=.{3,16}\Z)[0-9]+\.[0-9]+)"
_DECADES = range(-307, 308)


class Span(NamedTuple):
    """A bound is a number and whether it is left out, so that the stricter of two is the larger."""

    lower: tuple[Number, bool] = (-math.inf, False)
    negated_upper: tuple[Number, bool] = (-math.inf, False)
    integers: bool = True
    fractions: bool = True
    multiple_of: frozenset[Divisor] = frozenset()
    no_multiple_of: frozenset[Number] = frozenset()

    def meet(self, other: Span) -> Span | None:
        span = Span(
            max(self.lower, other.lower),
            max(self.negated_upper, other.negated_upper),
            self.integers and other.integers,
            self.fractions and other.fractions,
            self.multiple_of | other.multiple_of,
            self.no_multiple_of | other.no_multiple_of,
        )
        (low, open_below), (negated_high, open_above) = span.lower, span.negated_upper
        has_room = low < -negated_high or (low == -negated_high and not open_below and not open_above)
        if span.multiple_of and any(is_multiple(common_multiple(span.multiple_of), n) for n in span.no_multiple_of):
            return None
        return span if has_room and (span.integers or span.fractions) else None

    def holds(self, value: Number) -> bool:
        return (
            (value, False) >= self.lower
            and (-value, False) >= self.negated_upper
            and (self.integers if value == int(value) else self.fractions)
            and all(is_multiple(value, each) and seems_multiple(value, each) for each in self.multiple_of)
            and not any(is_multiple(value, each) or seems_multiple(value, each) for each in self.no_multiple_of)
        )


@lru_cache(maxsize=4096)
def number_term(span: Span, one_spelling: bool = False) -> Term:
    """With `one_spelling`, no two texts are the same number."""
    if span.integers and span.no_multiple_of and span.multiple_of and common_multiple(span.multiple_of).is_integer():
        span = span._replace(fractions=False)  # all are integers, and spellings with `.0` make the search much slower
    plain = one_spelling or not span.integers or bool(span.multiple_of or span.no_multiple_of)
    if span == Span() and not plain:
        return pattern_term(rf"-?(?:{_WHOLE}(?:\.[0-9]+)?(?:{_EXPONENT})?|{_HUGE})")
    above_zero = (0, True)
    positive = _magnitudes(span, max(span.lower, (0, False)), span.negated_upper, plain, one_spelling)
    negative = _magnitudes(span, max(span.negated_upper, above_zero), span.lower, plain, one_spelling)
    terms = [either([positive, sequence(literal("-"), negative)])]
    if plain and (span.fractions or any(isinstance(each, float) for each in span.no_multiple_of)):
        terms.append(pattern_term(_SHORT))
    return all_of([*terms, *(other_than(multiples_term([each])) for each in span.no_multiple_of)])


def _magnitudes(
    span: Span, lower: tuple[Number, bool], negated_upper: tuple[Number, bool], plain: bool, one_spelling: bool
) -> Term:
    """The texts without a sign, between two bounds of which the lower is 0 or more."""
    options = []
    if span.integers:
        low, high = _least_integer(*lower), -_least_integer(*negated_upper)
        options.append(_between(pattern_term(_WHOLE), low, high))
    if span.fractions:
        low, high = _least_float(*lower), -_least_float(*negated_upper)
        fraction = "[0-9]*[1-9]" if one_spelling else "[0-9]+" if span.integers else "[0-9]*[1-9]0*"
        options.append(_between(pattern_term(rf"{_WHOLE}\.{fraction}"), low, high))
        if not plain:
            options.append(_scientific(low, high))
    if not span.multiple_of:
        return either(options)
    divisors = [*span.multiple_of, *([] if span.fractions else [1])]
    largest = min(-negated_upper[0], 10 ** (15 if span.fractions else 200) - 1)  # as `_SHORT` and `_WHOLE` allow
    return all_of([either(options), multiples_term(divisors, (lower[0], largest))])


def _least_integer(bound: Number, left_out: bool) -> Number:
    return bound if bound == -math.inf else math.floor(bound) + 1 if left_out else math.ceil(bound)


def _least_float(bound: Number, left_out: bool) -> float:
    """Rounding keeps order, so a text that is no less than this float's own is read as no less."""
    nearest = float(Decimal(bound))
    return math.nextafter(nearest, math.inf) if (nearest, False) < (bound, left_out) else nearest


def _between(syntax: Term, low: Number, high: Number) -> Term:
    if low > high or low == math.inf:
        return NOTHING
    from_low = _above(low, True) if low else ANYTHING
    return all_of([syntax, from_low, other_than(_above(high, False)) if high < 1e200 else ANYTHING])


def _above(bound: Number, inclusive: bool) -> Term:
    """It decides on texts that are plain decimals, and may say anything of others."""
    whole, _, fraction = format(Decimal(repr(abs(bound))), "f").partition(".")
    digit, fraction = _digits_from(0), fraction.rstrip("0")
    # From the last digit to the first: a text is above if it has a larger digit here, or the same and is above later.
    term = ANYTHING if inclusive else sequence(repeat(literal("0")), _digits_from(1), ANYTHING)
    for own in reversed(fraction):
        term = either([sequence(_digits_from(int(own) + 1), ANYTHING), sequence(literal(own), term)])
    term = ANYTHING if term is ANYTHING else sequence(literal("."), term)
    for after, own in enumerate(reversed(whole)):
        larger = sequence(_digits_from(int(own) + 1), repeat(digit, after, after), ANYTHING)
        term = either([larger, sequence(literal(own), term)])
    return either([term, sequence(repeat(digit, len(whole) + 1, len(whole) + 1), ANYTHING)])


def _digits_from(first: int) -> Term:
    return one_of(((ord("0") + first, ord("9") + 1),)) if first < 10 else NOTHING


def _scientific(low: float, high: float) -> Term:
    """Such as 2.5e-07, in each decade that lies wholly between the bounds."""
    if not 0 <= low < high:
        return NOTHING
    first = max(_DECADES[0], Decimal(repr(low)).adjusted() if low else _DECADES[0])
    first += float(f"1e{first}") < low
    last = _DECADES[-1] if high == math.inf else min(_DECADES[-1], Decimal(repr(high)).adjusted() - 1)
    zero, whole = optional(literal("0")), pattern_term("0|[1-9][0-9]{0,2}")
    upward = sequence(optional(literal("+")), zero, _between(whole, max(first, 0), last))
    downward = sequence(literal("-"), zero, _between(whole, max(-last, 1), -first))
    return sequence(pattern_term(r"[1-9](?:\.[0-9]+)?[eE]"), either([upward, downward]))
