"""Draws from any causal model, through generate() and the processor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from exprgen.engine.processor import GrammarLogitsProcessor
from exprgen.pretrained import left_padded, until_eos
from exprgen.sampling.distribution import Draw, Request, Settings, pick

_BATCH_ROWS = 64
# A model's own generation_config must not change the distribution that the scores describe.
_NEUTRAL = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0}


class GenerateDrawer:
    def __init__(self, model: Any, requests: Sequence[Request], settings: Settings, rng: np.random.Generator) -> None:
        self._model, self._requests, self._settings, self._rng = model, requests, settings, rng

    def draw(self, counts: Sequence[int], progress: Callable[[int], object]) -> list[list[Draw]]:
        owners = np.arange(len(counts)).repeat(counts).tolist()
        results: list[list[Draw]] = [[] for _ in counts]
        for first in range(0, len(owners), _BATCH_ROWS):
            batch = owners[first : first + _BATCH_ROWS]
            for owner, draw in zip(batch, self._batch([self._requests[owner] for owner in batch]), strict=True):
                results[owner].append(draw)
            progress(len(batch))
        return results

    def _batch(self, requests: list[Request]) -> list[Draw]:
        eos, budget = list(requests[0].automaton.vocabulary.eos), self._settings.max_new_tokens
        rows = np.arange(len(requests))
        steps = []

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Draws here, from our own random stream, and leaves generate() a single token to take."""
            columns = scores.amax(0).isneginf().logical_not().nonzero().flatten()
            logits = scores[:, columns].cpu()
            log_probs = self._settings.log_probs(logits, ~logits.isneginf()).numpy()
            picked = pick(log_probs, rows, self._rng)
            steps.append(log_probs[rows, picked])
            return scores.fill_(-torch.inf).scatter_(1, columns[picked][:, None], 0.0)

        inputs = left_padded([request.prompt for request in requests], eos[0], self._model.device)
        processor = GrammarLogitsProcessor.following([request.automaton for request in requests], budget)
        output = self._model.generate(
            **inputs,
            **_NEUTRAL,
            logits_processor=[processor, choose],
            max_new_tokens=budget,
            eos_token_id=eos,
            pad_token_id=eos[0],
            use_cache=True,
        )
        generated = [until_eos(row, eos) for row in output[:, inputs["input_ids"].shape[1] :].tolist()]
        return [
            Draw(tuple(tokens), float(column[: len(tokens)].sum()))
            for tokens, column in zip(generated, np.array(steps).T, strict=True)
        ]
