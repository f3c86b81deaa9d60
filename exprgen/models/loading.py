"""Loads a transformers model or tokenizer, without running any code that comes with it."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from exprgen.errors import ExprgenError, ModelError, one_line
from exprgen.models.interfaces import Model, Tokenizer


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


def load_tokenizer(name: str) -> Tokenizer:
    with loading(name):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_model(name: str, dtype: torch.dtype = torch.float32) -> Model:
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
