"""GPT-2's forward pass over any set of tree nodes, for the CPU and for CUDA."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from exprgen.errors import ModelError
from exprgen.models.interfaces import Model
from exprgen.sampling.forward.attention import BlockAttention, SparseAttention, Step
from exprgen.sampling.forward.linear import Int8Linear, Linear

# The classes that this pass stands in for, by the last part of a module's name. peft's LoRA layer is named Linear.
_KNOWN_MODULES = {
    "": {"GPT2LMHeadModel"},
    "transformer": {"GPT2Model"},
    "h": {"ModuleList"},
    "attn": {"GPT2Attention"},
    "mlp": {"GPT2MLP"},
    "act": {"NewGELUActivation", "GELUTanh"},
    "lm_head": {"Linear"},
    "base_layer": {"Conv1D"},
    **dict.fromkeys(("wte", "wpe"), {"Embedding"}),
    **dict.fromkeys(("ln_1", "ln_2", "ln_f"), {"LayerNorm"}),
    **dict.fromkeys(("c_attn", "c_proj", "c_fc"), {"Conv1D", "Linear"}),
    **dict.fromkeys(("drop", "dropout", "attn_dropout", "resid_dropout"), {"Dropout"}),
}


class _Block(NamedTuple):
    attention_norm: tuple
    attention_in: Linear | Int8Linear
    attention_out: Linear | Int8Linear
    mlp_norm: tuple
    mlp_in: Linear | Int8Linear
    mlp_out: Linear | Int8Linear


def is_plain_gpt2(model: Model) -> bool:
    """Whether this pass computes what the model does: stock GPT-2, with ordinary LoRA at most."""
    model = getattr(model, "_orig_mod", model)  # under torch.compile
    if hasattr(model, "get_base_model"):
        if any(config.peft_type != "LORA" for config in model.peft_config.values()):
            return False
        model = model.get_base_model()
    config = model.config
    return (
        config.model_type == "gpt2"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
        and all(_is_stock(name, module) for name, module in model.named_modules())
        and model.lm_head.bias is None
    )


def _is_stock(name: str, module: Any) -> bool:
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    # transformers' hooks only collect outputs, and ours act only within the call that set them.
    foreign = [hook for hook in hooks if not getattr(hook, "__module__", "").startswith(("transformers.", "exprgen."))]
    if foreign or "forward" in vars(module):
        return False
    role, kind = name.rpartition(".")[2], type(module).__name__
    if ".lora_" in name:
        return getattr(module, "bias", None) is None
    if kind == "Linear" and role != "lm_head":
        return hasattr(module, "lora_A") and not module.lora_variant
    return kind in ({"GPT2Block"} if role.isdigit() else _KNOWN_MODULES.get(role, ()))


def _effective_weight(layer: Any) -> torch.Tensor:
    """The matrix that the layer would now multiply by, following the cases of peft's own forward."""
    if not hasattr(layer, "lora_A"):
        return layer.weight
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        if layer.disable_adapters:
            return layer.weight - sum(map(layer.get_delta_weight, layer.merged_adapters))
        active = [] if layer.merged else [name for name in layer.active_adapters if name in layer.lora_A]
        return layer.weight + sum(map(layer.get_delta_weight, active))


class Gpt2:
    @torch.no_grad()
    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        body = model.transformer
        # Elsewhere a NaN reaches the scores and is caught there, but int8 would round it to some number.
        if dtype == torch.int8 and not all(weight.sum().isfinite() for weight in body.h.parameters()):
            raise ModelError("the model's weights are not finite")
        self.dtype = torch.float32 if dtype == torch.int8 else dtype  # of the activations
        self.device, self.width, self.heads = model.device, model.config.n_embd, model.config.n_head

        def norm(layer: Any, dtype: torch.dtype = self.dtype) -> tuple:
            return layer.normalized_shape, layer.weight.to(dtype), layer.bias.to(dtype), layer.eps

        def linear(layer: Any, gelu: bool = False) -> Linear | Int8Linear:
            weight, bias = _effective_weight(layer), layer.bias
            return Int8Linear(weight, bias, gelu) if dtype == torch.int8 else Linear(weight, bias, dtype, gelu)

        self.blocks = [
            _Block(
                norm(h.ln_1),
                linear(h.attn.c_attn),
                linear(h.attn.c_proj),
                norm(h.ln_2),
                linear(h.mlp.c_fc, True),
                linear(h.mlp.c_proj),
            )
            for h in body.h
        ]
        self._final_norm = norm(body.ln_f, torch.float32)
        self._words, self._places, self._head = body.wte.weight, body.wpe.weight, model.lm_head.weight

    def hidden(self, step: Step, attend: SparseAttention | BlockAttention, cache: torch.Tensor) -> torch.Tensor:
        """[wanted, width]. `cache` is [layers, slots, 2 * width], and is written in place."""
        state = (self._words[step.tokens] + self._places[step.positions]).to(self.dtype)
        for block, layer_cache in zip(self.blocks, cache, strict=True):
            mixed = attend(block.attention_in(functional.layer_norm(state, *block.attention_norm)), layer_cache)
            if block is self.blocks[-1]:  # the other tokens have now left all that later ones need
                state, mixed = state[step.wanted], mixed[step.wanted]
            state = block.attention_out.added_to(state, mixed)
            state = block.mlp_out.added_to(state, block.mlp_in(functional.layer_norm(state, *block.mlp_norm)))
        return state

    def logits(self, hidden: torch.Tensor, tokens: np.ndarray | slice) -> torch.Tensor:
        """Only for the given tokens, and in float32: near -100, where GPT-2's logits lie, bfloat16 has steps of 0.5."""
        return (self._head[tokens].float() @ functional.layer_norm(hidden.float(), *self._final_norm).T).T
