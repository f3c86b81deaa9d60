"""`exprgen.Matcher`: one text under a constraint, for a decoding loop of your own."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from exprgen.constraints.sources import ConstraintSource, constraint_of
from exprgen.engine.guide import NO_BUDGET
from exprgen.errors import SettingError
from exprgen.models.interfaces import Tokenizer
from exprgen.models.vocabularies import vocabulary_of


class Matcher:
    """With `max_new_tokens`, it allows only tokens after which the text and its EOS still fit."""

    def __init__(
        self,
        constraint: ConstraintSource,
        tokenizer: Tokenizer,
        max_new_tokens: int | None = None,
        *,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> None:
        self._constraint = constraint_of(constraint)
        self._guide = self._constraint.guide(vocabulary_of(tokenizer, eos_token_id))
        self._guide.check_budget(NO_BUDGET if max_new_tokens is None else max_new_tokens)
        self._state, self._budget = self._guide.start, max_new_tokens
        self._tokens: list[int] = []

    def __copy__(self) -> Self:
        """It goes on by itself from here."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _tokens=self._tokens.copy())
        return twin

    @property
    def finished(self) -> bool:
        """Whether it has taken EOS."""
        return bool(self._tokens) and self._tokens[-1] in self._guide.vocabulary.eos

    @property
    def text(self) -> str:
        """So far, without a last character that is still incomplete."""
        pieces = self._guide.vocabulary.pieces
        return b"".join([pieces[token] for token in self._tokens]).decode(errors="ignore")

    @property
    def value(self) -> Any:
        if not self.finished:
            raise SettingError("the text has no value yet: advance until the matcher is finished")
        return self._constraint.parse(self.text)

    def allowed(self) -> np.ndarray:
        """The ids of the tokens that may come next, sorted and read-only. Once it is finished, only EOS."""
        remaining = NO_BUDGET if self._budget is None else self._budget - len(self._tokens)
        tokens = self._guide.allowed(self._state, remaining).tokens.view()
        tokens.flags.writeable = False
        return tokens

    def advance(self, token: int) -> None:
        """Raises for a token that is not allowed, and then stays as it was."""
        token, allowed = int(token), self.allowed()
        if allowed.take(allowed.searchsorted(token), mode="clip") != token:
            raise SettingError(f"token {token} is not allowed after {self.text[-40:]!r}")
        if not self.finished:
            self._state = self._guide.advance(self._state, token)
            self._tokens.append(token)
