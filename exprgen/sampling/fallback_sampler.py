"""Draws through generate(), from any causal model that the tree sampler does not fit."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from exprgen.engine.guide import NO_BUDGET
from exprgen.integrations.masking import require_scored
from exprgen.integrations.model_call import ModelCall
from exprgen.models.interfaces import Model
from exprgen.sampling.distribution import draw_closed, pick, weigh
from exprgen.sampling.sampler import Draw, Request
from exprgen.sampling.settings import Settings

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
        logprob, log_own = np.zeros((2, len(requests)))
        remaining = budget

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Draws here, from our own random stream, and leaves generate() a single token to take."""
            nonlocal remaining
            masks, grammar_masks = (
                [guide.allowed(state, tokens) for guide, state in zip(guides, states, strict=True)]
                for tokens in (remaining, NO_BUDGET)
            )
            require_scored(grammar_masks, scores.shape[1])
            choices = weigh(self._settings, masks, grammar_masks, lambda tokens: scores[:, tokens].cpu())
            picked = pick(choices.log_probs, rows, self._rng)
            going = np.array([guide.alive(state) for guide, state in zip(guides, states, strict=True)])
            logprob[going] += choices.log_probs[rows, picked][going]
            log_own[going] += choices.log_own[rows, picked][going]
            tokens = choices.tokens[picked]
            for row, token in enumerate(tokens.tolist()):
                states[row] = guides[row].advance(states[row], token)
            remaining -= 1
            only = torch.full_like(scores, -torch.inf)
            only[rows, tokens] = 0
            return only

        # Whatever the model's own generation_config sets would change the distribution, or cut a text short.
        options = dict.fromkeys(self._model.generation_config.to_diff_dict()) | _GREEDY
        call = ModelCall(self._model, eos, options | {"logits_processor": [choose]})
        generated = map(tuple, call.new_tokens([request.prompt for request in requests], budget))
        return list(map(Draw, generated, logprob.tolist(), draw_closed(log_own, self._rng).tolist()))
