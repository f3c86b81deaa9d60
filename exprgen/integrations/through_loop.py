"""`exprgen.generate` on our own loop, for the models and options that it has."""

import math
import threading
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from exprgen.integrations.batch import Batch
from exprgen.integrations.model_call import ModelCall
from exprgen.integrations.outputs import Output, output_of
from exprgen.integrations.streaming import RowStreamer
from exprgen.integrations.through_transformers import seed_from_torch
from exprgen.models.interfaces import Model
from exprgen.sampling.forward.keeper import RunnerKeeper
from exprgen.sampling.forward.runner import Runner
from exprgen.sampling.sampler import Request
from exprgen.sampling.settings import Settings
from exprgen.sampling.tree_sampler import TreeSampler

# A round is one tree, and these bound its memory.
_OUTPUTS_PER_ROUND = 4096
_TOKENS_PER_ROUND = 2**20

# The loop has these options, for the values that generate() takes. Any other value is left to generate() to refuse.
_ALWAYS: dict[str, Callable[[Any], bool]] = {
    "do_sample": lambda value: isinstance(value, bool),
    "cache_implementation": lambda value: value in ("dynamic", "hybrid", "offloaded", "sliding_window", "static"),
    "num_return_sequences": lambda value: True,  # `ModelCall` has checked it
    "repetition_penalty": lambda value: isinstance(value, Real) and 0 < float(value) < math.inf,
}
_WHEN_SAMPLING: dict[str, Callable[[Any], bool]] = {
    "temperature": lambda value: isinstance(value, Real) and 0 < float(value) < math.inf,
    "top_k": lambda value: isinstance(value, Integral) and int(value) >= 0,
    "top_p": lambda value: isinstance(value, Real) and 0 < float(value) <= 1,
    "min_p": lambda value: isinstance(value, Real) and 0 <= float(value) <= 1,
}
# These do not change the texts, or `exprgen.generate` sets them itself.
_WITHOUT_EFFECT = {
    *("bos_token_id", "eos_token_id", "max_length", "max_new_tokens", "output_attentions"),
    *("output_hidden_states", "pad_token_id", "return_dict_in_generate", "transformers_version", "use_cache"),
}

_keepers: WeakKeyDictionary[Model, RunnerKeeper] = WeakKeyDictionary()
_keepers_lock = threading.Lock()


def keeper_of(model: Model) -> RunnerKeeper:
    """It holds the packed weights and the cache for as long as the model lives."""
    with _keepers_lock:
        if model not in _keepers:
            _keepers[model] = RunnerKeeper(overlaps=model.device.type == "cuda")
        return _keepers[model]


def option_that_loop_lacks(call: ModelCall) -> str | None:
    if call.processors:
        return "it takes no logits_processor"
    if extra := call.extra_arguments - {"streamer"}:
        return f"it has no option {min(extra)}"
    samples = call.setting("do_sample")
    for name, value in call.changed_settings().items():
        if name in _WITHOUT_EFFECT or name in _WHEN_SAMPLING and not samples:
            continue
        is_valid = (_ALWAYS | _WHEN_SAMPLING).get(name)
        if not (is_valid and is_valid(value)) or (name == "num_return_sequences" and not samples):
            return f"it lacks {name}={value!r}"
    return None


def outputs_from_loop(
    runner: Runner, call: ModelCall, batch: Batch, seed: int | None, progress: Callable[[int], object]
) -> list[Output]:
    settings, each = _settings(call, batch.budget), call.setting("num_return_sequences") or 1
    # In float32 the make-up of a pass moves a chance by about a millionth. In less it would change seeded texts.
    repeatable = runner.dtype != torch.float32 and (
        seed is not None or not settings.greedy and _torch_was_just_seeded()
    )
    rng = np.random.default_rng(seed_from_torch() if seed is None and not settings.greedy else seed)
    streamer = None if call.options.get("streamer") is None else batch.streamer(call.options["streamer"])
    if streamer:
        streamer.begin(len(batch.requests) * each)
    outputs: dict[int, Output] = {}
    for requests, places in _rounds(batch, each):
        sampler = TreeSampler(runner, requests, settings, rng, repeatable=repeatable)
        drawn = sampler.draw(list(map(len, places)), progress, _watcher(streamer, places) if streamer else None)
        for request, own_places, draws in zip(requests, places, drawn, strict=True):
            outputs.update(zip(own_places, (output_of(request.guide, *draw) for draw in draws), strict=True))
    if streamer:
        streamer.end()
    return [outputs[place] for place in range(len(outputs))]


def _torch_was_just_seeded() -> bool:
    return torch.get_rng_state().equal(torch.Generator().manual_seed(torch.initial_seed()).get_state())


def _settings(call: ModelCall, budget: int) -> Settings:
    penalty = call.setting("repetition_penalty") or 1.0
    if not call.setting("do_sample"):
        return Settings(max_new_tokens=budget, repetition_penalty=penalty, greedy=True)
    temperature, top_k, top_p, min_p = map(call.setting, _WHEN_SAMPLING)
    return Settings(temperature or 1.0, top_k, top_p, budget, min_p, penalty)


def _rounds(batch: Batch, each: int) -> Iterator[tuple[list[Request], list[list[int]]]]:
    """Distinct requests, and for each the places of its outputs among those of the call."""
    found: dict[tuple, tuple[Request, list[int]]] = {}
    outputs = tokens = 0
    for index, request in enumerate(batch.requests):
        key = request.guide, *request.prompt
        for first in range(index * each, (index + 1) * each, _OUTPUTS_PER_ROUND):
            places = range(first, min(first + _OUTPUTS_PER_ROUND, (index + 1) * each))
            if found and (outputs + len(places) > _OUTPUTS_PER_ROUND or tokens > _TOKENS_PER_ROUND):
                yield [own for own, _ in found.values()], [own for _, own in found.values()]
                found, outputs, tokens = {}, 0, 0
            outputs, tokens = outputs + len(places), tokens + len(request.prompt) * (key not in found)
            found.setdefault(key, (request, []))[1].extend(places)
    yield [own for own, _ in found.values()], [own for _, own in found.values()]


def _watcher(streamer: RowStreamer, places: list[list[int]]) -> Callable[[list[int], list[list[int]]], None]:
    rows = [place for own in places for place in own]
    return lambda numbers, tokens: streamer.add([rows[number] for number in numbers], tokens)
