"""`exprgen.text`: free text before an answer, such as a model's thinking."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from exprgen.constraints.constraint import AnyConstraint
from exprgen.constraints.sources import ConstraintSource, constraint_of
from exprgen.engine.guide import TextGuide
from exprgen.engine.preamble import Preamble
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError, require_count

MAX_DELIMITER_LENGTH = 200


@dataclass(frozen=True, repr=False)
class FreeText:
    """It becomes a constraint once an answer is added to it."""

    until: str
    max_tokens: int | None

    def __add__(self, answer: ConstraintSource) -> TextThenAnswer:
        return TextThenAnswer(self, constraint_of(answer))

    def __repr__(self) -> str:
        return f"text(until={self.until!r}) with no answer added to it"


class TextThenAnswer(AnyConstraint):
    def __init__(self, free: FreeText, answer: AnyConstraint) -> None:
        self._free, self._answer = free, answer
        self.parse = partial(_parse_answer, free.until, answer.parse)

    def guide(self, vocabulary: Vocabulary) -> TextGuide:
        return _preamble(self._free.until, self._free.max_tokens, self._answer.guide(vocabulary))


def text(until: str, max_tokens: int | None = None) -> FreeText:
    """Any text up to the first `until`, in at most `max_tokens` besides those of `until`. Add an answer to it."""
    if not isinstance(until, str) or not 0 < len(until) <= MAX_DELIMITER_LENGTH:
        raise GrammarError(f"until must be a text of 1 to {MAX_DELIMITER_LENGTH} characters, not {until!r:.80}")
    if max_tokens is not None:
        require_count("max_tokens", max_tokens, 0)
    return FreeText(until, max_tokens)


def _parse_answer(delimiter: str, parse: Callable[[str], Any], whole: str) -> Any:
    return parse(whole.partition(delimiter)[2])


_preamble: Callable[..., Preamble] = lru_cache(maxsize=16)(Preamble)
