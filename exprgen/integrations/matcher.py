"""`exprgen.Matcher`: one text under a constraint, for any decoding loop. It needs no torch."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from exprgen.constraints.sources import ConstraintSource, constraint_of
from exprgen.engine.guide import NO_BUDGET, AnyGuide, Mask
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import SettingError, require_count
from exprgen.models.interfaces import Tokenizer
from exprgen.models.vocabularies import vocabulary_of


class _Place(NamedTuple):
    """Where the text stands after some of its tokens."""

    state: object  # the guide's
    closed: bool


class Matcher:
    """With `max_new_tokens`, it allows only tokens after which the text and its EOS still fit."""

    def __init__(
        self,
        constraint: ConstraintSource,
        tokenizer: Tokenizer | Vocabulary,
        max_new_tokens: int | None = None,
        *,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> None:
        constraint = constraint_of(constraint)
        self._begin(constraint.guide(vocabulary_of(tokenizer, eos_token_id)), max_new_tokens, constraint.parse)

    @classmethod
    def following(cls, guide: AnyGuide, max_new_tokens: int | None) -> Self:
        matcher = cls.__new__(cls)
        matcher._begin(guide, max_new_tokens, str)
        return matcher

    def allowed(self) -> np.ndarray:
        """The ids of the tokens that may come next, sorted and read-only. Once it is finished, only EOS."""
        tokens = self.mask.tokens.view()
        tokens.flags.writeable = False
        return tokens

    def bitmask(self, out: np.ndarray | None = None) -> np.ndarray:
        """The same as int32 words: token `i` is bit `i % 32` of word `i // 32`. Read-only, unless written to `out`."""
        words = np.frombuffer(self.mask.content, dtype="<i4")
        if out is None:
            return words
        if not isinstance(out, np.ndarray) or out.dtype != np.int32 or out.ndim != 1 or len(out) < len(words):
            raise SettingError(f"out must be a NumPy row of at least {len(words)} int32 words")
        out[: len(words)], out[len(words) :] = words, 0
        return out

    def allows(self, token: int) -> bool:
        return int(token) in self.mask

    def advance(self, token: int, preferred: int | None = None) -> None:
        """Raises for a token that is not allowed, and then stays as it was.

        `preferred` is the token that the model would have taken from `allowed_without_budget()`, if you know it.
        """
        token, mask, (state, closed) = int(token), self.mask, self._places[-1]
        if token not in mask:
            raise SettingError(f"token {token} is not allowed after {self.text[-40:]!r}")
        if not self.finished:
            if mask.content != self.grammar_mask.content:
                closed = closed or preferred is None or int(preferred) != token
            self._places.append(_Place(self._guide.advance(state, token), closed))
            self._tokens.append(token)

    def rollback(self, count: int = 1) -> None:
        """Takes back the last tokens, which the budget then has again."""
        require_count("count", count, 0)
        if count > len(self._tokens):
            raise SettingError(f"cannot roll back {count} tokens of {len(self._tokens)}")
        kept = len(self._tokens) - count
        del self._tokens[kept:], self._places[kept + 1 :]

    def copy(self) -> Self:
        """It goes on by itself from here."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _tokens=self._tokens.copy(), _places=self._places.copy())
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict) -> Self:
        return self.copy()  # all that the two share never changes

    def allowed_without_budget(self) -> np.ndarray:
        """What the constraint alone allows."""
        return self.grammar_mask.tokens.copy()

    @property
    def narrowed(self) -> bool:
        """Whether the budget now forbids a token that the constraint allows."""
        return self.mask.content != self.grammar_mask.content

    @property
    def whole(self) -> bool:
        """Whether the text is valid as it stands."""
        return self._guide.vocabulary.eos[0] in self.grammar_mask

    @property
    def finished(self) -> bool:
        """Whether it has taken EOS."""
        return bool(self._tokens) and self._tokens[-1] in self._guide.vocabulary.eos

    @property
    def closed(self) -> bool:
        """Whether the budget overruled the model. Where `advance` was not told `preferred`, whether it could have."""
        return self._places[-1].closed

    @property
    def length(self) -> int:
        """The number of tokens taken."""
        return len(self._tokens)

    @property
    def token_ids(self) -> list[int]:
        return self._tokens.copy()

    @property
    def text(self) -> str:
        """So far, without a last character that is still incomplete."""
        pieces = self._guide.vocabulary.pieces
        return b"".join([pieces[token] for token in self._tokens]).decode(errors="ignore")

    @property
    def value(self) -> Any:
        if not self.whole:
            raise SettingError("the text has no value yet: advance until it is whole")
        return self._parse(self.text)

    @property
    def mask(self) -> Mask:
        """For our own integrations, which cache what they derive from a mask."""
        remaining = NO_BUDGET if self._budget is None else self._budget - len(self._tokens)
        return self._guide.allowed(self._places[-1].state, remaining)

    @property
    def grammar_mask(self) -> Mask:
        return self._guide.allowed(self._places[-1].state, NO_BUDGET)

    def _begin(self, guide: AnyGuide, budget: int | None, parse: Callable[[str], Any]) -> None:
        guide.check_budget(NO_BUDGET if budget is None else budget)
        self._guide, self._budget, self._parse = guide, budget, parse
        self._tokens: list[int] = []
        self._places = [_Place(guide.start, False)]
