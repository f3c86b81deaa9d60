"""What sampling and training both need from a transformers model and its device."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from exprgen.errors import BudgetError, ExprgenError, ModelError, SettingError, one_line
from exprgen.processes import launched_many, process_state

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

_wanted_places: ContextVar[torch.Tensor] = ContextVar("wanted_places")


@contextmanager
def loading(name: object) -> Iterator[None]:
    """The Hub client, transformers, peft and safetensors each raise their own kinds of error."""
    # Loading a cached model draws a progress bar, which has no place in a log or a pipe.
    hide_bars = logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hide_bars:
        logging.disable_progress_bar()
    try:
        yield
    except ExprgenError:
        raise
    except Exception as error:
        raise ModelError(f"cannot load {str(name)!r}: {_cause(error)}") from error
    finally:
        if hide_bars:
            logging.enable_progress_bar()


def _cause(error: Exception) -> str:
    # The libraries' own messages for these two advise switches that exprgen does not have.
    if "trust_remote_code" in str(error):
        return "it needs Python code of its own, and exprgen never runs a model's code"
    if isinstance(error, pickle.UnpicklingError):
        return "its pickled weights are damaged or hold more than tensors, and exprgen never runs a model's code"
    return one_line(error)


def load_tokenizer(name: str) -> Any:
    with loading(name):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_model(name: str, dtype: torch.dtype = torch.float32) -> Any:
    with loading(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused below, by name
        )
    if report["mismatched_keys"]:
        key, saved, expected = min(report["mismatched_keys"])
        raise ModelError(
            f"cannot load {name!r}: {key} has shape {list(saved)}, but config.json asks for {list(expected)}"
        )
    if report["missing_keys"]:
        raise ModelError(f"cannot load {name!r}: it lacks weights such as {min(report['missing_keys'])}")
    return model


def pick_device(device: str | torch.device | None) -> torch.device:
    if launched_many() and device in (None, "cuda"):
        return process_state().device  # a GPU of its own for each process
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise SettingError(f"cannot use device {str(device)!r}: {one_line(error)}") from None


def pick_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """By default bfloat16 where the hardware computes in it, and float32 where it would be emulated."""
    if dtype is None:
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.bfloat16 if native else torch.float32
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise SettingError(f"unknown dtype {name!r}; choose from {', '.join(DTYPES)}")
    return DTYPES[name]


def context_length(model: Any) -> int:
    return getattr(model.config, "max_position_embeddings", None) or 2**31


def check_context(model: Any, prompt_length: int, max_new_tokens: int) -> None:
    if prompt_length + max_new_tokens > context_length(model):
        raise BudgetError(
            f"a prompt of {prompt_length} tokens and a budget of {max_new_tokens} "
            f"pass the model's context of {context_length(model)}"
        )


def eos_ids(model: Any, tokenizer: Any) -> list[int]:
    """Every id that ends a generation: the tokenizer's first, then the model's others."""
    declared = model.generation_config.eos_token_id
    ids = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    return [token for token in dict.fromkeys(ids) if token is not None and token < len(tokenizer)]


def left_padded(rows: list[list[int]], pad: int, device: torch.device) -> dict[str, torch.Tensor]:
    """Inputs for generate(), made here so that the user's tokenizer keeps its own padding settings."""
    width = max(map(len, rows))
    return {
        "input_ids": torch.tensor([[pad] * (width - len(row)) + row for row in rows], device=device),
        "attention_mask": torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows], device=device),
    }


def until_eos(tokens: list[int], eos: list[int]) -> list[int]:
    """A generated row with its first EOS and without the padding after it."""
    return tokens[: next((index + 1 for index, token in enumerate(tokens) if token in eos), len(tokens))]


@contextmanager
def without_dropout(model: torch.nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def logits_at(model: Any, places: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
    """Logits [len(places), vocabulary] at the given flat positions; the head skips all the others."""
    head = getattr(model, "module", model).get_output_embeddings()

    # Other threads run the same head, and an interrupt may leave the hook behind, so it acts in this call alone.
    def pick_places(_: torch.nn.Module, hidden: tuple[torch.Tensor]) -> torch.Tensor | None:
        if _wanted_places.get(None) is not places:
            return None
        own = hidden[0][:, -inputs["input_ids"].shape[1] :]  # prompt tuning puts virtual tokens in front
        return own.flatten(0, 1)[places][None]

    context = copy_context()
    context.run(_wanted_places.set, places)
    with head.register_forward_pre_hook(pick_places):
        return context.run(model, **inputs, use_cache=False).logits.squeeze(0)
