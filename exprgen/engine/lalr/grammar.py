"""The engine's input: terminals and an LALR table, as plain data. `exprgen.constraints` makes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from exprgen.errors import GrammarError

END, IGNORED = -1, -2  # what the lexer reports besides the index of a terminal


class LimitError(GrammarError):
    """A grammar that is too large to be read with an LALR table."""

    def __str__(self) -> str:
        return f'{super().__str__()}; parser="earley" has no such limit'


class Terminal(NamedTuple):
    name: str
    regex: str
    literal: str | None
    ignored: bool
    keywords: frozenset[int]  # the literals that this regex is retyped to when its match equals one
    absorbs: frozenset[int]  # those of them that Lark then no longer tries on their own
    label: str  # the name, or the pattern of a terminal that has none

    def __str__(self) -> str:
        return self.label if self.literal is None else repr(self.literal)


class Reduce(NamedTuple):
    nonterminal: int
    length: int  # the states to pop


@dataclass(frozen=True)
class Grammar:
    terminals: list[Terminal]  # in the order in which Lark's lexer tries them
    nonterminals: list[str]  # the last is the root, whose reduction accepts
    actions: list[dict[int, int | Reduce]]  # state -> terminal -> the state to shift, or a reduction
    gotos: list[dict[int, int]]  # state -> nonterminal -> state
    start_state: int
    imports: dict[str, str] = field(default_factory=dict)  # the text of each imported file, by its path
