"""Sharing work among the processes that `accelerate launch` starts."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def launched_many() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_main() -> bool:
    return not launched_many() or os.environ.get("RANK") == "0"


def process_state() -> Any:
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.cuda.is_available())


def gather(part: T) -> list[T]:
    """Every process's part, in order of rank, on every process."""
    from accelerate.utils import gather_object

    return gather_object([part])


def shared_map(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """`map`, with the items dealt out to the processes."""
    if not launched_many():
        return list(map(work, items))
    state = process_state()
    parts = gather(list(map(work, items[state.process_index :: state.num_processes])))
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items))]
