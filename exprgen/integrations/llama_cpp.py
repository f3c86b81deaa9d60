"""`exprgen.LlamaCppProcessor`: a logits processor for llama-cpp-python, on the vocabulary in the model's own file."""

import ctypes
from contextlib import suppress
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import numpy as np

from exprgen.constraints.sources import ConstraintSource, constraint_of
from exprgen.engine.guide import NO_BUDGET, AnyGuide
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, SettingError
from exprgen.integrations.matcher import Matcher

if TYPE_CHECKING:
    from llama_cpp import Llama

_LONGEST_PIECE = 32  # bytes; llama-cpp-python leaves a longer token out of the text that it returns

_vocabularies: WeakKeyDictionary[Llama, Vocabulary] = WeakKeyDictionary()


class LlamaCppProcessor:
    """For one completion at a time. llama.cpp ignores errors in a processor, so all checks come before the first."""

    _guide: AnyGuide
    _matcher: Matcher

    def __init__(self, constraint: ConstraintSource, llm: Llama, max_tokens: int | None) -> None:
        if not hasattr(llm, "n_ctx"):
            raise SettingError(f"llm must be a llama_cpp.Llama, not {type(llm).__name__}")
        if llm.draft_model is not None:
            raise SettingError("with a draft_model, llama-cpp-python does not tell a processor which token it is at")
        if llm not in _vocabularies:
            _vocabularies[llm] = _read_vocabulary(llm)
        self._follow(constraint_of(constraint).guide(_vocabularies[llm]), max_tokens, llm.n_ctx())

    @classmethod
    def following(cls, guide: AnyGuide, max_tokens: int | None) -> Self:
        processor = cls.__new__(cls)
        processor._follow(guide, max_tokens, NO_BUDGET)
        return processor

    def reset(self) -> None:
        """Take the next input as a prompt, even if it is the last input and one valid token."""
        self._seen: np.ndarray | None = None

    @property
    def closed(self) -> bool:
        """Whether the budget forbade a token in the last completion. Its `finish_reason` says if it was cut off."""
        return self._seen is None or self._matcher.closed or self._matcher.narrowed or not self._matcher.whole

    def __call__(self, input_ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        given, seen, self._seen = scores.copy(), self._seen, None
        # After a Ctrl-C in here, llama.cpp samples from `scores` as they are. The text must then end.
        scores[:], scores[self._guide.vocabulary.eos[0]] = -np.inf, 0
        if seen is not None and np.array_equal(input_ids[:-1], seen) and self._matcher.allows(input_ids[-1]):
            self._matcher.advance(input_ids[-1])
        else:
            self._matcher = self._new_matcher(len(input_ids))
        if self._matcher.finished:  # a new prompt, made of the last one and its answer
            self._matcher = self._new_matcher(len(input_ids))
        allowed, masked = self._matcher.allowed(), np.full_like(given, -np.inf)
        kept = given[allowed]
        masked[allowed] = kept if kept.max() > -np.inf else 0  # an earlier processor may have banned them all
        self._seen = input_ids.copy()
        return masked

    def _follow(self, guide: AnyGuide, max_tokens: int | None, context: int) -> None:
        self._matcher = Matcher.following(guide, max_tokens)
        self._guide, self._context = guide, context
        self._budget = NO_BUDGET if max_tokens is None else max_tokens
        self.reset()

    def _new_matcher(self, prompt_length: int) -> Matcher:
        with suppress(BudgetError):
            return Matcher.following(self._guide, min(self._budget, self._context - prompt_length))
        # The context leaves too little for any text. llama.cpp will say that it cut this one off.
        return Matcher.following(self._guide, None)


def _read_vocabulary(llm: Llama) -> Vocabulary:
    import llama_cpp

    vocab, buffer = llama_cpp.llama_model_get_vocab(llm.model), ctypes.create_string_buffer(_LONGEST_PIECE)

    def piece(token: int, special: bool) -> bytes:
        size = llama_cpp.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, special)
        return buffer.raw[: max(size, 0)]

    tokens = range(llm.n_vocab())
    pieces = [piece(token, special=False) for token in tokens]
    names = {piece(token, special=True).decode(errors="replace"): token for token in tokens if not pieces[token]}
    return Vocabulary(pieces, [token for token in tokens if llama_cpp.llama_vocab_is_eog(vocab, token)], names)
