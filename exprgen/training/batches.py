"""Rows to the tensors of one training step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from exprgen.models.interfaces import Tokenizer
from exprgen.models.packing import pack
from exprgen.models.vocabularies import vocabulary_of
from exprgen.tasks.automata import task_automaton
from exprgen.tasks.envelopes import Format
from exprgen.tasks.rows import Row
from exprgen.training.settings import TrainSettings

_NO_BUDGET = 2**31


@dataclass
class Collator:
    tokenizer: Tokenizer
    settings: TrainSettings
    share_prefixes: bool

    @property
    def format(self) -> Format:
        return Format(self.settings.envelope, self.settings.notation)

    def __call__(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """The model's inputs, the `labels` to learn, and the flat `places` whose logits predict them."""
        encoded = [self.encode(row) for row in rows]
        inputs, paths = pack([(prompt + completion)[:-1] for prompt, completion in encoded], self.share_prefixes)
        places, labels = [], []
        for (prompt, completion), path in zip(encoded, paths, strict=True):
            first = 1 if self.settings.prompt_loss else len(prompt)
            places.append(path[first - 1 :])
            labels += (prompt + completion)[first:]
        batch = {**inputs, "places": torch.from_numpy(np.concatenate(places)), "labels": torch.tensor(labels)}
        if self.settings.grammar_loss:
            batch["allowed"] = self._allowed(rows, encoded, len(labels))
        return batch

    def encode(self, row: Row) -> tuple[list[int], list[int]]:
        """Prompt and completion apart, so that the prompt's tokens are exactly those that sampling starts from."""
        format = self.format
        prompt, completion = format.prompt(row.task), format.completion(format.spell(row.expr))
        if not row.task.own_operators:  # only the task's own grammar knows them
            format.check_record(prompt + completion)
        eos = [] if self.settings.drop_eos_label else [self.tokenizer.eos_token_id]
        return self.tokenizer.encode(prompt), self.tokenizer.encode(completion, add_special_tokens=False) + eos

    def _allowed(self, rows: Sequence[Row], encoded: list[tuple[list[int], list[int]]], count: int) -> torch.Tensor:
        vocabulary = vocabulary_of(self.tokenizer)
        allowed = np.zeros((count, len(vocabulary.pieces)), dtype=bool)
        at = 0
        for row, (prompt, completion) in zip(rows, encoded, strict=True):
            if self.settings.prompt_loss:
                allowed[at : at + len(prompt) - 1] = True
                at += len(prompt) - 1
            for mask in task_automaton(row.task, self.format, vocabulary).along(completion, _NO_BUDGET):
                allowed[at, mask.tokens] = True
                at += 1
        return torch.from_numpy(allowed)
