"""Checks the names that a task is given, and brings them into one spelling and order."""

from collections import Counter
from collections.abc import Iterable, Mapping

from exprgen.errors import TaskError
from exprgen.expressions.definitions import own_among
from exprgen.expressions.operators import BY_SPELLING, LISTABLE
from exprgen.expressions.own_operator import Operator
from exprgen.tasks.limits import Bans

MAX_VARIABLES = 100

_LISTED_AS = {spelling: operator.listed_as for spelling, operator in BY_SPELLING.items() if operator.name != "neg"}


def _as_tuple(what: str, names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TaskError(f"{what} must be a list of names, not {names!r}")
    return tuple(sorted(names) if isinstance(names, set | frozenset) else names)


def checked_variables(names: Iterable[str]) -> tuple[str, ...]:
    variables = _as_tuple("vars", names)
    if not variables:
        raise TaskError("a task needs at least one variable")
    if len(variables) > MAX_VARIABLES:
        raise TaskError(f"a task takes at most {MAX_VARIABLES} variables, not {len(variables)}")
    for name in variables:
        if not isinstance(name, str) or not name.isidentifier():
            raise TaskError(f"variable name {name!r} is not an identifier")
    if len(set(variables)) < len(variables):
        raise TaskError(f"variable {Counter(variables).most_common(1)[0][0]!r} is listed twice")
    return variables


def checked_bans(given: Mapping[str, Iterable[str]] | Bans, own: tuple[Operator, ...]) -> Bans:
    """From a mapping, or from the pairs that a task holds, which `dataclasses.replace` passes back."""
    pairs = tuple(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(pairs, tuple) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise TaskError(f"forbid_inside must map operators to lists, as {{'sin': ['cos']}}, not {given!r}")
    banned: dict[str, tuple[str, ...]] = {}
    for spelling, inner in pairs:
        (outer,) = _listed([spelling], own)  # two spellings, such as ^ and **, may name one operator
        banned[outer] = _listed(banned.get(outer, ()) + _as_tuple("operators", inner), own)
    return tuple(sorted(banned.items()))


def checked_operators(names: Iterable[str]) -> tuple[str, ...]:
    given = _as_tuple("operators", names)
    return _listed(given, own_among(given))


def _listed(names: Iterable[str], own: tuple[Operator, ...]) -> tuple[str, ...]:
    by_name = {str(operator): operator for operator in own}
    try:
        return tuple(
            sorted({by_name.get(name) or _LISTED_AS[name.lower()] for name in map(str.strip, map(str, names))})
        )
    except KeyError as error:
        choices = " ".join([*LISTABLE, *sorted(own)])
        raise TaskError(f"unknown operator {error.args[0]!r}; choose from {choices}, or make an Operator") from None
