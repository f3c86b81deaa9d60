"""The prompts of one `exprgen.generate` call, ready for either loop."""

from collections.abc import Callable, Sequence
from functools import cache

import torch

from exprgen.engine.guide import TextGuide
from exprgen.engine.healing import Healing
from exprgen.integrations.model_call import left_padded
from exprgen.integrations.streaming import RowStreamer, Streamer
from exprgen.sampling.sampler import Request


class Batch:
    """If any prompt is healed, it loses its last token and the whole batch gets one more in its budget.

    `opening` stands in for a prompt that would have no tokens.
    """

    def __init__(self, prompts: list[list[int]], automata: Sequence[TextGuide], budget: int, opening: int) -> None:
        self._prompts = prompts = [prompt or [opening] for prompt in prompts]
        self.eos = automata[0].vocabulary.eos
        healing_of: Callable[..., Healing] = cache(Healing)
        self.healings = list(map(healing_of, automata, (prompt[-1] for prompt in prompts)))
        self.heals = any(healing.heals for healing in self.healings)
        self.budget = budget + self.heals
        self.requests = [
            Request(prompt[: len(prompt) - healing.heals] or [opening], healing if self.heals else healing.automaton)
            for prompt, healing in zip(prompts, self.healings, strict=True)
        ]

    @property
    def longest(self) -> int:
        return max(len(request.prompt) for request in self.requests) + self.budget

    def streamer(self, streamer: Streamer) -> RowStreamer:
        whole_prompts = left_padded(self._prompts, self.eos[0], torch.device("cpu"))["input_ids"]
        return RowStreamer(streamer, whole_prompts, self.healings)
