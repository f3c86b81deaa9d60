"""The numbers that a task may list, and their one spelling."""

import math
from collections.abc import Iterable

from exprgen.errors import TaskError

MAX_NUMBERS = 100


def spelling_of(number: float) -> str:
    return "pi" if number == math.pi else repr(float(number)).removesuffix(".0")


def checked_numbers(given: Iterable[float | str]) -> tuple[float, ...]:
    """In order, and each once."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TaskError(f"numbers must be a list, such as [2, 0.5], not {given!r}")
    numbers = sorted(set(map(_number, given)))
    if len(numbers) > MAX_NUMBERS:
        raise TaskError(f"a task takes at most {MAX_NUMBERS} numbers, not {len(numbers)}")
    return tuple(numbers)


def _number(given: float | str) -> float:
    try:
        number = math.pi if given in ("pi", "π") else float(given)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if isinstance(given, bool) or not math.isfinite(number):
        raise TaskError(f"numbers must be finite numbers or 'pi', not {given!r:.40}")
    if number < 0:
        raise TaskError(f"numbers have no sign: for {given}, list {spelling_of(-number)} and the operator -")
    return int(number) if number.is_integer() and number < 1e16 else number
