"""`multipleOf`, as a term that does arithmetic on the digits."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from exprgen.engine.terms.operators import literal, repeat
from exprgen.engine.terms.term import EDGE, NOTHING, CharacterSet, Term, character_set, shared

Number = int | float
Divisor = Number | Fraction

_FLOAT_DIGITS = 15  # that a float surely keeps
_MOST_REMAINDERS = 1024
_MOST_TRIED = 32
_SYMBOLS = frozenset(character_set(((code, code + 1),)) for code in b"-.0123456789")


class _Divisor(NamedTuple):
    numerator: int
    denominator: int
    inexact: tuple[float, ...]  # the divisors that floats only approximate
    # The least and most that it goes into a number. None where only the remainder of the digits is kept.
    times: tuple[int, int] | None


def is_multiple(value: Divisor, divisor: Divisor) -> bool:
    return _exact(value) % _exact(divisor) == 0


def seems_multiple(value: Number, divisor: Divisor) -> bool:
    """Validators divide floats, and so hold that 0.07 is no multiple of 0.01."""
    if not isinstance(divisor, float) or abs(value) > 1e290:
        return is_multiple(value, divisor)
    return (value / divisor).is_integer()


def common_multiple(divisors: Iterable[Divisor]) -> Fraction:
    """The least."""
    fractions = list(map(_exact, divisors))
    return Fraction(math.lcm(*(f.numerator for f in fractions)), math.gcd(*(f.denominator for f in fractions)))


def multiples_term(divisors: Sequence[Divisor], bounds: tuple[Number, Number] | None = None) -> Term:
    """The plain decimals that are multiples of all the divisors. It may say anything of other texts.

    With `bounds`, which are finite, they must seem multiples too, and those outside the bounds may be left out.
    """
    exact = common_multiple(divisors)
    floats = [each for each in divisors if isinstance(each, float)]
    if bounds is None or (not floats and int(str(exact.numerator).rstrip("0")) <= _MOST_REMAINDERS):
        return _state(_Divisor(exact.numerator, exact.denominator, (), None), 0, -1)
    places = next(count for count in range(99) if 10**count % exact.denominator == 0)
    high = min(bounds[1], 10 ** (_FLOAT_DIGITS - places) - 1) if floats else bounds[1]
    inexact = tuple(each for each in floats if Fraction(each) != _exact(each))
    if high < bounds[0]:
        return NOTHING
    times = math.ceil(_exact(bounds[0]) / exact), _exact(high) // exact
    return _state(_Divisor(exact.numerator, exact.denominator, inexact, times), 0, -1)


class _Multiples(Term):
    """`digits` are those read so far, and `places` of them follow the point; -1 before it."""

    __slots__ = ("digits", "divisor", "places")

    def __init__(self, divisor: _Divisor, digits: int, places: int, least: int) -> None:
        scale = 10 ** max(places, 0)
        whole = digits * divisor.denominator % (divisor.numerator * scale) == 0
        super().__init__(whole and all(seems_multiple(digits / scale, each) for each in divisor.inexact), least)
        self.divisor, self.digits, self.places = divisor, digits, places

    def first_sets(self) -> frozenset[CharacterSet]:
        return _SYMBOLS

    def step(self, character: int, previous: int = EDGE) -> Term:
        divisor, places, symbol = self.divisor, self.places, chr(character)
        if symbol == "-":
            return self
        if symbol == ".":
            return _state(divisor, self.digits, 0) if places < 0 else NOTHING
        if not "0" <= symbol <= "9":
            return NOTHING
        if places >= 0 and 10**places % divisor.denominator == 0:  # finer than the divisor
            return repeat(literal("0")) if self.whole and symbol == "0" else NOTHING
        digits, places = 10 * self.digits + int(symbol), places + (places >= 0)
        if divisor.times is None:
            digits %= divisor.numerator * 10 ** max(places, 0)
        return _state(divisor, digits, places)


def _state(divisor: _Divisor, digits: int, places: int) -> Term:
    """Dead ends are found by arithmetic. The search for an ending would try every number of so many digits."""
    numerator, denominator, inexact, times = divisor
    if times is None and denominator == 1 and places < 0:
        return _of_remainder(divisor, digits)
    if times is None or (digits == 0 and places < 0):
        return shared(_Multiples, divisor, digits, places, 0)
    # With `more` digits to come, the number lies from digits * unit / step up to (digits + 1) * unit / step divisors.
    unit, step, more = denominator, numerator * 10 ** max(places, 0), 0
    while (first := max(-(-digits * unit // step), times[0])) <= times[1]:
        last = min(-(-(digits + 1) * unit // step) - 1, first + _MOST_TRIED, times[1])
        # Floats can fail a long run of multiples. A few are tried for each length, and the rest are given up.
        for count in range(first, last + 1):
            if not inexact or all(seems_multiple(count * numerator / denominator, each) for each in inexact):
                return shared(_Multiples, divisor, digits, places, more)
        if places >= 0:
            break
        unit, more = unit * 10, more + 1
    return NOTHING


def _of_remainder(divisor: _Divisor, digits: int) -> Term:
    """Remainders that the same further digits complete share a state: 1000 needs four, and not a thousand."""
    whole = divisor.numerator
    # For each count of further digits, the least that they must spell, if so few can.
    needs = tuple(
        need if (need := -digits * 10**more % whole) < 10**more else None for more in range(whole.bit_length())
    )
    more = next((more for more, need in enumerate(needs) if need is not None), len(needs))
    return shared(_Multiples, divisor, _first_remainders(whole).setdefault(needs, digits), -1, more)


@lru_cache(maxsize=64)
def _first_remainders(divisor: int) -> dict[tuple, int]:
    return {}


def _exact(number: Divisor) -> Fraction:
    """As it was written."""
    return Fraction(str(number))
