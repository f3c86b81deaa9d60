"""Draws through generate(), from any causal model that the tree sampler does not fit."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from exprgen.engine.guide import NO_BUDGET
from exprgen.integrations.model_call import ModelCall
from exprgen.models.interfaces import Model
from exprgen.models.logits import without_dropout
from exprgen.sampling.choices import new_keys
from exprgen.sampling.masking import require_scored
from exprgen.sampling.sampler import Draw, Request
from exprgen.sampling.settings import Settings
from exprgen.sampling.weighing import Weighing

_BATCH_ROWS = 64
_GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}


class FallbackSampler:
    def __init__(self, model: Model, requests: Sequence[Request], settings: Settings, rng: np.random.Generator) -> None:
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
        eos, budget = list(requests[0].guide.vocabulary.eos), self._settings.max_new_tokens
        rows, guides = np.arange(len(requests)), [request.guide for request in requests]
        states = [guide.start for guide in guides]
        keys, logprob, closed = new_keys(len(rows), self._rng), np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
        remaining = budget

        def choose(_input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Draws here, from our own random stream, and leaves generate() a single token to take."""
            nonlocal remaining
            pairs = [
                (guide.allowed(state, remaining), guide.allowed(state, NO_BUDGET))
                for guide, state in zip(guides, states, strict=True)
            ]
            require_scored([free for _, free in pairs], scores.shape[1])
            weighing = Weighing(self._settings, pairs, rows, partial(_part, scores))
            tokens, log_probs, _, overruled = weighing.draw(rows, keys, np.full(len(rows), budget - remaining))
            going = np.array([guide.alive(state) for guide, state in zip(guides, states, strict=True)])
            logprob[going] += log_probs[going]
            closed[going] |= overruled[going]
            for row, token in enumerate(tokens.tolist()):
                states[row] = guides[row].advance(states[row], token)
            remaining -= 1
            only = torch.full_like(scores, -torch.inf)
            only[rows.tolist(), tokens.tolist()] = 0
            return only

        # Whatever the model's own generation_config sets would change the distribution, or cut a text short.
        options = dict.fromkeys(self._model.generation_config.to_diff_dict()) | _GREEDY
        call = ModelCall(self._model, eos, options | {"logits_processor": [choose]})
        with without_dropout(self._model):
            generated = call.new_tokens([request.prompt for request in requests], budget)
        return list(map(Draw, generated, logprob.tolist(), closed.tolist()))


def _part(scores: torch.Tensor, rows: np.ndarray, tokens: np.ndarray | None) -> torch.Tensor:
    return (scores if tokens is None else scores[:, tokens])[rows]
