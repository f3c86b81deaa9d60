"""What the automaton needs from a parser. A new way to parse, or to restrict a parse, implements `Parser`."""

import math
from collections.abc import Collection, Hashable
from typing import Protocol

from exprgen.engine.lexer import UNSPELLABLE
from exprgen.engine.masks import Tokens

DEAD_END = math.inf  # the cost of finishing a text that cannot be finished


class Parser[ConfigT: Hashable](Protocol):
    """It reads bytes, and knows what it costs to finish the text. No cost counts EOS.

    A config is one reading of the text so far: a stack and a lexer state. It never changes.

    The guarantee rests on one property of both costs: if either is n, above 0 and to be trusted, then some token leads
    to a config in which one of them is at most n - 1. At 0 the text is whole.
    """

    @property
    def first(self) -> ConfigT: ...

    def read(self, configs: Collection[ConfigT], text: bytes, /) -> list[ConfigT]:
        """The configs after `text` from which some ending exists."""

    def accepts(self, configs: Collection[ConfigT], /) -> bool:
        """Whether the text is whole."""

    def expected(self, configs: Collection[ConfigT], /) -> list[str]:
        """What may come next, for a message."""

    def next_tokens(self, configs: Collection[ConfigT], /) -> tuple[Tokens, float]:
        """The tokens after which some ending exists, and a byte bound that holds after each of them."""

    def fitting_tokens(self, configs: Collection[ConfigT], tokens: int, written: bytes, /) -> Tokens:
        """The tokens after which an ending `fits`. They all start with `written`, which the parser does not read."""

    def byte_bound(self, config: ConfigT, /) -> float:
        """Quick: so many bytes suffice, and hence so many tokens. DEAD_END exactly when no ending exists.

        From `UNSPELLABLE` upward it is not to be trusted, since it may count a byte that has no token.
        """

    def token_cost(self, config: ConfigT, /) -> float:
        """Slower and tighter: so many tokens suffice. It is asked only where the byte bound does not fit."""

    def fits(self, config: ConfigT, tokens: int, /) -> bool:
        """Whether the text can be finished in so many tokens."""
        bound = self.byte_bound(config)
        if bound <= tokens and bound < UNSPELLABLE:
            return True
        return bound != DEAD_END and tokens > 0 and self.token_cost(config) <= tokens

    @property
    def cached_entries(self) -> int: ...

    @property
    def cached_bytes(self) -> int: ...

    def clear(self) -> None:
        """Drops what is cached. Configs that were handed out stay usable."""
