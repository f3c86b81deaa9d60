"""Where a model runs, and in which precision."""

from collections.abc import Callable

import numpy as np
import torch

from exprgen.errors import SettingError, one_line
from exprgen.models.processes import launched_many, process_state

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_device(device: str | torch.device | None) -> torch.device:
    if launched_many() and device in (None, "cuda"):
        return process_state().device  # a GPU of its own for each process
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise SettingError(f"cannot use device {str(device)!r}: {one_line(error)}") from None


def pick_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """By default bfloat16 where the hardware computes in it, and float32 where it would be emulated."""
    if dtype is None:
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.bfloat16 if native else torch.float32
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise SettingError(f"unknown dtype {name!r}; choose from {', '.join(DTYPES)}")
    return DTYPES[name]


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for the work that a CUDA device has queued."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def start_download(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Gives a function that waits for the copy on the CPU, but not for any work that is queued after it."""
    if not tensor.is_cuda:
        return tensor.cpu
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> torch.Tensor:
        done.synchronize()
        return copy

    return wait
