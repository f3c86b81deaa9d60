"""Each engine on files of schemas: what it accepts, and what a call of its processor costs."""

import time
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer

import exprgen
from common.peers import Llguidance, XGrammar
from common.schemas import Case
from exprgen.engine.guide import TextGuide
from exprgen.errors import one_line
from exprgen.integrations.running_call import Processor
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.vocabularies import vocabulary_of

OURS = "exprgen"
AMPLE_BUDGET = 100_000


class Ours:
    def __init__(self, _: Model, tokenizer: Tokenizer) -> None:
        self._vocabulary = vocabulary_of(tokenizer)

    def compile_schema(self, schema: Any) -> TextGuide:
        return exprgen.json_schema(schema).guide(self._vocabulary)

    def processor(self, rows: Sequence[TextGuide]) -> Processor:
        return exprgen.GrammarLogitsProcessor.following(rows, AMPLE_BUDGET)

    def accepts(self, guide: TextGuide, tokens: list[int]) -> bool:
        """By the masks, which are what a model meets."""
        masks = (mask.tokens for mask in guide.along(tokens, AMPLE_BUDGET))
        return all(
            own.take(own.searchsorted(token), mode="clip") == token for token, own in zip(tokens, masks, strict=True)
        )


ENGINES: dict[str, Any] = {OURS: Ours, "llguidance": Llguidance, "xgrammar": XGrammar}


@cache
def engine_for(name: str, model: str) -> tuple[Any, Tokenizer, int]:
    """With the tokenizer and the width of the scores. It has compiled a schema, and so has its kernels."""
    tokenizer, config = AutoTokenizer.from_pretrained(model), AutoConfig.from_pretrained(model)
    engine = ENGINES[name](SimpleNamespace(config=config), tokenizer)
    replay(engine.processor([engine.compile_schema({"type": "null"})]), [tokenizer.encode("null")], config.vocab_size)
    return engine, tokenizer, config.vocab_size


def try_case(name: str, model: str, case: Case) -> dict[str, Any]:
    """The calls are timed on the first valid instance, before the engine has read any text of this schema."""
    engine, tokenizer, width = engine_for(name, model)
    start = time.perf_counter()
    try:
        compiled = engine.compile_schema(case.schema)
    except (ValueError, RuntimeError) as error:
        return {"refused": one_line(error), "compile": time.perf_counter() - start}
    result: dict[str, Any] = {"compile": time.perf_counter() - start}
    valid, invalid = ([tokens_of(tokenizer, text) for text in texts] for texts in (case.valid, case.invalid))
    try:
        result["calls"] = replay(engine.processor([compiled]), valid[:1], width) if valid else []
    except ValueError, RuntimeError, AssertionError:  # a peer's processor raises on a text that it refuses
        result["calls"] = []
    result["lost"] = sum(not engine.accepts(compiled, tokens) for tokens in valid)
    result["invalid accepted"] = sum(engine.accepts(compiled, tokens) for tokens in invalid)
    return result


def warm_batches(name: str, model: str, batches: list[list[Case]], steps: int) -> float:
    """Seconds a row. Each row has a schema of its own, and the texts have been read once before."""
    torch.set_num_threads(1)
    engine, tokenizer, width = engine_for(name, model)
    times = []
    for batch in batches:
        compiled = [engine.compile_schema(case.schema) for case in batch]
        rows = [tokens_of(tokenizer, case.valid[0])[:steps] for case in batch]
        replay(engine.processor(compiled), rows, width)
        times += replay(engine.processor(compiled), rows, width)
    return sum(times) / len(times)


def tokens_of(tokenizer: Tokenizer, text: str) -> list[int]:
    return [*tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True), tokenizer.eos_token_id]


def replay(processor: Processor, rows: list[list[int]], width: int) -> list[float]:
    """Seconds a row for each call, until one masks a token of the texts."""
    ids, clean, times = torch.tensor([[13, *row] for row in rows]), _scores(len(rows), width), []
    scores = clean.clone()
    for step in range(1, ids.shape[1]):
        so_far = ids[:, :step]
        scores.copy_(clean)
        start = time.perf_counter()
        masked = processor(so_far, scores)
        times.append((time.perf_counter() - start) / len(rows))
        if masked.gather(1, ids[:, step, None]).isinf().any():
            break
    return times


@cache
def _scores(rows: int, width: int) -> torch.Tensor:
    return torch.randn(rows, width)
