"""The loss of one batch."""

import math
from typing import Any

import torch

from exprgen.models.interfaces import Model
from exprgen.models.logits import logits_at

_ROWS_IN_CACHE = 8


def summed_loss(model: Model, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    inputs = dict(batch)
    labels, allowed = inputs.pop("labels"), inputs.pop("allowed", None)
    logits = logits_at(model, **inputs)
    if allowed is not None:
        logits = logits[:, : allowed.shape[1]].masked_fill(~allowed, -math.inf)
    if logits.device.type == "cpu":
        return ChunkedCrossEntropy.apply(logits, labels)
    return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum")


class ChunkedCrossEntropy(torch.autograd.Function):
    """Loss and gradient a few rows at a time. torch's own makes five passes through memory, a quarter of a CPU step."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        context.gradient = torch.empty_like(logits)
        loss = torch.zeros(())
        for rows, wanted, gradient in zip(
            *(whole.split(_ROWS_IN_CACHE) for whole in (logits, labels[:, None], context.gradient)), strict=True
        ):
            log_probs = rows.float().log_softmax(1)
            loss -= log_probs.gather(1, wanted).sum()
            gradient.copy_(log_probs.exp_().scatter_(1, wanted, -1.0, reduce="add"))
        return loss

    @staticmethod
    def backward(context: Any, scale: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.gradient.mul_(scale), None
