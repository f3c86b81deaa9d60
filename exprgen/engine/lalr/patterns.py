"""The terminals' regexes as one NFA whose threads keep the order in which Python's `re` would try them.

A thread is a place in a pattern that the text so far may have reached: the number of a node.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from re import _parser as sre
from typing import Any, NamedTuple

from exprgen.engine.alphabet import Alphabet
from exprgen.engine.characters import (
    EVERY_CHARACTER,
    Ranges,
    UnsupportedError,
    characters_of,
    matched_by,
    one_character,
)
from exprgen.engine.lalr.grammar import Terminal
from exprgen.errors import GrammarError

MAX_PATTERN_NODES = 100_000

# A node is a tuple of its kind and these fields. A set is an index into the alphabet's masks.
_CHARACTER = 0  # set, next node
_CHOICE = 1  # the next nodes, in the order in which they are tried
_MATCH = 2  # terminal
_AHEAD = 3  # set, whether the next character must be in it, next node
_BEHIND = 4  # set, whether the last character must be in it, next node
_ENTER = 5  # loop, next node: begins a round of a loop whose body may match nothing
_LEAVE = 6  # loop, the node for another round, the node after the loop


class Closure(NamedTuple):
    """What some threads can do next, once all their empty moves are made.

    Each entry holds only if the next character's class is in its mask.
    """

    steps: list[tuple[int, int]]  # node after the character, mask
    matches: list[tuple[int, int, int]]  # terminal, mask, how many of the steps are tried before it


class Patterns:
    def __init__(self, terminals: Sequence[Terminal]) -> None:
        self._nodes: list[tuple] = []
        self._sets: dict[Ranges, int] = {}
        self.entries: list[int] = []
        for index, terminal in enumerate(terminals):
            try:
                parsed = _parse(terminal.regex)
                self.entries.append(self._sequence(parsed, parsed.state.flags, self._add(_MATCH, index)))
            except UnsupportedError as feature:
                raise GrammarError(f"terminal {terminal.label} uses {feature}, which exprgen cannot honour") from None
        self.alphabet = Alphabet(list(self._sets))
        behind = [self.alphabet.masks[node[1]] for node in self._nodes if node[0] == _BEHIND]
        alike: dict[tuple[int, ...], int] = {}
        # Only a lookbehind can tell what came before. Of the classes that none tells apart, the first stands for all.
        self.lookbehind_class = [
            alike.setdefault(tuple(mask >> character & 1 for mask in behind), character)
            for character in range(self.alphabet.everything.bit_length())
        ]

    def owner(self, node: int) -> int:
        """The terminal that a node belongs to."""
        return next(earlier[1] for earlier in self._nodes[node::-1] if earlier[0] == _MATCH)

    def closure(self, threads: Iterable[int], previous: int, first_match_wins: bool = True) -> Closure:
        """Follow the threads, best first, up to their next character. `previous` is the class just read."""
        masks, alive = self.alphabet.masks, self.alphabet.everything
        closure = Closure([], [])
        seen: dict[tuple[int, tuple[int, ...]], int] = {}
        pending: list[tuple[int, int, tuple[int, ...]]] = [(node, alive, ()) for node in reversed([*threads])]
        while pending:
            node, mask, empty_loops = pending.pop()
            known = seen.get((node, empty_loops), 0)
            mask &= alive & ~known
            if not mask:
                continue
            seen[node, empty_loops] = known | mask
            kind, *fields = self._nodes[node]
            if kind == _CHARACTER:
                closure.steps.append((fields[1], mask & masks[fields[0]]))
            elif kind == _CHOICE:
                pending += [(option, mask, empty_loops) for option in reversed(fields)]
            elif kind == _MATCH:
                closure.matches.append((fields[0], mask, len(closure.steps)))
                if first_match_wins:
                    alive &= ~mask
            elif kind == _AHEAD:
                pending.append((fields[2], mask & (masks[fields[0]] if fields[1] else ~masks[fields[0]]), empty_loops))
            elif kind == _BEHIND:
                if masks[fields[0]] >> previous & 1 == fields[1]:
                    pending.append((fields[2], mask, empty_loops))
            elif kind == _ENTER:
                pending.append((fields[1], mask, (*empty_loops, fields[0])))
            elif fields[0] in empty_loops:  # `re` leaves a loop after a round that read nothing
                pending.append((fields[2], mask, empty_loops[:-1]))
            else:
                pending.append((fields[1], mask, empty_loops))
        return closure

    def _add(self, *node: int) -> int:
        if len(self._nodes) >= MAX_PATTERN_NODES:
            raise UnsupportedError(f"more than {MAX_PATTERN_NODES:,} pattern nodes")
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _test(self, kind: int, ranges: Ranges, *fields: int) -> int:
        return self._add(kind, self._sets.setdefault(ranges, len(self._sets)), *fields)

    def _sequence(self, items: sre.SubPattern, flags: int, then: int) -> int:
        for operation, argument in reversed(items):
            then = self._item(operation, argument, flags, then)
        return then

    def _item(self, operation: int, argument: Any, flags: int, then: int) -> int:
        if operation is sre.SUBPATTERN:
            return self._sequence(argument[3], (flags | argument[1]) & ~argument[2], then)
        if operation is sre.BRANCH:
            return self._add(_CHOICE, *(self._sequence(option, flags, then) for option in argument[1]))
        if operation in (sre.MAX_REPEAT, sre.MIN_REPEAT):
            return self._repeat(*argument, operation is sre.MAX_REPEAT, flags, then)  # type: ignore[call-arg]
        if operation in (sre.ASSERT, sre.ASSERT_NOT):
            kind = _AHEAD if argument[0] > 0 else _BEHIND
            if (ranges := one_character(argument[1], flags)) is None:
                raise UnsupportedError("a lookahead or lookbehind that is not one character")
            return self._test(kind, ranges, operation is sre.ASSERT, then)
        if operation is sre.AT:
            return self._anchor(argument, flags, then)
        if operation is sre.FAILURE:
            return self._add(_CHOICE)
        return self._test(_CHARACTER, characters_of(operation, argument, flags), then)

    def _repeat(self, least: int, most: int, body: sre.SubPattern, greedy: bool, flags: int, then: int) -> int:
        endless, may_be_empty = most is sre.MAXREPEAT, body.getwidth()[0] == 0
        entry = then
        for _ in range(1 if endless else most - least):
            choice = self._add(_CHOICE)
            again = choice if endless else entry
            if may_be_empty:
                round_ = self._add(_ENTER, choice, self._sequence(body, flags, self._add(_LEAVE, choice, again, then)))
            else:
                round_ = self._sequence(body, flags, again)
            self._nodes[choice] = (_CHOICE, round_, then) if greedy else (_CHOICE, then, round_)
            entry = choice
        for _ in range(least):
            entry = self._sequence(body, flags, entry)
        return entry

    def _anchor(self, anchor: int, flags: int, then: int) -> int:
        if anchor in (sre.AT_BOUNDARY, sre.AT_NON_BOUNDARY):
            word, differ = matched_by(r"\w", flags & re.ASCII), anchor is sre.AT_BOUNDARY
            sides = [self._test(_BEHIND, word, side, self._test(_AHEAD, word, side != differ, then)) for side in (0, 1)]
            return self._add(_CHOICE, *sides)
        by_line = flags & re.MULTILINE and anchor in (sre.AT_BEGINNING, sre.AT_END)
        if anchor is sre.AT_END and not by_line:
            raise UnsupportedError(r"$ (it looks two characters ahead; write \Z or (?m:$))")
        kind = _BEHIND if anchor in (sre.AT_BEGINNING, sre.AT_BEGINNING_STRING) else _AHEAD
        return self._test(kind, matched_by(".", 0) if by_line else EVERY_CHARACTER, False, then)


_parse = lru_cache(maxsize=1024)(sre.parse)
