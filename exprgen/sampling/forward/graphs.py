"""CUDA graphs. A pass is hundreds of small kernels, which take far longer to launch one by one than to run."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from exprgen.models.devices import to_device
from exprgen.sampling.forward.step import Step

Run = Callable[[Step, int], torch.Tensor]  # a pass, with room for so many keys in each block


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: torch.Tensor
    output: torch.Tensor


class Graphs:
    """A pass is captured when its shapes come up for the second time. Off CUDA, every pass is simply run."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._by_shape: dict[tuple[int, ...], _Captured | None] = {}
        if device.type == "cuda":
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, run: Run, step: Step, keys: int) -> torch.Tensor:
        """The next pass may write over the result."""
        shape, inputs = (*step.paths.shape, keys), to_device(step.flat(), self._device)
        if shape not in self._by_shape or not inputs.is_cuda:
            output = run(step.laid_over(inputs), keys)  # libraries set themselves up here, which no capture can record
            self._by_shape[shape] = None
            return output
        if (captured := self._by_shape[shape]) is None:
            graph = torch.cuda.CUDAGraph()
            # In the default mode, a capture would make the CUDA calls of the user's other threads fail.
            with torch.cuda.device(self._device), torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                output = run(step.laid_over(inputs), keys)
            captured = self._by_shape[shape] = _Captured(graph, inputs, output)
        captured.inputs.copy_(inputs)
        captured.graph.replay()
        return captured.output
