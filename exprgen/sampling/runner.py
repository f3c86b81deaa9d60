"""Owns what lasts between calls: the packed model, the cache's memory, and any captured CUDA graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from exprgen.sampling.gpt2 import Gpt2, Step

MAX_CACHE_BYTES = {"cpu": 2 * 2**30, "cuda": 8 * 2**30}
_MAX_SLOTS = 2**17


class Runner:
    def __init__(self, model: Any, dtype: torch.dtype, fixed_shapes: bool = False) -> None:
        self.gpt2 = Gpt2(model, dtype)
        device, layers = self.gpt2.device, len(self.gpt2.blocks)
        dtype, on_gpu = self.gpt2.dtype, device.type == "cuda"
        # A step costs about the same up to `free_tokens`, because it streams all the weights whatever it holds.
        self.batch_tokens, self.free_tokens = (4096, 128) if on_gpu else (384, 16 if dtype == torch.float32 else 48)
        budget = (
            min(MAX_CACHE_BYTES["cuda"], torch.cuda.mem_get_info(device)[0] // 3) if on_gpu else MAX_CACHE_BYTES["cpu"]
        )
        slot_bytes = layers * 2 * self.gpt2.width * dtype.itemsize
        self.capacity = max(min(budget // slot_bytes, _MAX_SLOTS), 2 * (self.batch_tokens + model.config.n_positions))
        if device.type == "cpu":  # NumPy asks for huge pages, and memory counts only once it is touched
            memory = torch.from_numpy(np.zeros(self.capacity * slot_bytes, dtype=np.uint8))
        else:
            memory = torch.zeros(self.capacity * slot_bytes, dtype=torch.uint8, device=device)
        self._cache = memory.view(dtype).view(layers, self.capacity, -1)
        self._replays: dict[tuple, tuple[Step, Callable[[], torch.Tensor]]] | None = {} if fixed_shapes else None
        self._graph_pool = torch.cuda.graph_pool_handle() if fixed_shapes and on_gpu else None
        self.tokens_run = 0
        self.user: object = None  # whose nodes are in the cache

    @torch.inference_mode()
    def logits(self, step: Step, tokens: np.ndarray | slice) -> torch.Tensor:
        """On the CPU, so that a step has this one wait for the device."""
        self.tokens_run += int(step.slots.count_nonzero())
        device = self.gpt2.device
        if self._replays is None:
            hidden = self.gpt2.hidden(Step(*(part.to(device) for part in step)), self._cache)
        else:
            hidden = self._replay(self._replays, _bucketed(step))
        return self.gpt2.logits(hidden, tokens).cpu()

    def _replay(self, replays: dict, step: Step) -> torch.Tensor:
        if step.visible.shape not in replays:
            held = Step(*(part.to(self.gpt2.device, copy=True) for part in step))
            replays[step.visible.shape] = held, self._capture(lambda: self.gpt2.hidden(held, self._cache))
        held, replay = replays[step.visible.shape]
        for buffer, part in zip(held, step, strict=True):
            buffer.copy_(part)
        return replay()

    def _capture(self, run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        if self._graph_pool is None:
            return run
        run()  # libraries set themselves up in their first call, which a capture cannot record
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._graph_pool):
            output = run()

        def replay() -> torch.Tensor:
            graph.replay()
            return output

        return replay


def _bucketed(step: Step) -> Step:
    """Pads each dimension to a power of two, so that a few graphs serve every step."""
    blocks, queries, keys = (1 << (size - 1).bit_length() for size in step.visible.shape)

    def padded(part: torch.Tensor, *shape: int) -> torch.Tensor:
        return functional.pad(
            part, [side for size, now in zip(shape[::-1], part.shape[::-1], strict=True) for side in (0, size - now)]
        )

    tokens, positions, slots, wanted = (padded(part, blocks * queries) for part in (*step[:3], step.wanted))
    visible = padded(step.visible, blocks, queries, keys)
    visible[:, :, 0] |= ~visible.any(2)  # a query that sees nothing would put NaN in the padding slot
    return Step(tokens, positions, slots, padded(step.context, blocks, keys), visible, wanted)
