"""The modules that take the place of a model's linear layers, with any LoRA merged in."""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from exprgen.errors import ModelError
from exprgen.sampling.forward.int8 import Int8Linear
from exprgen.sampling.forward.linear import Linear


class Projection(torch.nn.Module):
    """For one layer, or for several that read the same input. In int8, its first input calibrates it."""

    def __init__(self, layers: list[Any], dtype: torch.dtype, packs: bool) -> None:
        super().__init__()
        self.product: Linear | Int8Linear | None = None
        self.rotates = True  # in int8
        self._layers = layers
        self.widths = [_output_width(layer) for layer in layers]
        self.size = sum(layer.weight.numel() for layer in layers)
        if dtype != torch.int8:
            self.product = Linear(*self._take_weights(), dtype, packs)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """[1, tokens, width], in and out."""
        return self.project(inputs[0])[None]

    def project(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.product is not None:
            return self.product(inputs)
        weight, bias = self._take_weights()
        # Elsewhere a NaN reaches the scores and is caught there, but int8 would round it to some number.
        if not (weight.sum() + inputs.sum()).isfinite():
            raise ModelError("the model's weights are not finite")
        self.product = Int8Linear(weight, bias, inputs, self.rotates)
        return Linear(weight, bias, torch.float32, packs=False)(inputs)

    def _take_weights(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        parts, self._layers = list(map(weight_and_bias, self._layers)), []
        if len(parts) == 1:
            return parts[0]
        weight = torch.cat([weight for weight, _ in parts])
        if all(bias is None for _, bias in parts):
            return weight, None
        return weight, torch.cat([own.new_zeros(len(own)) if bias is None else bias for own, bias in parts])


class SharedProjection(torch.nn.Module):
    """One layer's part of a `Projection` for several. Whichever the model calls first computes them all."""

    def __init__(self, whole: Projection, index: int, waiting: dict[int, tuple[torch.Tensor, torch.Tensor]]) -> None:
        super().__init__()
        self._whole, self._index = whole.forward, index
        self._widths, self._waiting = whole.widths, waiting  # by part: an input, and the output for it

    @staticmethod
    def parts(whole: Projection) -> list[SharedProjection]:
        waiting: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        return [SharedProjection(whole, index, waiting) for index in range(len(whole.widths))]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._waiting.get(self._index, [None])[0] is not inputs:
            outputs = self._whole(inputs).split_with_sizes(self._widths, 2)
            self._waiting.update((index, (inputs, output)) for index, output in enumerate(outputs))
        return self._waiting.pop(self._index)[1]


def weight_and_bias(layer: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """What the layer would now compute with, following the cases of peft's own forward. [outputs, inputs]"""
    weight = layer.weight.detach()
    if hasattr(layer, "lora_A"):
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            if layer.disable_adapters:
                weight = weight.float() - sum(map(layer.get_delta_weight, layer.merged_adapters))
            elif not layer.merged:
                active = [name for name in layer.active_adapters if name in layer.lora_A]
                weight = weight.float() + sum(map(layer.get_delta_weight, active))
    return weight.T if _is_transposed(layer) else weight, None if layer.bias is None else layer.bias.detach()


def _output_width(layer: Any) -> int:
    return layer.weight.shape[_is_transposed(layer)]


def _is_transposed(layer: Any) -> bool:
    return isinstance(getattr(layer, "base_layer", layer), Conv1D)
