"""GPT-2's forward pass over any set of tree nodes, for the CPU and for CUDA."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from exprgen.sampling.attention import BlockAttention, SparseAttention, Step
from exprgen.sampling.linear import Int8Linear, Linear

_PLAIN_LORA = re.compile(r"\.(c_attn|c_proj|c_fc)\.lora_[AB]\.\w+\.weight$")


class _Block(NamedTuple):
    attention_norm: tuple
    attention_in: Linear | Int8Linear
    attention_out: Linear | Int8Linear
    mlp_norm: tuple
    mlp_in: Linear | Int8Linear
    mlp_out: Linear | Int8Linear


def is_plain_gpt2(model: Any) -> bool:
    config = model.config
    return (
        config.model_type == "gpt2"
        and config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
        and all(_PLAIN_LORA.search(name) for name, _ in model.named_parameters() if ".default" in name)
    )


class Gpt2:
    @torch.no_grad()
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        body = model.transformer
        self.dtype = torch.float32 if dtype == torch.int8 else dtype  # of the activations
        self.device, self.width, self.heads = model.device, model.config.n_embd, model.config.n_head

        def norm(layer: Any, dtype: torch.dtype = self.dtype) -> tuple:
            return layer.normalized_shape, layer.weight.to(dtype), layer.bias.to(dtype), layer.eps

        def linear(layer: Any, gelu: bool = False) -> Linear | Int8Linear:
            adapters = getattr(layer, "active_adapters", ())
            weight, bias = sum((layer.get_delta_weight(name) for name in adapters), layer.weight), layer.bias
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
