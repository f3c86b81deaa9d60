"""The transformers LogitsProcessor."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from transformers import LogitsProcessor

from exprgen.engine.automaton import Mask
from exprgen.engine.masking import Masker
from exprgen.engine.sources import GrammarSource, compile_grammars
from exprgen.engine.vocabulary import Vocabulary, vocabulary_of
from exprgen.errors import SettingError


class Guide(Protocol):
    """An `Automaton`, or one that first completes a prompt's last token."""

    vocabulary: Vocabulary
    start: Any

    def advance(self, state: Any, token: int) -> Any: ...
    def allowed(self, state: Any, remaining: int) -> Mask: ...
    def alive(self, state: Any) -> bool: ...
    def check_budget(self, budget: int) -> None: ...


class _Cursor(NamedTuple):
    state: Any
    used: int
    finished: bool


class GrammarLogitsProcessor(LogitsProcessor):
    """Allows a token exactly when some valid output starts with it and can finish, EOS included, in `max_new_tokens`.

    `grammar` is Lark text or a Path, or a list with one of them for each prompt. A row's state follows from its tokens,
    never from its place in the batch, so beams, drafts and later calls need no care.
    """

    def __init__(
        self,
        grammar: GrammarSource | Sequence[GrammarSource],
        tokenizer: Any,
        max_new_tokens: int,
        *,
        start: str = "start",
        eos_token_id: int | Iterable[int] | None = None,
    ) -> None:
        self._follow(compile_grammars(grammar, vocabulary_of(tokenizer, eos_token_id), start), max_new_tokens)

    @classmethod
    def following(cls, guides: Sequence[Guide], max_new_tokens: int) -> Self:
        processor = cls.__new__(cls)
        processor._follow(guides, max_new_tokens)
        return processor

    def reset(self) -> None:
        """Take the next call's input as the prompt. Needed only if it could pass for a step of the last call."""
        self._seen: dict[int, _Cursor] = {}
        self._prompts = np.empty((0, 0))
        self._may_have_ended = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = input_ids.cpu().numpy()
        repeats, left_over = divmod(len(rows), len(self._guides))
        if left_over:
            raise SettingError(f"{len(self._guides)} grammars do not divide a batch of {len(rows)} rows")
        owners = np.arange(len(rows)) // repeats
        guides = [self._guides[owner] for owner in owners.tolist()]
        cursors = self._locate(rows, owners, guides)
        if not self._may_have_ended:
            self._may_have_ended = any(map(self._offers_eos, guides, cursors))
        budget = self.max_new_tokens
        return self._masker(
            scores,
            [guide.allowed(state, budget - used) for guide, (state, used, _) in zip(guides, cursors, strict=True)],
        )

    def _follow(self, guides: Sequence[Guide], max_new_tokens: int) -> None:
        for guide in guides:
            guide.check_budget(max_new_tokens)
        self._guides, self.max_new_tokens = guides, max_new_tokens
        self._eos = guides[0].vocabulary.eos
        self._masker = Masker()
        self.reset()

    def _locate(self, rows: np.ndarray, owners: np.ndarray, guides: list[Guide]) -> list[_Cursor]:
        """generate() never says where a call begins. Within one, each row is a row seen before plus one token."""
        width = rows.shape[1]
        weights = _hash_weights(width.bit_length())
        hashes = rows @ weights[1 : width + 1] + (owners * weights[0] + width)
        keys = hashes.tolist()
        cursors = self._step(rows[:, -1], keys, hashes - rows[:, -1] * weights[width] - 1, guides) if width else None
        if cursors is None and not self._may_have_ended:
            cursors = self._replay(rows, guides)
        if cursors is None or not any(cursor.used for cursor in cursors):
            self.reset()
            self._prompts = rows.copy()
        elif not self._all_over(cursors, guides):
            self._seen.update(zip(keys, cursors, strict=True))
            return cursors
        cursors = [_Cursor(guide.start, 0, False) for guide in guides]
        self._seen.update(zip(keys, cursors, strict=True))
        return cursors

    def _step(
        self, tokens: np.ndarray, keys: list[int], parents: np.ndarray, guides: list[Guide]
    ) -> list[_Cursor] | None:
        cursors = []
        for key, parent, token, guide in zip(keys, parents.tolist(), tokens.tolist(), guides, strict=True):
            if cursor := self._seen.get(key):
                cursors.append(cursor)
            elif cursor := self._seen.get(parent):
                cursors.append(self._advance(guide, cursor, token))
            else:
                return None
        return cursors

    def _replay(self, rows: np.ndarray, guides: list[Guide]) -> list[_Cursor] | None:
        """For a caller that skips steps."""
        width = self._prompts.shape[1]
        if not np.array_equal(rows[:, :width], self._prompts):
            return None
        cursors = [_Cursor(guide.start, 0, False) for guide in guides]
        for tokens in rows[:, width:].T.tolist():
            cursors = list(map(self._advance, guides, cursors, tokens))
        return cursors

    def _advance(self, guide: Guide, cursor: _Cursor, token: int) -> _Cursor:
        return _Cursor(guide.advance(cursor.state, token), cursor.used + 1, cursor.finished or token in self._eos)

    def _all_over(self, cursors: list[_Cursor], guides: list[Guide]) -> bool:
        """With no row alive, these are new prompts that extend the old ones. Only beams go on once all end."""
        if any(guide.alive(cursor.state) for guide, cursor in zip(guides, cursors, strict=True)):
            return False
        may_be_beams = len(self._prompts) > 1 and np.array_equal(*self._prompts[:2])
        return not (may_be_beams and any(cursor.finished for cursor in cursors))

    def _offers_eos(self, guide: Guide, cursor: _Cursor) -> bool:
        tokens = guide.allowed(cursor.state, self.max_new_tokens - cursor.used).tokens
        return tokens.item(tokens.searchsorted(self._eos[0], "right") - 1) == self._eos[0]


@cache
def _hash_weights(bits: int) -> np.ndarray:
    """A row's 64-bit hash is a weighted sum, one subtraction from its parent's. Longer arrays extend shorter ones."""
    return np.random.PCG64(0).random_raw(2**bits + 1).view(np.int64) | 1
