"""Prompts and chats to tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from exprgen.errors import SettingError, one_line
from exprgen.models.interfaces import Tokenizer

Chat = Sequence[Mapping[str, Any]]  # messages, each with a role and a content
Prompt = str | Chat

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def listed(prompts: Prompt | Sequence[Prompt]) -> list[Prompt]:
    alone = isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable)
    items: list[Any] = [prompts] if alone else list(prompts)
    return [items] if items and all(isinstance(item, Mapping) for item in items) else items


def encode(tokenizer: Tokenizer, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        if _SURROGATE.search(prompt):
            raise SettingError("a prompt is not valid Unicode: it has a lone surrogate, or a byte that is not UTF-8")
        # A chat template may have written the BOS that the tokenizer would add.
        has_bos = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        return tokenizer.encode(prompt, add_special_tokens=not has_bos)
    if not (isinstance(prompt, Sequence) and prompt and all(map(_is_message, prompt))):
        raise SettingError("a prompt is a str, or a list of messages that each have a 'role' and a 'content'")
    messages: list[Any] = list(prompt)
    continues = messages[-1]["role"] == "assistant"
    try:
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=not continues, continue_final_message=continues, return_dict=False
        )
    except Exception as error:  # a template raises whatever its author chose
        raise SettingError(f"cannot apply the tokenizer's chat template: {one_line(error)}") from error


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and "role" in message and ("content" in message or "tool_calls" in message)
