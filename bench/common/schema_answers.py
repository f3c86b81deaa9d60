"""A real model answers under schemas, with each engine, at a tight budget and at a loose one."""

import json
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import exprgen
from common.schema_engines import OURS, engine_for
from common.schemas import Case, is_valid_json

_BATCH = 25


def answer(name: str, model_name: str, cases: list[Case], budgets: list[int]) -> list[dict[str, Any]]:
    """Greedy. A peer knows no budget, so its text at a smaller one is the start of its text at the largest."""
    engine, tokenizer, _ = engine_for(name, model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    schemas = [case.schema for case in cases]
    chats = [
        [{"role": "user", "content": f"Write an example in JSON for this schema: {json.dumps(each)}"}]
        for each in schemas
    ]
    written: list[list[int]] = []
    for first in range(0, len(cases) if name != OURS else 0, _BATCH):
        inputs = tokenizer.apply_chat_template(
            chats[first : first + _BATCH],
            add_generation_prompt=True,
            padding=True,
            tokenizer_kwargs={"padding_side": "left"},
            return_tensors="pt",
        )
        processor = engine.processor([engine.compile_schema(schema) for schema in schemas[first : first + _BATCH]])
        rows = model.generate(**inputs, max_new_tokens=max(budgets), do_sample=False, logits_processor=[processor])
        written += rows[:, inputs["input_ids"].shape[1] :].tolist()
    results = []
    for budget in budgets:
        if name == OURS:
            outputs = exprgen.generate(model, tokenizer, chats, schemas, budget, on_budget="close", do_sample=False)
            texts, stopped = list(map(str, outputs)), [output.closed for output in outputs]
        else:
            texts = tokenizer.batch_decode([row[:budget] for row in written], skip_special_tokens=True)
            stopped = [tokenizer.eos_token_id not in row[:budget] for row in written]
        valid = sum(map(is_valid_json, schemas, texts))
        results.append({"engine": name, "budget": budget, "valid": valid, "stopped": sum(stopped), "texts": texts})
    return results
