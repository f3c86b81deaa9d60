"""Runs a transformers model for the logits at chosen positions."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

import torch

from exprgen.models.interfaces import Model

_wanted_places: ContextVar[torch.Tensor] = ContextVar("wanted_places")


@contextmanager
def without_dropout(model: torch.nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def logits_at(model: Model, places: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
    """Logits [len(places), vocabulary] at the given flat positions; the head skips all the others."""
    head = getattr(model, "module", model).get_output_embeddings()

    # Other threads run the same head, and an interrupt may leave the hook behind, so it acts in this call alone.
    def pick_places(_: torch.nn.Module, hidden: tuple[torch.Tensor]) -> torch.Tensor | None:
        if _wanted_places.get(None) is not places:
            return None
        own = hidden[0][:, -inputs["input_ids"].shape[1] :]  # prompt tuning puts virtual tokens in front
        return own.flatten(0, 1)[places][None]

    context = copy_context()
    context.run(_wanted_places.set, places)
    with head.register_forward_pre_hook(pick_places):
        return context.run(model, **inputs, use_cache=False).logits.squeeze(0)
