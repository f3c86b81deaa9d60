"""Draws from any causal model, through generate()."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from exprgen.engine.automaton import NO_BUDGET, Automaton
from exprgen.engine.masking import require_scored
from exprgen.pretrained import left_padded, until_eos
from exprgen.sampling.distribution import Draw, Request, Settings, draw_closed, pick, weigh

_BATCH_ROWS = 64
_GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}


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
        rows, automata = np.arange(len(requests)), [request.automaton for request in requests]
        states = [automaton.start for automaton in automata]
        logprob, log_own = np.zeros((2, len(requests)))
        remaining = budget

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Draws here, from our own random stream, and leaves generate() a single token to take."""
            nonlocal remaining
            masks, grammar_masks = (
                [automaton.allowed(state, tokens) for automaton, state in zip(automata, states, strict=True)]
                for tokens in (remaining, NO_BUDGET)
            )
            require_scored(grammar_masks, scores.shape[1])
            choices = weigh(self._settings, masks, grammar_masks, lambda tokens: scores[:, tokens].cpu())
            picked = pick(choices.log_probs, rows, self._rng)
            going = np.array(list(map(Automaton.alive, automata, states)))
            logprob[going] += choices.log_probs[rows, picked][going]
            log_own[going] += choices.log_own[rows, picked][going]
            tokens = choices.tokens[picked]
            states[:] = map(Automaton.advance, automata, states, tokens.tolist())
            remaining -= 1
            only = torch.full_like(scores, -torch.inf)
            only[rows, tokens] = 0
            return only

        # Whatever the model's own generation_config sets would change the distribution, or cut a text short.
        options = dict.fromkeys(self._model.generation_config.to_diff_dict()) | _GREEDY
        options |= {"max_new_tokens": budget, "eos_token_id": eos, "pad_token_id": eos[0]}
        inputs = left_padded([request.prompt for request in requests], eos[0], self._model.device)
        output = self._model.generate(**inputs, **options, logits_processor=[choose])
        generated = [tuple(until_eos(row, eos)) for row in output[:, inputs["input_ids"].shape[1] :].tolist()]
        return list(map(Draw, generated, logprob.tolist(), draw_closed(log_own, self._rng).tolist()))
