"""The decoders of the structured-output benchmark, each as a function from a call to its outputs."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils.logging import disable_progress_bar

import exprgen
from common.llama_cpp import serving
from common.peers import Llguidance, XGrammar
from common.vllm_peer import vllm_engine
from common.workloads import Call, Scenario
from exprgen.models.devices import pick_device
from exprgen.models.interfaces import Model, Tokenizer

FLOAT32, INT8, PROCESSOR = "exprgen-float32", "exprgen-int8", "exprgen-processor"
XGRAMMAR, LLGUIDANCE, LLAMA, VLLM = "xgrammar", "llguidance", "llama.cpp", "vllm"
DECODERS = (FLOAT32, INT8, PROCESSOR, XGRAMMAR, LLGUIDANCE, LLAMA, VLLM)
# The draws of one llama.cpp request share the work on its prompt, but hold their slots until the last of them ends.
_DRAWS_A_REQUEST = 4


class Answer(NamedTuple):
    text: str
    tokens: int  # with the EOS


Decode = Callable[[Call], list[Answer]]


@contextmanager
def open_decoder(name: str, scenario: Scenario, arguments: Namespace) -> Iterator[tuple[Decode, int]]:
    """The decoder, and the id of the process that runs its model. The grammar is compiled in the first call."""
    tokenizer, device = AutoTokenizer.from_pretrained(arguments.model), pick_device(arguments.device)
    if name == VLLM:
        with vllm_engine(arguments.vllm_python, arguments.model, device) as (ask, pid):
            yield partial(_vllm, ask, tokenizer, scenario), pid
        return
    disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
    # Drop the model's own preferences, such as a repetition penalty, which only some decoders would read.
    model.generation_config = GenerationConfig(eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.eos_token_id)
    if name == LLAMA:
        with serving(arguments.llama_server, model, tokenizer, arguments.slots) as server:
            yield partial(_llama, server.complete, arguments.slots, tokenizer, scenario), server.pid
    elif name in (FLOAT32, INT8):
        yield partial(_ours, model, tokenizer, scenario, "int8" if name == INT8 else None, True), os.getpid()
    else:
        decode: Decode = partial(_ours, model, tokenizer, scenario, None, False)
        if name != PROCESSOR:
            decode = _generate_with(name, model, tokenizer, scenario)
        yield lambda call: [answer for part in call.split(arguments.batch_size) for answer in decode(part)], os.getpid()


def _generate_options(call: Call) -> dict[str, Any]:
    return {"do_sample": bool(call.sampling), "num_return_sequences": call.draws, **call.sampling}


def _ours(
    model: Model, tokenizer: Tokenizer, scenario: Scenario, dtype: str | None, fast: bool, call: Call
) -> list[Answer]:
    seed = call.seed if call.sampling else None
    options = {"on_budget": "close", "dtype": dtype, "fast": fast, "seed": seed, **_generate_options(call)}
    outputs = exprgen.generate(model, tokenizer, call.prompts, scenario.lark, scenario.budget, **options)
    return [Answer(str(output), len(output.token_ids)) for output in outputs]


def _generate_with(name: str, model: Model, tokenizer: Tokenizer, scenario: Scenario) -> Decode:
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"

    @cache
    def prepare() -> Callable[[int], Any]:
        peer = (XGrammar if name == XGRAMMAR else Llguidance)(model, tokenizer)
        grammar = peer.compile_gbnf(scenario.gbnf) if isinstance(peer, XGrammar) else peer.compile(scenario.lark)
        return lambda rows: peer.processor([grammar] * rows)

    def decode(call: Call) -> list[Answer]:
        inputs = tokenizer(call.prompts, add_special_tokens=False, padding=True, return_tensors="pt").to(model.device)
        processors = [prepare()(len(call.prompts) * call.draws)]
        torch.manual_seed(call.seed)
        rows = model.generate(
            **inputs, max_new_tokens=scenario.budget, logits_processor=processors, **_generate_options(call)
        )
        return _answers(tokenizer, rows[:, inputs.input_ids.shape[1] :].tolist())

    return decode


def _llama(
    complete: Callable[..., list[list[int]]], slots: int, tokenizer: Tokenizer, scenario: Scenario, call: Call
) -> list[Answer]:
    settings = {"max_new_tokens": scenario.budget, **(call.sampling or {"temperature": 1, "top_k": 1, "top_p": 1})}
    rows = min(call.draws, _DRAWS_A_REQUEST, slots)

    def request(part: Call) -> list[list[int]]:
        return complete(*_encode(tokenizer, part), scenario.gbnf, part.draws, part.seed, settings)

    with ThreadPoolExecutor(slots // rows) as pool:
        return _answers(tokenizer, [tokens for part in pool.map(request, call.split(rows)) for tokens in part])


def _vllm(ask: Callable[..., list[list[int]]], tokenizer: Tokenizer, scenario: Scenario, call: Call) -> list[Answer]:
    # No seed for each request: it would make vLLM sample row by row. Its engine starts from a fixed one.
    settings = {"max_tokens": scenario.budget, "n": call.draws, **(call.sampling or {"temperature": 0})}
    return _answers(tokenizer, ask(prompts=_encode(tokenizer, call), grammar=scenario.gbnf, settings=settings))


def _encode(tokenizer: Tokenizer, call: Call) -> list[list[int]]:
    return tokenizer(call.prompts, add_special_tokens=False).input_ids


def _answers(tokenizer: Tokenizer, rows: list[list[int]]) -> list[Answer]:
    eos = tokenizer.eos_token_id
    rows = [row[: row.index(eos) + 1] if eos in row else row for row in rows]
    return [
        Answer(tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False), len(row))
        for row in rows
    ]
