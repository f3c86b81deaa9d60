"""The `generate()` call that a processor is running in.

transformers hands a processor only tokens and scores, and from those a new call cannot be told from one more step of
the last. So we look the call up on the Python stack. This is the only module that reads generate()'s local variables.
"""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

import torch
import transformers
from transformers import GenerationConfig, GenerationMixin

from exprgen.errors import SettingError

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__
_SAMPLE = inspect.unwrap(GenerationMixin._sample).__code__
_USUAL_STOPS = (transformers.MaxLengthCriteria, transformers.EosTokenCriteria)
# These treat each row alone and remember nothing, so running them once more on some rows is harmless.
_REPEATABLE = (
    transformers.TemperatureLogitsWarper,
    transformers.TopHLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.MinPLogitsWarper,
    transformers.TypicalLogitsWarper,
    transformers.EpsilonLogitsWarper,
    transformers.EtaLogitsWarper,
    transformers.LogitNormalization,
)


class GenerateCall(NamedTuple):
    config: GenerationConfig  # this call's own copy, so its identity stands for the call
    prompt_length: int
    processors: list[Processor]  # all that the call applies, in order
    drafts: bool  # assisted or prompt-lookup decoding
    may_stop_early: bool  # it has a stopping criterion besides EOS and the length limit
    rows_going: torch.Tensor | None  # 0 for each row that has stopped; only greedy decoding and sampling keep this

    @property
    def eos(self) -> list[int]:
        ids = self.config.eos_token_id
        return [] if ids is None else torch.as_tensor(ids).flatten().tolist()

    def warpers_after(self, processor: Processor) -> list[Processor] | None:
        """What runs between `processor` and the choice of a token; None if we cannot run it a second time."""
        if processor not in self.processors:  # it is wrapped in another
            return None
        later = self.processors[self.processors.index(processor) + 1 :]
        return later if all(isinstance(each, _REPEATABLE) for each in later) else None


def running_call() -> GenerateCall | None:
    """None in a decoding loop of the user's own. An assistant's call counts as part of the call that it drafts for."""
    frame: FrameType | None = sys._getframe(1)
    rows_going = None
    while frame is not None:
        if frame.f_code is _SAMPLE:
            rows_going = frame.f_locals.get("unfinished_sequences")
        elif frame.f_code is _GENERATE:
            names = frame.f_locals
            if "prepared_stopping_criteria" in names and not names["generation_config"].is_assistant:
                if "assistant_tokenizer" in names["generation_mode_kwargs"]:
                    raise SettingError("assistant_tokenizer can bypass the grammar; use an assistant that needs none")
                return GenerateCall(
                    config=names["generation_config"],
                    prompt_length=names["input_ids_length"],
                    processors=names["prepared_logits_processor"],
                    drafts=names["generation_mode"] == "assisted_generation",
                    may_stop_early=not all(type(stop) in _USUAL_STOPS for stop in names["prepared_stopping_criteria"]),
                    rows_going=rows_going,
                )
            rows_going = None
        frame = frame.f_back
    return None


def peek_draw(probabilities: torch.Tensor) -> torch.Tensor:
    """The tokens that generate()'s next draw would give from these rows. Its random stream is left as it is."""
    device = probabilities.device
    state = torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
    return torch.multinomial(probabilities, 1, generator=torch.Generator(device).set_state(state))[:, 0]
