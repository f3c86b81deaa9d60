"""Decides, in vLLM's front end, whether a request that opts in can be served with the guarantee."""

import asyncio
import time
from collections.abc import Callable
from copy import deepcopy

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.utils import length_from_prompt_token_ids_or_embeds
from vllm.v1.engine import EngineCoreRequest

from exprgen.engine.guide import too_small
from exprgen.errors import SettingError
from exprgen.integrations.serving.client_constraint import ClientConstraint, client_constraint
from exprgen.integrations.serving.trials import Trials
from exprgen.integrations.vllm.served_model import ServedModel
from exprgen.integrations.vllm.ticket import Ticket, attach

_LARGEST_BIAS = 1e30  # near the end of float32
_LARGEST_PENALTY = 1e6
_CUTS_SHORT, _BANS, _OVERRIDES = "could cut the text short", "could ban every valid token", "overrides the mask"
_REFUSED_OPTIONS = {
    "stop": _CUTS_SHORT,
    "repetition_detection": _CUTS_SHORT,
    "ignore_eos": "would go on after the text has ended",
    "min_tokens": _BANS,
    "bad_words": _BANS,
    "allowed_token_ids": _BANS,
    "structured_outputs": _BANS,
    "thinking_token_budget": _OVERRIDES,
    "trace_decode_token_ids": _OVERRIDES,
}


class Admission:
    def __init__(self, config: VllmConfig) -> None:
        self._config, self._model = config, ServedModel(config)
        self._trials = Trials(lambda: self._model.vocabulary)

    async def prepare(self, params: SamplingParams) -> None:
        """Afterwards `admit` does not wait. The event loop runs on meanwhile."""
        constraint = self._constraint(params)
        if not (trial := self._trials.begin(constraint)).done():
            await asyncio.shield(asyncio.wrap_future(trial))
        if (wait := self._trials.result(constraint).due - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    def admit(
        self, params: SamplingParams, process: Callable[[SamplingParams], EngineCoreRequest]
    ) -> EngineCoreRequest:
        """`process` is vLLM's own admission."""
        constraint = self._constraint(params)
        least, seconds, _ = self._trials.result(constraint)
        request = process(self._stopping_on_spare_tokens(params))
        prompt_length = length_from_prompt_token_ids_or_embeds(request.prompt_token_ids, request.prompt_embeds)
        budget = min(request.sampling_params.max_tokens, self._config.model_config.max_model_len - prompt_length)
        if budget < least:
            raise too_small(budget, least)
        attach(Ticket(constraint, budget, seconds, *self._model.spare_tokens), request.sampling_params)
        return request

    def _stopping_on_spare_tokens(self, params: SamplingParams) -> SamplingParams:
        """A copy, for the caller may use the original again."""
        pieces, spare = self._model.vocabulary.pieces, self._model.spare_tokens
        for token in params.stop_token_ids:
            if token in spare or not 0 <= token < len(pieces) or pieces[token]:
                raise SettingError(f"stop token {token} cannot be used with a constraint: it {_CUTS_SHORT}")
        params = deepcopy(params)
        params.stop_token_ids = [*params.stop_token_ids, *spare]
        params.include_stop_str_in_output, params.skip_special_tokens = False, True  # nothing may be added to the text
        params.__post_init__()  # vLLM derives other fields from the stop tokens
        return params

    def _constraint(self, params: SamplingParams) -> ClientConstraint:
        if reason := _why_no_processor_runs(self._config):
            raise SettingError(f"this server cannot enforce a constraint {reason}")
        for name, harm in _REFUSED_OPTIONS.items():
            value = getattr(params, name, None)
            if value or (name == "thinking_token_budget" and value is not None):
                raise SettingError(f"{name} cannot be used with a constraint: it {harm}")
        if not all(abs(bias) < _LARGEST_BIAS for bias in (params.logit_bias or {}).values()):
            raise SettingError(f"a logit_bias that is not finite {_BANS}")
        if not 1 / _LARGEST_PENALTY <= params.repetition_penalty <= _LARGEST_PENALTY:
            raise SettingError("a repetition_penalty so far from 1 overflows, which undoes the mask")
        return client_constraint(params.extra_args)


def _why_no_processor_runs(config: VllmConfig) -> str | None:
    """In these setups vLLM leaves out installed processors without a word, or hides the last token from them."""
    standalone = getattr(type(current_platform), "uses_standalone_cpu_model_runner", None)
    if current_platform.is_tpu() or (standalone and standalone()):
        return "on this hardware, where vLLM runs no logits processor"
    if config.model_config.is_diffusion:
        return "on a diffusion model"
    if not getattr(config, "use_v2_model_runner", True):
        if config.speculative_config:
            return "with speculative decoding on vLLM's older model runner"
        if config.scheduler_config.async_scheduling:
            return "with async scheduling on vLLM's older model runner; start it with --no-async-scheduling"
    return None
