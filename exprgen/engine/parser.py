"""What the automaton needs from a parser. A new way to parse, or to restrict a parse, implements `CostedParser`."""

import math
from typing import Protocol, TypeVar

DEAD_END = math.inf  # the cost of finishing a text that cannot be finished


class ParserStack(Protocol):
    """All that a parser knows about the terminals so far. It is hashable, counts as true, and never changes."""

    @property
    def scanner(self) -> int:
        """Which set of terminals the lexer tries next: see `Lexer.scanner_of`."""


StackT = TypeVar("StackT", bound=ParserStack)

Config = tuple[StackT, int]  # one reading of the text so far: the parser's stack and the lexer's state


class Parser(Protocol[StackT]):
    @property
    def bottom(self) -> StackT:
        """The stack before any terminal."""

    def feed(self, stack: StackT, terminal: int, /) -> StackT | None:
        """The stack after a terminal, or None if it is refused.

        IGNORED leaves the stack as it is. END gives some stack exactly when the text is whole.
        """


class CostedParser(Parser[StackT], Protocol[StackT]):
    """A parser that also knows what it costs to finish the text. Neither cost counts EOS.

    The guarantee rests on one property of both costs: if either is n, above 0 and to be trusted, then some token leads
    to a config in which one of them is at most n - 1. At 0 the text is whole.
    """

    def byte_bound(self, stack: StackT, lexer_state: int, /) -> float:
        """Quick: so many bytes suffice, and hence so many tokens. DEAD_END exactly when no ending exists.

        From `UNSPELLABLE` upward it is not to be trusted, since it may count a byte that has no token.
        """

    def token_cost(self, stack: StackT, lexer_state: int, /) -> float:
        """Slower and tighter: so many tokens suffice. It is asked only where the byte bound does not fit."""

    @property
    def cached_entries(self) -> int: ...

    @property
    def cached_bytes(self) -> int: ...

    def clear(self) -> None:
        """Drops what is cached. Stacks that were handed out stay usable."""
