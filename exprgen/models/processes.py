"""Sharing work among the processes that `accelerate launch` starts."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accelerate import PartialState


def launched_many() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_main() -> bool:
    return not launched_many() or os.environ.get("RANK") == "0"


def process_state() -> PartialState:
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.cuda.is_available())


def gather[T](part: T) -> list[T]:
    """Every process's part, in order of rank, on every process."""
    from accelerate.utils import gather_object

    return gather_object([part])
