"""transformers' Trainer with our loss, our order of rows, and an evaluation that also samples."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import Trainer

from exprgen.errors import SettingError
from exprgen.models.context import context_length, eos_ids
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.tasks.envelopes import Format
from exprgen.tasks.metrics import MEASURES
from exprgen.tasks.rows import Row
from exprgen.training.loss import summed_loss
from exprgen.training.settings import TrainSettings
from exprgen.training.unconstrained import complete, judge_tokens

LOSS_WINDOW = 50  # updates

_SAMPLE_BUDGET = 64


class RowOrder(torch.utils.data.Sampler[int]):
    """A shuffle that depends only on the seed and the epoch, so that a resumed run sees the same batches."""

    def __init__(self, rows: Sequence[Row], settings: TrainSettings) -> None:
        self.rows, self.settings, self.epoch = rows, settings, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.settings.seed, self.epoch])
        rank = rng.random(len(self.rows))
        if self.settings.curriculum and self.epoch == 0:
            # A row may come at any time after its size has opened. A strict sort would end on long rows alone,
            # and the model would forget how to stop early.
            opens = np.argsort(np.argsort([row.expr.size for row in self.rows])) / len(self.rows)
            rank = opens + rank * (1 - opens)
        return iter(np.argsort(rank).tolist())


class ExpressionTrainer(Trainer):
    loss_is_scaled_for_ga = True

    def __init__(self, settings: TrainSettings, tokenizer: Tokenizer, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.settings, self.text_tokenizer = settings, tokenizer

    def _get_train_sampler(self, train_dataset: object = None) -> RowOrder:
        return RowOrder(self.train_dataset, self.settings)

    def _get_num_items_in_batch(self, batch_samples: list, device: torch.device) -> torch.Tensor:
        count = torch.tensor(sum(len(batch["labels"]) for batch in batch_samples), device=device)
        return self.accelerator.reduce(count.float(), "mean")  # gradients are averaged over the processes too

    def compute_loss(
        self,
        model: Model,
        inputs: dict[str, torch.Tensor],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | int = 1,
    ) -> torch.Tensor:
        return summed_loss(model, inputs) / num_items_in_batch

    def _run_epoch(self, *arguments: Any, **options: Any) -> None:
        # Resumed from its very last checkpoint in the middle of an epoch, Trainer would make one update too many.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*arguments, **options)

    def training_step(self, *arguments: Any, **options: Any) -> torch.Tensor:
        loss = super().training_step(*arguments, **options)
        losses, update = self.recent_losses, self.state.global_step
        losses[str(update)] = losses.get(str(update), 0.0) + self.accelerator.reduce(loss, "mean").item()
        losses.pop(str(update - LOSS_WINDOW), None)
        return loss

    @property
    def recent_losses(self) -> dict[str, float]:
        """The loss of each of the last updates. It lives in the part of Trainer's state that a checkpoint restores."""
        return self.state.stateful_callbacks.setdefault("recent_losses", {})

    @property
    def recent_loss(self) -> float | None:
        return statistics.fmean(self.recent_losses.values()) if self.recent_losses else None

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        # Trainer's own means start afresh when a run resumes.
        for name in logs.keys() & {"loss", "train_loss"}:
            if self.recent_losses:
                logs[name] = self.recent_loss
            else:
                del logs[name]
        super().log(logs, start_time)

    @torch.no_grad()
    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """The loss for each label on the held-out rows, and how unconstrained samples for their tasks fare."""
        model: Model = self.model
        rows: Sequence[Row] = self.eval_dataset
        model.eval()
        loss, labels = 0.0, 0
        with torch.random.fork_rng(), self.accelerator.autocast():
            for start in range(0, len(rows), self.settings.batch_size):
                batch = self._prepare_inputs(self.data_collator(rows[start : start + self.settings.batch_size]))
                loss += float(summed_loss(model, batch))
                labels += len(batch["labels"])
            if not math.isfinite(loss):
                raise SettingError("training diverged; lower --learning-rate")
            metrics = {"eval_loss": loss / labels, **self._judge_samples(model, rows)}
        self.log(dict(metrics))
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _judge_samples(self, model: Model, rows: Sequence[Row]) -> dict[str, float]:
        tasks = [rows[index % len(rows)].task for index in range(self.settings.eval_samples)]
        if not tasks:
            return {}
        format, tokenizer = Format(self.settings.envelope, self.settings.notation), self.text_tokenizer
        prompts = [format.prompt(task) for task in tasks]
        budget = min(_SAMPLE_BUDGET, context_length(model) - max(map(len, tokenizer(prompts).input_ids)))
        torch.manual_seed(self.settings.seed)
        outputs = complete(model, tokenizer, prompts, format.end_marker, max_new_tokens=budget)
        eos = eos_ids(model, tokenizer)
        verdicts = [
            judge_tokens(tokens, eos, tokenizer, task, format) for tokens, task in zip(outputs, tasks, strict=True)
        ]
        return {f"eval_{name}": sum(getattr(verdict, name) for verdict in verdicts) / len(tasks) for name in MEASURES}
