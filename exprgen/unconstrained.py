"""The baseline decoder: plain generate(), given the right prompt and stopped at the envelope's end marker."""

from collections.abc import Sequence
from typing import Any

import torch

from exprgen.expressions.envelopes import Format
from exprgen.expressions.metrics import Verdict, judge
from exprgen.expressions.task import Task
from exprgen.pretrained import check_context, eos_ids, left_padded, until_eos


def complete(
    model: Any, tokenizer: Any, prompts: Sequence[str], end_marker: str | None, **options: Any
) -> list[list[int]]:
    """The tokens that generate() samples after each prompt, in one batch. `options` go to generate()."""
    eos = eos_ids(model, tokenizer)
    inputs = left_padded(tokenizer(list(prompts)).input_ids, eos[0], model.device)
    width = inputs["input_ids"].shape[1]
    check_context(model, width, options["max_new_tokens"])
    lengths: dict[int, int] = {}

    def reached_marker(input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        # By text, not by token id: the marker's characters merge with their neighbours.
        if end_marker:
            tails = tokenizer.batch_decode(input_ids[:, width:][:, -len(end_marker) :])
            for row, tail in enumerate(tails):
                if end_marker in tail:
                    lengths.setdefault(row, input_ids.shape[1] - width)
        return torch.tensor([row in lengths for row in range(len(input_ids))], device=input_ids.device)

    options = {"do_sample": True, "top_k": 0, "use_cache": True, **options}
    output = model.generate(
        **inputs, stopping_criteria=[reached_marker], eos_token_id=eos, pad_token_id=eos[0], **options
    )
    return [until_eos(tokens[: lengths.get(row)], eos) for row, tokens in enumerate(output[:, width:].tolist())]


def judge_tokens(tokens: Sequence[int], eos: Sequence[int], tokenizer: Any, task: Task, format: Format) -> Verdict:
    ended = tokens[-1] in eos
    text = tokenizer.decode(tokens[: len(tokens) - ended], clean_up_tokenization_spaces=False)
    return judge(text, ended, task, format)
