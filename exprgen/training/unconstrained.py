"""The baseline decoder: plain generate(), given the right prompt and stopped at the envelope's end marker."""

from collections.abc import Sequence
from typing import Any

import torch

from exprgen.integrations.model_call import ModelCall
from exprgen.models.context import check_context, eos_ids
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.tasks.envelopes import Format
from exprgen.tasks.metrics import Verdict, judge
from exprgen.tasks.task import Task


def complete(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Sequence[str],
    end_marker: str | None,
    max_new_tokens: int,
    **options: Any,
) -> list[list[int]]:
    """The tokens that generate() samples after each prompt, in one batch. `options` go to generate()."""
    rows = tokenizer(list(prompts)).input_ids
    width = max(map(len, rows))
    check_context(model, width, max_new_tokens)
    lengths: dict[int, int] = {}

    def reached_marker(input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        # By text, not by token id: the marker's characters merge with their neighbours.
        if end_marker:
            tails = tokenizer.batch_decode(input_ids[:, width:][:, -len(end_marker) :])
            for row, tail in enumerate(tails):
                if end_marker in tail:
                    lengths.setdefault(row, input_ids.shape[1] - width)
        return torch.tensor([row in lengths for row in range(len(input_ids))], device=input_ids.device)

    plain_sampling = {"do_sample": True, "top_k": 0, "use_cache": True, "max_time": None}
    call = ModelCall(model, eos_ids(model, tokenizer), plain_sampling | options)
    return [
        tokens[: lengths.get(row)] for row, tokens in enumerate(call.new_tokens(rows, max_new_tokens, reached_marker))
    ]


def judge_tokens(
    tokens: Sequence[int], eos: Sequence[int], tokenizer: Tokenizer, task: Task, format: Format
) -> Verdict:
    ended = tokens[-1] in eos
    text = tokenizer.decode(tokens[: len(tokens) - ended], clean_up_tokenization_spaces=False)
    return judge(text, ended, task, format)
