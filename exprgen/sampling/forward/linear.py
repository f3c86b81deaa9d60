"""Linear layers with their weights laid out once for the device's fastest matrix kernel."""

import torch
from torch.nn import functional

from exprgen.errors import SettingError
from exprgen.models.devices import pick_dtype

_TRAILER = 8  # bytes
_POINTWISE = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation, groups
_PLAIN_OUTPUT: tuple = 1.0, 0, torch.float32, "none", [], ""  # scale, zero point, type, and nothing fused


def sampler_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """By default int8 on x86, where its products are twice as fast; AMX and GPUs have matrix units for bfloat16."""
    has_int8 = device.type == "cpu" and _onednn_computes(torch.float32)
    if dtype in ("int8", torch.int8):
        if not has_int8:
            raise SettingError("dtype int8 needs an x86 CPU with AVX2")
        return torch.int8
    if dtype is None and has_int8 and not torch.cpu.get_capabilities()["amx_bf16"]:
        return torch.int8
    return pick_dtype(dtype, device)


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


class Int8Linear:
    """Takes and gives float32. Each token and each output has a scale of its own, which tames GPT-2's outliers."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, gelu: bool = False) -> None:
        # Seven bits for the weights: AVX2 adds pairs of products in 16 bits, and would saturate.
        self._scales = weight.abs().amax(0).div(63).clamp(min=1e-20)
        levels = weight.div(self._scales).round_()
        kernel = functional.pad(levels.to(torch.int8).T, (0, _TRAILER)).contiguous()
        self._convolves = _convolution_keeps_its_packing()
        if self._convolves:
            self._weight = torch.ops.onednn.qconv_prepack(
                kernel[:, :, None, None], self._scales, 1.0, 0, *_POINTWISE, [1, kernel.shape[1], 1, 64]
            )
        else:
            self._weight = torch.ops.onednn.qlinear_prepack(kernel, [64, kernel.shape[1]])
        self._zeros, self._sums = torch.zeros_like(bias, dtype=torch.int64), levels.sum(0) * self._scales
        self._bias, self._gelu = bias.detach(), gelu

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        levels = self.operand(inputs)
        trailer = levels[:, -_TRAILER:].clone(memory_format=torch.contiguous_format)
        step, lowest = trailer.view(torch.float32).chunk(2, 1)
        outputs = self.product(levels)
        torch.addcmul(self._bias, outputs, step, out=outputs).addcmul_(lowest, self._sums)
        # torch's tanh form is seven times slower, and differs by far less than the next layer's rounding.
        return functional.gelu(outputs) if self._gelu else outputs

    def operand(self, inputs: torch.Tensor) -> torch.Tensor:
        """Each row in 256 levels, in one pass. Its step and lowest value trail it, and meet weights of zero."""
        return torch.ops.quantized.embedding_bag_byte_prepack(inputs)

    def product(self, levels: torch.Tensor) -> torch.Tensor:
        operands = 1.0, 0, self._weight, self._scales, self._zeros, None
        if not self._convolves:
            return torch.ops.onednn.qlinear_pointwise(levels, *operands, *_PLAIN_OUTPUT)
        image = levels.view(1, 1, *levels.shape).permute(0, 3, 1, 2)  # one row of pixels, channels last in memory
        return torch.ops.onednn.qconv_pointwise(image, *operands, *_POINTWISE, *_PLAIN_OUTPUT).view(-1, len(levels)).T

    def added_to(self, residual: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        return self(inputs).add_(residual)


def _convolution_keeps_its_packing() -> bool:
    """On plain AVX2, oneDNN's int8 matrix product packs the weights in every call, and a 1x1 convolution does not.

    On newer processors it is the convolution that does so, for some numbers of rows, at 100 times the product's cost.
    """
    capabilities = torch.cpu.get_capabilities()
    return not (capabilities["avx512_f"] or capabilities["avx_vnni"])


def _onednn_computes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
