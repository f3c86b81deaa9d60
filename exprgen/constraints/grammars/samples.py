"""A few plain texts of a regex, which between them take each of its alternatives."""

import re
from itertools import islice
from re import _parser as sre
from typing import Any, NamedTuple

from exprgen.constraints.grammars.terminals import LOOKS, REPEATS, parse
from exprgen.engine.characters import characters_of
from exprgen.engine.terms.term import character_set

_MOST_SAMPLES = 2000
_MOST_CHARACTERS = 50_000  # in all the samples of one part
_FEW = 12  # ranges in a class, or rounds of a repeat
_PLAIN_CHARACTERS = "a1A_ -."


class Sample(NamedTuple):
    text: str
    listed: bool  # whether the author spelt it out, with no range or open class


_NO_TEXT = Sample("", True)


def samples_of(regex: str) -> list[Sample]:
    """The plainest comes first. Each of the others differs from it in one place."""
    parsed, matches = parse(regex), re.compile(regex).fullmatch
    return [sample for sample in dict.fromkeys(_row(parsed, parsed.state.flags)) if matches(sample.text)]


def _row(items: Any, flags: int) -> list[Sample]:
    parts = [_item(operation, argument, flags) for operation, argument in items]
    if not all(parts):
        return []
    plainest = [part[0] for part in parts]
    first = _joined(plainest)
    others = (
        _joined([*plainest[:index], other, *plainest[index + 1 :]])
        for index, part in enumerate(parts)
        for other in part[1:]
    )
    return [first, *islice(others, min(_MOST_SAMPLES, _MOST_CHARACTERS // (len(first.text) + 1)))]


def _item(operation: Any, argument: Any, flags: int) -> list[Sample]:
    if operation is sre.LITERAL:
        return [Sample(chr(argument), True)]
    if operation is sre.SUBPATTERN:
        return _row(argument[3], (flags | argument[1]) & ~argument[2])
    if operation is sre.BRANCH:
        return [sample for option in argument[1] for sample in _row(option, flags)]
    if operation in REPEATS:
        return _repeats(argument[0], argument[1], _row(argument[2], flags))
    if operation in LOOKS or operation is sre.FAILURE:
        return [_NO_TEXT]
    if operation is sre.IN and all(kind is sre.LITERAL for kind, _ in argument):  # `re` also makes this of a|b
        return [Sample(chr(code), True) for _, code in argument]
    members = character_set(characters_of(operation, argument, flags))
    codes = [ord(character) for character in _PLAIN_CHARACTERS if ord(character) in members]
    ends = [code for low, high in members.ranges[:_FEW] for code in (low, high - 1)]
    codes += [code for code in ends if chr(code).isalnum() and chr(code).isascii()]
    codes = codes or [code for code in ends if chr(code).isprintable()] or ends
    return [Sample(chr(code), False) for code in codes]


def _repeats(fewest: int, most: int, rounds: list[Sample]) -> list[Sample]:
    if not rounds or most == 0:
        return [_NO_TEXT] * (fewest == 0)
    usual = max(fewest, 1)
    counts = [count for count in (fewest, usual + 1, min(most, _FEW)) if fewest <= count <= most]
    rest = _joined(rounds[:1] * (usual - 1))
    samples = [_joined([each, rest]) for each in rounds[: _MOST_CHARACTERS // (len(rest.text) + 1) + 1]]
    if most > usual:  # mixed texts, of which an earlier alternative may take only the start
        samples += [_joined([rounds[0], rest, each]) for each in rounds[1:_FEW]]
    return samples + [_joined(rounds[:1] * count) for count in counts if count * len(rounds[0].text) < _MOST_CHARACTERS]


def _joined(samples: list[Sample]) -> Sample:
    return Sample("".join(sample.text for sample in samples), all(sample.listed for sample in samples))
