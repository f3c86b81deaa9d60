"""Puts a LoRA adapter on a base model, and makes the frozen part cheap to run."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from exprgen.errors import ModelError, one_line
from exprgen.models.interfaces import Model
from exprgen.training.settings import TrainSettings


def with_adapter(model: Model, settings: TrainSettings, dtype: torch.dtype) -> Model:
    if not settings.base_dropout:
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
    if model.config.model_type == "gpt2":
        _tune_gpt2(model)
    frozen = [module for module in model.modules() if isinstance(module, Conv1D | torch.nn.Linear)]
    targets: Any = settings.lora_targets
    if targets not in (None, "all-linear"):
        targets = targets.replace(",", " ").split()
        for target in targets:  # peft is content if any one of them matches
            if not any(f".{name}".endswith(f".{target}") for name, _ in model.named_modules()):
                raise ModelError(f"--lora-targets names {target}, but the model has no such module")
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        lora_dropout=settings.lora_dropout,
        target_modules=targets,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in frozen),
    )
    try:
        adapted = get_peft_model(model, config)
    except ValueError as error:
        raise ModelError(f"cannot add LoRA (see --lora-targets): {one_line(error)}") from None
    # Autocast would convert every frozen matrix again at every step.
    for module in frozen:
        module.to(dtype)
    return adapted


def _tune_gpt2(model: Model) -> None:
    if model.config.activation_function == "gelu_new":
        for block in model.transformer.h:
            block.mlp.act = torch.nn.GELU(approximate="tanh")  # the same function in one kernel instead of eight
    # GPT-2's logits lie near -100, where bfloat16 has steps of 0.5. The softmax ignores a common shift.
    head = model.lm_head.weight.detach()
    model.lm_head.weight = torch.nn.Parameter(head - head.mean(0))
