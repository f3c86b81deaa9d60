"""Linear layers with their weights laid out once for the device's fastest kernel, and the choice of precision."""

import psutil
import torch
from torch.nn import functional

from exprgen.errors import SettingError
from exprgen.models.devices import pick_dtype
from exprgen.models.interfaces import Model

# torch does not promise to keep these. Without them, the products are plain ones in float32.
_PACKING_OPERATORS = "mkldnn._is_mkldnn_bf16_supported", "mkldnn._linear_pointwise", "mkldnn._reorder_linear_weight"
_INT8_OPERATORS = (
    *("onednn.qconv_pointwise", "onednn.qconv_prepack", "onednn.qlinear_pointwise", "onednn.qlinear_prepack"),
    "quantized.embedding_bag_byte_prepack",
)


def sampler_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """By default int8 on x86, where its products are twice as fast; AMX and GPUs have matrix units for bfloat16."""
    has_int8 = device.type == "cpu" and _onednn_computes(torch.float32) and _torch_has(_INT8_OPERATORS)
    if dtype in ("int8", torch.int8):
        if not has_int8:
            raise SettingError("dtype int8 needs an x86 CPU with AVX2, and a torch with oneDNN's int8 operators")
        return torch.int8
    if dtype is None and has_int8 and not torch.cpu.get_capabilities()["amx_bf16"]:
        return torch.int8
    if dtype is None and device.type == "cpu" and not _torch_has(_PACKING_OPERATORS + _INT8_OPERATORS):
        return torch.float32
    return pick_dtype(dtype, device)


def own_dtype(model: Model) -> torch.dtype:
    """The model's precision. Where the CPU would only emulate that, float32 is both faster and more exact."""
    emulated = model.device.type == "cpu" and model.dtype != pick_dtype(None, model.device)
    return torch.float32 if emulated and packs(model, torch.float32) else model.dtype


def packs(model: Model, dtype: torch.dtype) -> bool:
    """Whether a packed copy of the weights would be faster, and would leave half of the free memory."""
    if dtype == torch.int8:
        return True
    size = sum(weight.numel() for weight in model.parameters()) * dtype.itemsize
    return model.device.type == "cpu" and _onednn_computes(dtype) and 2 * size < psutil.virtual_memory().available


class Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype, packs: bool) -> None:
        self._weight, self._bias, self._packed = weight.to(dtype), None if bias is None else bias.to(dtype), packs
        self.inputs = weight.shape[1]
        if packs:
            # Otherwise oneDNN reorders the whole matrix in every call, and float32 goes to MKL, which is slow on AMD.
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight.contiguous(), 64)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._packed:
            return torch.ops.mkldnn._linear_pointwise.default(inputs, self._weight, self._bias, "none", [], "")
        return functional.linear(inputs, self._weight, self._bias)


def _onednn_computes(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and _torch_has(_PACKING_OPERATORS)):
        return False
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _torch_has(operators: tuple[str, ...]) -> bool:
    return all(hasattr(getattr(torch.ops, space), name) for space, name in (each.split(".") for each in operators))
