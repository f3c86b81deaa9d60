"""Runs a condition beside a grammar, for what a grammar of sensible size cannot say: counts, sets, context."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from exprgen.engine.lalr.grammar import END, IGNORED
from exprgen.engine.lalr.language import Config, Language
from exprgen.engine.lalr.lexeme_costs import Costs
from exprgen.engine.lalr.stacks import Stack
from exprgen.engine.lalr.table_parser import TableParser
from exprgen.engine.lexer import LexerState
from exprgen.engine.parser import DEAD_END
from exprgen.engine.vocabulary import WHOLE, Suffixes, Vocabulary


class Condition[MemoryT: Hashable](Protocol):
    """It sees only sequences that the grammar allows, by the terminals' names, and "$END" last.

    Its memory is what it must keep of the terminals so far. The cheapest ending under a condition can be very hard to
    find, so the condition names a few *short endings*, and only those are counted.
    """

    @property
    def start(self) -> MemoryT: ...

    def step(self, memory: MemoryT, terminal: str, /) -> MemoryT | None:
        """The memory after a terminal. None unless some text of the grammar can still satisfy the condition."""

    def step_in_ending(self, memory: MemoryT, terminal: str, /) -> MemoryT | None:
        """`step`, but only along the short endings. They are finite in number, and every memory has one.

        The memory that it gives and the terminal must settle which endings are left, whatever the grammar's stack.
        """

    def surplus(self, memory: MemoryT, /) -> int:
        """Some short ending is at most this many bytes longer than the grammar's shortest."""


@dataclass(eq=False, slots=True)
class ConditionedStack[MemoryT: Hashable]:
    stack: Stack
    memory: MemoryT
    scanner: int


class _Point(NamedTuple):
    """A point on the way through a short ending."""

    stack: ConditionedStack
    rest: Suffixes  # what may be left of the token that is being written
    lexer_state: LexerState
    terminal: int  # what the present lexeme is to end as


_Onward = list[tuple[_Point, int]]  # the next points, each with the tokens that it takes to get there


