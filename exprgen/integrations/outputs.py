"""What `exprgen.generate` returns, and the processor that gathers it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from exprgen.engine.decoding import Prefix, is_complete
from exprgen.engine.guide import AnyGuide
from exprgen.engine.healing import Healing
from exprgen.errors import SettingError
from exprgen.integrations.processor import GrammarLogitsProcessor
from exprgen.integrations.running_call import GenerateCall
from exprgen.integrations.watching import Watcher


class Output(str):
    """A valid text, with how it came about."""

    closed: bool  # the budget overruled a token that the model would have taken
    token_ids: list[int]  # as the model wrote them, EOS included
    logprob: float
    parse: Callable[[str], Any] = str

    def __new__(cls, text: str, closed: bool = False, token_ids: Sequence[int] = (), logprob: float = 0.0) -> Self:
        output = super().__new__(cls, text)
        output.closed, output.token_ids, output.logprob = closed, list(token_ids), logprob
        return output

    @cached_property
    def value(self) -> Any:
        """Under a schema, the parsed JSON or an instance of the class. Otherwise the text, without any free text."""
        return self.parse(str(self))


def output_of(guide: AnyGuide, tokens: list[int], logprob: float, closed: bool) -> Output:
    """Without the part of the prompt that a healed text wrote again."""
    if isinstance(guide, Healing) and guide.heals:
        text = guide.vocabulary.text(tokens, len(guide.piece))
        return Output(text, closed, tokens[tokens[0] == guide.last_token :], logprob)
    return Output(guide.vocabulary.text(tokens), closed, tokens, logprob)


class OutputProcessor(GrammarLogitsProcessor):
    """For one generate() call. It also keeps the log-probability of each token that is taken."""

    _checks_beams = False  # `outputs` replaces the rows that are no text

    def outputs(self, sequences: np.ndarray) -> list[Output]:
        if self._latest is None:
            raise SettingError("generate() never called the grammar's processor; one of the options bypasses it")
        rows = list(zip(self._latest.paths(sequences), self._latest.closed(sequences), strict=True))
        each, outputs = len(rows) // len(self._guides), []
        for first in range(0, len(rows), each):
            valid = [self._output(path, closed) for path, closed in rows[first : first + each] if is_complete(path)]
            if not valid:
                raise SettingError("generate() ended a row outside the grammar; one of the options overrides the mask")
            # Beam search pads its answer with dead beams when it finds too few texts.
            outputs += valid + valid[:1] * (each - len(valid))
        return outputs

    def _begin(self, call: GenerateCall, prompts: np.ndarray) -> Watcher:
        watcher = super()._begin(call, prompts)
        self._log_probs: dict[Prefix, torch.Tensor | dict[int, float]] = {}
        self._whole_rows: dict[Prefix, torch.Tensor] = {}
        self._drafts = call.drafts
        call.processors.append(self._keep_log_probs)  # no argument of generate() puts a processor after its warpers
        return watcher

    def _keep_log_probs(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        assert self._latest is not None
        if not self._drafts:  # the last step's choices are final, so the rest of its rows can go
            for prefix, row in self._whole_rows.items():
                taken = [token for token in (*prefix.children, *prefix.guide.vocabulary.eos) if token < len(row)]
                self._log_probs[prefix] = dict(zip(taken, row[taken].tolist(), strict=True))
        rows = zip(self._latest.prefixes, scores.log_softmax(1), strict=True)
        self._whole_rows = {prefix: row for prefix, row in rows if not prefix.finished}
        self._log_probs.update(self._whole_rows)
        return scores

    def _output(self, path: list[tuple[Prefix, int]], closed: bool) -> Output:
        guide, tokens = path[0][0].guide, [token for _, token in path]
        logprob = sum(float(self._log_probs[prefix][token]) for prefix, token in path)
        return output_of(guide, tokens, logprob, closed)
