"""Runs a rule beside a grammar, for what a grammar of sensible size cannot say: counts, sets, context."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

from exprgen.engine.grammar import END, IGNORED
from exprgen.engine.language import Language
from exprgen.engine.splitter import WHOLE, Splitter, Suffixes
from exprgen.engine.stacks import Stack
from exprgen.engine.summaries import Costs


class Rule(Protocol):
    """It sees only sequences that the grammar allows, by the terminals' names, and "$END" last."""

    @property
    def start(self) -> Hashable: ...

    def step(self, state: Any, terminal: str) -> Hashable | None:
        """None unless some text of the grammar can still satisfy the rule."""

    def close(self, state: Any, terminal: str) -> Hashable | None:
        """`step`, but only along a finite set of short endings. Every state that `step` returns has one."""

    def surplus(self, state: Any) -> int:
        """Some such ending is at most this many bytes longer than the grammar's shortest."""


@dataclass(eq=False, slots=True)
class RuledStack:
    stack: Stack
    memory: Hashable
    scanner: int


_Place = tuple[RuledStack, Suffixes, int, int]  # with the lexer's state, and the terminal that it is to end as


class RuledParser:
    def __init__(self, language: Language, splitter: Splitter, rule: Rule) -> None:
        self._language, self._splitter, self._rule = language, splitter, rule
        self._names = {END: "$END"} | {
            index: terminal.name for index, terminal in enumerate(language.grammar.terminals)
        }
        self._stacks: dict[tuple[Stack, Hashable], RuledStack] = {}
        self._fed: dict[tuple[RuledStack, int], RuledStack | None] = {}
        self._terminals: dict[tuple[Stack, int], Costs] = {}
        self._closing: dict[_Place, float] = {}
        self.bottom = self._intern(language.stacks.bottom, rule.start)

    def feed(self, ruled: RuledStack, terminal: int) -> RuledStack | None:
        if (ruled, terminal) not in self._fed:
            self._fed[ruled, terminal] = self._feed(ruled, terminal, self._rule.step)
        return self._fed[ruled, terminal]

    def bound(self, ruled: RuledStack, state: int) -> float:
        """In bytes; infinite at a dead end."""
        for terminal, cost in self._candidates(ruled, state).items():
            if fed := self.feed(ruled, terminal):
                return cost + self._rule.surplus(fed.memory)
        return math.inf

    def cost(self, ruled: RuledStack, state: int) -> float:
        """The fewest tokens in which the present lexeme and then one of the rule's endings can be written."""
        places = [
            (ruled, WHOLE, state, terminal) for terminal in self._candidates(ruled, state) if self.feed(ruled, terminal)
        ]
        pending: list[tuple[_Place, list | None]] = [(place, None) for place in places]
        opened: set[_Place] = set()
        while pending:  # depth first, without recursion: an ending can be hundreds of tokens long
            place, onward = pending.pop()
            if onward is not None:
                costs = [cost + self._closing.get(after, math.inf) for after, cost in onward]
                self._closing[place] = min(costs, default=math.inf)
            elif place[3] == END:
                self._closing[place] = 0 if place[1] == WHOLE else math.inf
            elif place not in self._closing and place not in opened:
                opened.add(place)
                onward = self._onward(*place)
                pending += [(place, onward), *((after, None) for after, _ in onward)]
        return min([self._closing[place] for place in places], default=math.inf)

    def __len__(self) -> int:
        return len(self._fed) + len(self._closing) + len(self._language.stacks)

    def clear(self) -> None:
        for table in (self._stacks, self._fed, self._terminals, self._closing, self._language.stacks):
            table.clear()

    def _onward(self, ruled: RuledStack, rest: Suffixes, state: int, terminal: int) -> list[tuple[_Place, int]]:
        lexer, split, price = self._language.lexer, self._splitter.split(rest, state), int(rest == WHOLE)
        onward = [
            ((ruled, WHOLE, group.state, terminal), price)
            for group in split.groups
            if terminal in self._candidates(ruled, group.state)
        ]
        ends = [(carry, after, price) for ended, carry, after in split.crossings if ended == terminal]
        ends += [(carry, WHOLE, 0) for ended, carry in lexer.emits[state] if ended == terminal and rest == WHOLE]
        if ends and (fed := self._feed(ruled, terminal, self._rule.close) or self.feed(ruled, terminal)):
            for carry, after, cost in ends:
                start = lexer.start(fed.scanner, carry)
                closers = [
                    following
                    for following in self._candidates(fed, start)
                    if self._feed(fed, following, self._rule.close)
                ]
                onward += [((fed, after, start, following), cost) for following in closers]
        return onward

    def _candidates(self, ruled: RuledStack, state: int) -> Costs:
        key = (ruled.stack, state)
        if key not in self._terminals:
            self._terminals[key] = self._language.in_bytes.by_terminal(*key)
        return self._terminals[key]

    def _feed(self, ruled: RuledStack, terminal: int, step: Any) -> RuledStack | None:
        if terminal == IGNORED:
            return ruled
        stack = self._language.stacks.feed(ruled.stack, terminal)
        memory = None if stack is None else step(ruled.memory, self._names[terminal])
        return None if stack is None or memory is None else self._intern(stack, memory)

    def _intern(self, stack: Stack, memory: Hashable) -> RuledStack:
        ruled = self._stacks.get((stack, memory))
        if ruled is None:
            ruled = self._stacks[stack, memory] = RuledStack(stack, memory, stack.scanner)
        return ruled
