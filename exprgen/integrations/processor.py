"""The transformers LogitsProcessor."""

import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers import LogitsProcessor
from transformers.utils import ModelOutput

from exprgen.constraints.sources import ConstraintSource, constraints_of
from exprgen.engine.decoding import UNKNOWN_TOKEN, Decoding
from exprgen.engine.guide import NO_BUDGET, AnyGuide, narrowed_rows
from exprgen.errors import GrammarError, SettingError
from exprgen.integrations.llama_cpp import LlamaCppProcessor
from exprgen.integrations.running_call import GenerateCall, running_call
from exprgen.integrations.watching import Watcher
from exprgen.models.interfaces import Tokenizer
from exprgen.models.vocabularies import vocabulary_of
from exprgen.sampling.masking import Masker

_REMEMBERED_LOOPS = 16


class GrammarLogitsProcessor(LogitsProcessor):
    """Allows a token exactly when some valid output starts with it.

    With `max_new_tokens`, that output must also finish within the budget, EOS included, and `closed` tells where this
    overruled the model. `grammar` is any constraint, or a list with one for each prompt.
    """

    _checks_beams = True
    _latest: Decoding | None = None

    def __init__(
        self,
        grammar: ConstraintSource | Sequence[ConstraintSource],
        tokenizer: Tokenizer,
        max_new_tokens: int | None = None,
        *,
        start: str = "start",
        eos_token_id: int | Iterable[int] | None = None,
    ) -> None:
        vocabulary = vocabulary_of(tokenizer, eos_token_id)
        self._follow([constraint.guide(vocabulary) for constraint in constraints_of(grammar, start)], max_new_tokens)

    @classmethod
    def following(cls, guides: Sequence[AnyGuide], max_new_tokens: int | None) -> Self:
        processor = cls.__new__(cls)
        processor._follow(guides, max_new_tokens)
        return processor

    def __reduce__(self) -> tuple:
        """A copy has the grammar and the budget, and no memory of calls."""
        return self.following, (self._guides, self.max_new_tokens)

    def __deepcopy__(self, memo: dict) -> Self:
        return self.following(self._guides, self.max_new_tokens)  # automata never change, so they can be shared

    def reset(self) -> None:
        """In a decoding loop of your own, take the next input as the prompt. generate() does not need this."""
        self._of_thread.expects_prompts = True
        self._for_llama_cpp.reset()

    def closed(self, sequences: torch.Tensor | ModelOutput) -> list[bool]:
        """For each sequence that the last call returned, whether the budget overruled the model or it was cut off."""
        rows = _as_array(getattr(sequences, "sequences", sequences))
        # The call ran in this thread or, as with a streamer, in another.
        for decoding in (getattr(self._of_thread, "decoding", None), self._latest):
            if decoding and rows.ndim == 2 and len(rows) % decoding.groups == 0 and (flags := decoding.closed(rows)):
                return flags
        raise SettingError("closed() takes all the sequences that this processor's last call returned, with prompts")

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if isinstance(scores, np.ndarray) and scores.ndim == 1:  # only llama-cpp-python calls in this way
            return self._for_llama_cpp(input_ids, scores)
        rows, call = _as_array(input_ids), running_call()
        watcher = None if call is None else self._step_of_call(call, rows)
        decoding = self._step_of_loop(rows) if watcher is None else watcher.decoding
        self._latest = self._of_thread.decoding = decoding

        masks, prefixes = decoding.masks(), decoding.prefixes
        masked = self._masker(scores, masks)
        narrowed = narrowed_rows(masks, [prefix.grammar_mask for prefix in prefixes])
        if narrowed:
            tokens = watcher.preferences(narrowed, scores) if watcher else [UNKNOWN_TOKEN] * len(narrowed)
            for row, token in zip(narrowed, tokens, strict=True):
                prefixes[row].preferred = token  # a draft's is overwritten when the model checks the draft
        if call and watcher:
            watcher.mark_stopped_rows(call)
            watcher.check(masked)
        return masked

    def _follow(self, guides: Sequence[AnyGuide], max_new_tokens: int | None) -> None:
        for guide in guides:
            guide.check_budget(NO_BUDGET if max_new_tokens is None else max_new_tokens)
        self._guides, self.max_new_tokens = guides, max_new_tokens
        self._masker, self._for_llama_cpp = Masker(), LlamaCppProcessor.following(guides[0], max_new_tokens)
        self._watchers: dict[int, Watcher] = {}  # for each generate() call that is running
        self._loops: deque[Decoding] = deque(maxlen=_REMEMBERED_LOOPS)
        self._of_thread = threading.local()

    def _step_of_call(self, call: GenerateCall, rows: np.ndarray) -> Watcher:
        key = id(call.config)
        if key not in self._watchers:
            weakref.finalize(call.config, self._watchers.pop, key, None)
            self._watchers[key] = self._begin(call, rows)
        watcher = self._watchers[key]
        if not (prefixes := watcher.decoding.locate(rows)):
            raise SettingError("the processor was given rows that do not start with the prompts of the running call")
        watcher.decoding.move_to(rows, prefixes)
        return watcher

    def _begin(self, call: GenerateCall, prompts: np.ndarray) -> Watcher:
        """The call's own EOS ids and length limit count too, since it stops on them whatever the mask says."""
        guides, budget = [guide.also_ending_on(call.eos) for guide in self._guides], self.max_new_tokens
        if budget is not None:
            budget = min(budget, call.config.max_length - max(call.prompt_length, prompts.shape[1]))
        try:
            for guide in guides:
                guide.check_budget(NO_BUDGET if budget is None else budget)
        except GrammarError:
            raise SettingError(f"the grammar needs a token that generate() stops on, one of {call.eos}") from None
        count = max(1, len(prompts) // max(call.config.num_beams, call.config.num_return_sequences))
        if count % len(guides):
            raise SettingError(f"{len(guides)} grammars for {count} prompts in this call; give one, or one for each")
        decoding = Decoding(guides, budget, prompts, groups=max(1, len(prompts) // call.config.num_beams))
        return Watcher(call, self, decoding, self._masker, self._checks_beams)

    def _step_of_loop(self, rows: np.ndarray) -> Decoding:
        """Outside generate() only the tokens tell a step from new prompts. Where they could be either, raise."""
        own = vars(self._of_thread)
        # This thread's last loop comes first. It may also run several by turns, or take one over from another thread.
        known = [] if own.pop("expects_prompts", False) else [own.get("loop"), *self._loops.copy()]
        loops = [loop for loop in known if loop and rows.shape[1] > loop.prompt_length]
        for loop in loops:
            prefixes = loop.one_step_on(rows) or (loop.locate(rows) if loop.leads_to(rows) else [])
            if any(prefix.alive for prefix in prefixes):
                loop.move_to(rows, prefixes)
                own["loop"] = loop
                return loop
        if any(prefix.alive for loop in loops for prefix in loop.locate(rows)):
            raise SettingError(
                "these rows could be new prompts or part of an earlier output; in a loop of your own, call "
                "processor.reset() before each prompt and add one token at a time"
            )
        loop = own["loop"] = Decoding(self._guides, self.max_new_tokens, rows, groups=len(self._guides))
        self._loops.appendleft(loop)
        return loop


def _as_array(rows: torch.Tensor | ArrayLike) -> np.ndarray:
    return np.asarray(rows.numpy(force=True) if isinstance(rows, torch.Tensor) else rows, dtype=np.int64)