class ConditionedParser[MemoryT: Hashable](TableParser[ConditionedStack[MemoryT]]):
    """Its stacks hold the condition's memory beside the grammar's stack."""

    def __init__(self, language: Language, vocabulary: Vocabulary, condition: Condition[MemoryT]) -> None:
        super().__init__(language, vocabulary)
        self._condition = condition
        self._names = {index: terminal.name for index, terminal in enumerate(language.grammar.terminals)}
        self._names[END] = "$END"
        self._stacks: dict[tuple[Stack, MemoryT], ConditionedStack[MemoryT]] = {}
        self._fed: dict[tuple[ConditionedStack, int], ConditionedStack[MemoryT] | None] = {}
        self._terminals: dict[tuple[Stack, LexerState], Costs] = {}
        self._in_ending: dict[tuple[MemoryT, int], ConditionedStack[MemoryT]] = {}
        self._tokens_from: dict[_Point, float] = {}
        self.bottom = self._intern(language.stacks.bottom, condition.start)

    def feed(self, stack: ConditionedStack[MemoryT], terminal: int) -> ConditionedStack[MemoryT] | None:
        if (stack, terminal) not in self._fed:
            self._fed[stack, terminal] = self._feed(stack, terminal, self._condition.step)
        return self._fed[stack, terminal]

    def grammar_stack(self, stack: ConditionedStack[MemoryT]) -> Stack:
        return stack.stack

    def byte_bound(self, config: Config[ConditionedStack[MemoryT]]) -> float:
        stack, lexer_state = config
        for terminal, cost in self._candidates(stack, lexer_state).items():
            if fed := self.feed(stack, terminal):
                return cost + self._condition.surplus(fed.memory)
        return DEAD_END

    def token_cost(self, config: Config[ConditionedStack[MemoryT]]) -> float:
        """The fewest tokens in which the present lexeme and then a short ending can be written."""
        stack, lexer_state = config
        terminals = [terminal for terminal in self._candidates(stack, lexer_state) if self.feed(stack, terminal)]
        points, known = [_Point(stack, WHOLE, lexer_state, terminal) for terminal in terminals], self._tokens_from
        # Depth first, without recursion: an ending can be hundreds of tokens long. A point is on the list twice,
        # first to be opened, and then with its next points to be summed up.
        pending: list[tuple[_Point, _Onward | None]] = [(point, None) for point in points]
        opened: set[_Point] = set()
        while pending:
            point, onward = pending.pop()
            if onward is not None:
                known[point] = min([cost + known.get(after, DEAD_END) for after, cost in onward], default=DEAD_END)
            elif point.terminal == END:
                known[point] = 0 if point.rest == WHOLE else DEAD_END  # a text cannot end inside a token
            elif point not in known and point not in opened:
                opened.add(point)
                onward = self._onward(*point)
                pending += [(point, onward), *((after, None) for after, _ in onward)]
        return min([known[point] for point in points], default=DEAD_END)

    @property
    def cached_entries(self) -> int:
        return len(self._fed) + len(self._tokens_from) + super().cached_entries

    def clear(self) -> None:
        super().clear()
        for table in (self._stacks, self._fed, self._terminals, self._in_ending, self._tokens_from):
            table.clear()

    def _onward(
        self, stack: ConditionedStack[MemoryT], rest: Suffixes, lexer_state: LexerState, terminal: int
    ) -> _Onward:
        """Either the token ends within the present lexeme, or the lexeme ends and the ending's next one begins."""
        lexer, split = self._language.lexer, self._splitter.split(rest, lexer_state)
        price = int(rest == WHOLE)  # a token is paid for when it starts
        onward = [
            (_Point(stack, WHOLE, group.state, terminal), price)
            for group in split.groups
            if terminal in self._candidates(stack, group.state)
        ]
        ends = [(restriction, after, price) for ended, restriction, after in split.crossings if ended == terminal]
        if rest == WHOLE:
            ends += [(restriction, WHOLE, 0) for ended, restriction in lexer_state.emits if ended == terminal]
        # The lexeme that the model has begun need not be part of a short ending.
        if ends and (fed := self._feed_in_ending(stack, terminal) or self.feed(stack, terminal)):
            for restriction, after, cost in ends:
                start = lexer.start(fed.scanner, restriction)
                onward += [
                    (_Point(fed, after, start, following), cost)
                    for following in self._candidates(fed, start)
                    if self._condition.step_in_ending(fed.memory, self._names[following]) is not None
                ]
        return onward

    def _feed_in_ending(self, stack: ConditionedStack[MemoryT], terminal: int) -> ConditionedStack[MemoryT] | None:
        """Stacks with the same endings left share one stand-in, and so share the counting."""
        fed = self._feed(stack, terminal, self._condition.step_in_ending)
        return fed and self._in_ending.setdefault((fed.memory, terminal), fed)

    def _candidates(self, stack: ConditionedStack[MemoryT], lexer_state: LexerState) -> Costs:
        """The terminals that the present lexeme can become under the grammar alone, with the bytes to finish."""
        key = (stack.stack, lexer_state)
        if key not in self._terminals:
            self._terminals[key] = self._language.in_bytes.by_terminal(*key)
        return self._terminals[key]

    def _feed(
        self, stack: ConditionedStack[MemoryT], terminal: int, step: Callable[[MemoryT, str], MemoryT | None]
    ) -> ConditionedStack[MemoryT] | None:
        if terminal == IGNORED:
            return stack
        fed = self._language.stacks.feed(stack.stack, terminal)
        memory = None if fed is None else step(stack.memory, self._names[terminal])
        return None if fed is None or memory is None else self._intern(fed, memory)

    def _intern(self, stack: Stack, memory: MemoryT) -> ConditionedStack[MemoryT]:
        known = self._stacks.get((stack, memory))
        if known is None:
            known = self._stacks[stack, memory] = ConditionedStack(stack, memory, stack.scanner)
        return known
