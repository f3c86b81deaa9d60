"""A Lark terminal as a term, for the parser that keeps every reading.

It matches what `re.fullmatch` accepts, with one exception: a lazy repeat stops as soon as the rest of the pattern can
match, as it does in all of Lark's parsers. Otherwise `common.ESCAPED_STRING` would run on past its closing quote.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from re import _parser as sre
from typing import Any

from exprgen.constraints.grammars.ebnf import Regex
from exprgen.constraints.patterns import parsed_term
from exprgen.engine.characters import UnsupportedError
from exprgen.engine.terms.term import Term
from exprgen.errors import GrammarError

Items = list[tuple[Any, Any]]  # operations of `sre`, with their arguments

REPEATS = (sre.MAX_REPEAT, sre.MIN_REPEAT)
LOOKS = (sre.ASSERT, sre.ASSERT_NOT, sre.AT)

_PAST_ITS_TEXT = "a lookaround or an anchor that may look past the terminal's own text"

parse = lru_cache(maxsize=1024)(sre.parse)


@lru_cache(maxsize=1024)
def terminal_term(regex: Regex) -> Term:
    try:
        parsed = parse(regex.pattern)
        _check_looks(parsed, 0, 0)
        return parsed_term(_stopping_early(list(parsed), [], parsed.state.flags), parsed.state.flags)
    except UnsupportedError as feature:
        raise GrammarError(f'terminal {regex.label} uses {feature}, which parser="earley" cannot honour') from None


def is_plain(regex: Regex) -> bool:
    """Whether it has no lookaround, anchor or lazy repeat. Only then can its term be part of a larger one."""
    return not any(operation in (*LOOKS, sre.MIN_REPEAT) for operation, _ in items_in(parse(regex.pattern)))


def items_in(items: Any) -> Iterator[tuple[Any, Any]]:
    """At any depth."""
    for operation, argument in items:
        yield operation, argument
        for inner in inner_patterns(operation, argument):
            yield from items_in(inner)


def inner_patterns(operation: Any, argument: Any) -> list[sre.SubPattern]:
    if operation is sre.BRANCH:
        return argument[1]
    return [argument[-1]] if operation in (sre.SUBPATTERN, sre.ASSERT, sre.ASSERT_NOT, *REPEATS) else []


def _check_looks(items: sre.SubPattern, before: int, after: int) -> None:
    """The terminal has at least so many characters `before` the items, and `after` them."""
    after += items.getwidth()[0]
    for index, (operation, argument) in enumerate(items):
        width = items[index : index + 1].getwidth()[0]
        after -= width
        if operation is sre.AT:
            starts = argument in (sre.AT_BEGINNING, sre.AT_BEGINNING_STRING)
            ends = argument in (sre.AT_END, sre.AT_END_STRING)
            if (before < 1 and not ends) or (after < 1 + (argument is sre.AT_END) and not starts):
                raise UnsupportedError(_PAST_ITS_TEXT)
        elif operation in LOOKS:
            direction, inner = argument
            shortest, longest = inner.getwidth()
            if longest > (after if direction > 0 else before):
                raise UnsupportedError(_PAST_ITS_TEXT)
            _check_looks(inner, *((before, after - longest) if direction > 0 else (before - shortest, after)))
        else:
            for inner in inner_patterns(operation, argument):
                _check_looks(inner, before, after)
        before += width


def _stopping_early(items: Items, following: Items | None, flags: int) -> Items:
    """Turns `x*?y` into `(?:(?!y)x)*y`. What is `following` the items is None where it depends on a count."""
    rewritten = []
    for index, (operation, argument) in enumerate(items):
        if any(inner is sre.MIN_REPEAT for inner, _ in items_in([(operation, argument)])):
            rest = None if following is None else [_with_flags(items[index + 1 :], flags), *following]
            rewritten += _item_stopping_early(operation, argument, rest, flags)
        else:
            rewritten.append((operation, argument))
    return rewritten


def _item_stopping_early(operation: Any, argument: Any, following: Items | None, flags: int) -> Items:
    if operation is sre.SUBPATTERN:
        _, added, removed, body = argument
        return [(operation, (*argument[:3], _stopping_early(list(body), following, (flags | added) & ~removed)))]
    if operation is sre.BRANCH:
        return [(operation, (None, [_stopping_early(list(option), following, flags) for option in argument[1]]))]
    if operation not in REPEATS:
        return [(operation, argument)]  # a lookaround only asks whether there is a match
    fewest, most, body = argument
    after_a_round = following if most == 1 else None
    if following is not None and fewest <= 1 and most is sre.MAXREPEAT:
        after_a_round = [_with_flags([(sre.MAX_REPEAT, (0, most, body))], flags), *following]
    body = _stopping_early(list(body), after_a_round, flags)
    if operation is sre.MAX_REPEAT:
        return [(operation, (fewest, most, body))]
    if following is None:
        raise UnsupportedError("a lazy quantifier within a counted repeat")
    further = (0, most if most is sre.MAXREPEAT else most - fewest, [(sre.ASSERT_NOT, (1, following)), *body])
    return [(sre.MAX_REPEAT, (fewest, fewest, body)), (sre.MAX_REPEAT, further)]


def _with_flags(items: Items, flags: int) -> tuple[Any, Any]:
    """A group that has exactly these flags, wherever it is put."""
    return sre.SUBPATTERN, (None, flags, ~flags & (re.IGNORECASE | re.DOTALL | re.MULTILINE | re.ASCII), items)
