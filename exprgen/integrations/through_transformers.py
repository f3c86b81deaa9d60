"""`exprgen.generate` by way of `model.generate` and our processor. It serves any causal model, and most options."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy

import numpy as np
import torch

from exprgen.engine.healing import Healing
from exprgen.integrations.batch import Batch
from exprgen.integrations.model_call import ModelCall
from exprgen.integrations.outputs import Output, OutputProcessor

_BATCH_ROWS = 64
_seeded_calls = threading.RLock()  # they take turns, because torch has one stream of random numbers for all threads


def outputs_from_transformers(
    call: ModelCall, batch: Batch, seed: int | None, progress: Callable[[int], object]
) -> list[Output]:
    count = len(batch.requests)
    size = max(1, _BATCH_ROWS // max(call.setting("num_beams") or 1, call.setting("num_return_sequences") or 1))
    if call.processors or call.extra_arguments:  # such as a streamer: they may count on the whole batch
        size = count
    if not call.setting("do_sample"):
        seed = None
    elif seed is None and size < count:
        seed = seed_from_torch()  # so that one part's length does not shift the random numbers of the next
    outputs = []
    for first in range(0, count, size):
        with _seeded(seed, first, call.device):
            outputs += (part := _outputs(copy(call), batch, slice(first, first + size)))
        progress(len(part))
    return outputs


def seed_from_torch() -> int:
    """So that `torch.manual_seed` decides a call that has no seed of its own."""
    return int(torch.randint(2**62, (), device="cpu"))


def _outputs(call: ModelCall, batch: Batch, part: slice) -> list[Output]:
    prompts, guides = map(list, zip(*batch.requests[part], strict=True))
    processor = OutputProcessor.following(guides, batch.budget)
    call.processors = [*call.processors, processor]
    if batch.heals:
        if (streamer := call.options.get("streamer")) is not None:
            call.options = call.options | {"streamer": batch.streamer(streamer)}
        if least := call.setting("min_new_tokens"):
            call.processors.insert(0, _MinimumAfterHealing(batch.healings[part], max(map(len, prompts)), least))
    return processor.outputs(call.run(prompts, batch.budget))


@contextmanager
def _seeded(seed: int | None, part: int, device: torch.device) -> Iterator[None]:
    """generate() has no random numbers but torch's own, so this borrows them and puts them back."""
    if seed is None:
        yield
        return
    on_cpu = device.type == "cpu"
    devices = [] if on_cpu else range(torch.get_device_module(device).device_count())
    with _seeded_calls, torch.random.fork_rng(devices, device_type=device.type):
        reseed = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        reseed(int(np.random.default_rng([seed, part]).integers(2**62)))
        yield


class _MinimumAfterHealing:
    """generate() counts the repeated token toward `min_new_tokens`, so such rows must go on for one more."""

    def __init__(self, healings: Sequence[Healing], prompt_length: int, least: int) -> None:
        self._healings, self._prompt_length, self._least = healings, prompt_length, least

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.shape[1] == self._prompt_length + self._least:
            scores = scores.clone()
            for row, first_token in enumerate(input_ids[:, self._prompt_length].tolist()):
                healing = self._healings[row * len(self._healings) // len(input_ids)]
                if healing.heals and first_token == healing.last_token:
                    scores[row, list(healing.vocabulary.eos)] = -torch.inf
        return scores
