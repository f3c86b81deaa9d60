"""Which models our forward pass can stand in for."""

from typing import Any

import torch
from torch.nn.modules import module as torch_modules

from exprgen.models.devices import DTYPES
from exprgen.models.interfaces import Model

# A short trial cannot show what a model does only in a long text, so the tests cover each of these.
MODEL_TYPES = frozenset(
    {"gemma", "gemma2", "gemma3", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "phi", "phi3"}
    | {"qwen2", "qwen3", "smollm3"}
)
_WITHOUT_WINDOWS = {"gemma", "gpt2", "gpt_neox", "llama", "olmo2", "phi"}
_STOCK_ATTENTION = {"eager", "flash_attention_2", "flash_attention_3", "flex_attention", "sdpa"}


def unwrapped(model: Model) -> Model:
    """The transformers model inside torch.compile and peft."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def obstacle(model: Model) -> str | None:
    """Why the pass might not compute what the model does. None for a stock model with ordinary LoRA at most."""
    if any(config.peft_type != "LORA" for config in getattr(model, "peft_config", {}).values()):
        return "the model's adapter is not LoRA"
    model = unwrapped(model)
    config = model.config.get_text_config()
    if model.config.model_type not in MODEL_TYPES:
        return f"the model's type is {model.config.model_type}"
    if getattr(config, "use_bidirectional_attention", False) or not getattr(config, "is_causal", True):
        return "the model's attention is not causal"
    if config._attn_implementation not in _STOCK_ATTENTION:
        return f"the model's attention is {config._attn_implementation}"
    if torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks:
        return "a hook is set on all modules"
    if getattr(model, "is_quantized", False) or model.dtype not in DTYPES.values():
        return "the model's weights are not float32, bfloat16 or float16"
    if len({weight.device for weight in model.parameters()}) > 1:
        return "the model's weights are on several devices"
    for name, module in model.named_modules():
        if ".vision_tower." not in name and not _is_stock(name, module):
            return f"{name or 'the model'} has a hook, or is not a stock module"
        if getattr(module, "merged_adapters", None) and module.disable_adapters and _is_shared(module.weight, model):
            return f"peft is about to unmerge {name}, which changes every layer that shares its weight"
    return None


def longest_text(model: Model) -> float:
    """Past this length the model changes how it reads the whole text, as some kinds of rotary positions do."""
    config = unwrapped(model).config.get_text_config()
    given = getattr(config, "rope_parameters", None) or {}
    limits = [float("inf")]
    if config.model_type in _WITHOUT_WINDOWS and getattr(config, "sliding_window", None):
        limits.append(config.sliding_window)  # its attention knows no window, but transformers' cache keeps to it
    for rope in [given, *(each for each in given.values() if isinstance(each, dict))]:
        if rope.get("rope_type") == "longrope":
            limits.append(rope["original_max_position_embeddings"])
        elif rope.get("rope_type") == "dynamic":
            limits.append(config.max_position_embeddings)
    return min(limits)


def _is_shared(weight: torch.Tensor, model: Model) -> bool:
    return sum(other.data_ptr() == weight.data_ptr() for _, other in model.named_parameters(remove_duplicate=False)) > 1


def _is_stock(name: str, module: Any) -> bool:
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    # transformers' hooks only collect outputs, and ours act only within the call that set them.
    foreign = [hook for hook in hooks if not getattr(hook, "__module__", "").startswith(("transformers.", "exprgen."))]
    if foreign or "forward" in vars(module):
        return False
    if ".lora_" in name:
        return getattr(module, "bias", None) is None
    if type(module).__module__ == "peft.tuners.lora.layer":
        return type(module).__name__ == "Linear" and not module.lora_variant
    if isinstance(module, torch.nn.Linear):
        return type(module) is torch.nn.Linear and type(module.weight) is torch.nn.Parameter
    return type(module).__module__.startswith(("transformers.", "torch.nn.modules."))
