"""A linear layer with its weights laid out once for the device's fastest matrix kernel."""

import torch
from torch.nn import functional


class Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, dtype: torch.dtype, gelu: bool = False) -> None:
        """`weight` is [inputs, outputs], as GPT-2 stores it."""
        self._weight, self._bias, self._gelu = weight.to(dtype).T.contiguous(), bias.to(dtype), gelu
        self._packed = weight.is_cpu and _onednn_computes(dtype)
        if self._packed:
            # Otherwise oneDNN reorders the whole matrix in every call, and float32 goes to MKL, which is slow on AMD.
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 64)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.product(inputs, self._gelu)

    def product(self, inputs: torch.Tensor, gelu: bool = False) -> torch.Tensor:
        if self._packed:
            fused: tuple = ("gelu", [], "tanh") if gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *fused)
        outputs = functional.linear(inputs, self._weight, self._bias)
        return functional.gelu(outputs, approximate="tanh") if gelu else outputs

    def added_to(self, residual: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        if self._packed:
            return torch.ops.mkldnn._linear_pointwise.binary(inputs, residual, self._weight, self._bias, "add")
        return residual + self(inputs)


def _onednn_computes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
