"""Splits each round of draws among the processes. All of them get every result, so their filters stay in step."""

from collections.abc import Callable, Sequence

from exprgen.models.processes import gather, process_state
from exprgen.sampling.sampler import Draw, Sampler


class ShardedSampler:
    def __init__(self, own: Sampler) -> None:
        self._own = own

    def draw(self, counts: Sequence[int], progress: Callable[[int], object]) -> list[list[Draw]]:
        rank, size = process_state().process_index, process_state().num_processes
        shares = [(count + (rank + index) % size) // size for index, count in enumerate(counts)]
        parts = gather(self._own.draw(shares, lambda done: progress(done * size)))
        return [[draw for part in parts for draw in part[index]] for index in range(len(counts))]
