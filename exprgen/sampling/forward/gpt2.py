"""GPT-2's layers written out. Expressions are short and many, so the general pass's overhead shows in their rate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from exprgen.sampling.forward.attention import TreeAttention
from exprgen.sampling.forward.step import Step

Layer = Callable[[torch.Tensor], torch.Tensor]


class _Block(NamedTuple):
    attention_norm: tuple
    attention_in: Layer
    scale: float
    attention_out: Layer
    mlp_norm: tuple
    mlp_in: Layer
    activation: Layer
    mlp_out: Layer


class Gpt2Layers:
    """Made from the stand-in for the model's body."""

    def __init__(self, body: Any) -> None:
        self._places, self._final_norm, self._heads = body.wpe.weight, body.ln_f, body.config.n_head
        for block in body.h:  # its rotation is the dearest by far, and makes GPT-2's logits no more exact
            block.mlp.c_proj.rotates = False
        self._blocks = [
            _Block(
                _norm(block.ln_1),
                block.attn.c_attn.project,
                block.attn.scaling,
                block.attn.c_proj.project,
                _norm(block.ln_2),
                block.mlp.c_fc.project,
                block.mlp.act.forward,
                block.mlp.c_proj.project,
            )
            for block in body.h
        ]

    def __call__(self, words: torch.Tensor, step: Step, attend: TreeAttention) -> torch.Tensor:
        state, wanted = words + self._places[step.positions], len(step.wanted)
        for layer, block in enumerate(self._blocks):
            projected = block.attention_in(functional.layer_norm(state, *block.attention_norm))
            parts = projected.view(len(state), 3, self._heads, -1).permute(1, 2, 0, 3)
            mixed = attend(layer, parts[0], parts[1:].contiguous(), block.scale, None, None).reshape(state.shape)
            if block is self._blocks[-1]:  # the other tokens have now left all that later ones need
                rows = functional.pad(step.wanted, (0, -wanted % 4 if wanted else 4))
                state, mixed = state[rows], mixed[rows]
            state = block.attention_out(mixed).add_(state)
            inner = block.activation(block.mlp_in(functional.layer_norm(state, *block.mlp_norm)))
            state = block.mlp_out(inner).add_(state)
        return self._final_norm(state[:wanted])


def _norm(layer: torch.nn.LayerNorm) -> tuple:
    return layer.normalized_shape, layer.weight, layer.bias, layer.eps
