"""Owns what lasts between calls: the packed model, the cache's memory, and any captured CUDA graphs."""

import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from exprgen.models.interfaces import Model
from exprgen.sampling.forward.attention import (
    QUERIES_PER_BLOCK,
    SLOTS_PER_TILE,
    BlockAttention,
    SparseAttention,
    Step,
    widest_union,
)
from exprgen.sampling.forward.cache import Slots
from exprgen.sampling.forward.gpt2 import Gpt2

MAX_CACHE_BYTES = {"cpu": 2 * 2**30, "cuda": 8 * 2**30}
GPU_STEP_SIZES = 4096, 128  # batch_tokens and free_tokens
_MAX_SLOTS = 2**17


class Runner:
    def __init__(self, model: Model, dtype: torch.dtype, fixed_shapes: bool = False) -> None:
        self.gpt2, self._built_for = Gpt2(model, dtype), _outline(model, dtype)
        device, layers = self.gpt2.device, len(self.gpt2.blocks)
        on_gpu = device.type == "cuda"
        self.in_blocks = fixed_shapes or device.type != "cpu"
        # A step costs about the same up to `free_tokens`, because it streams all the weights whatever it holds.
        cpu_step_sizes = 384, 48 if dtype == torch.bfloat16 else 16
        self.batch_tokens, self.free_tokens = GPU_STEP_SIZES if on_gpu else cpu_step_sizes
        # oneDNN builds a kernel for each number of rows, and keeps only so many.
        self._row_multiple = 4 if dtype == torch.int8 else 16
        budget = (
            min(MAX_CACHE_BYTES["cuda"], torch.cuda.mem_get_info(device)[0] // 3) if on_gpu else MAX_CACHE_BYTES["cpu"]
        )
        dtype = self.gpt2.dtype if self.in_blocks else torch.float32
        slot_bytes = layers * 2 * self.gpt2.width * dtype.itemsize
        slots = max(min(budget // slot_bytes, _MAX_SLOTS), 2 * (self.batch_tokens + model.config.n_positions))
        self.capacity = _round_up(slots, SLOTS_PER_TILE)
        if device.type == "cpu":  # NumPy asks for huge pages, and memory counts only once it is touched
            memory = torch.from_numpy(np.zeros(self.capacity * slot_bytes, dtype=np.uint8))
        else:
            memory = torch.zeros(self.capacity * slot_bytes, dtype=torch.uint8, device=device)
        self._cache = memory.view(dtype).view(layers, self.capacity, -1)
        self._replays: dict[tuple, tuple[Step, Callable[[], torch.Tensor]]] | None = {} if fixed_shapes else None
        self._graph_pool = torch.cuda.graph_pool_handle() if fixed_shapes and on_gpu else None
        self._graph_stream = torch.cuda.Stream(device) if fixed_shapes and on_gpu else None
        self.tokens_run = 0
        self._user: Callable[[], Slots | None] = lambda: None  # whose nodes are in the cache, while it lives
        self._set_aside: weakref.WeakKeyDictionary[Slots, torch.Tensor] = weakref.WeakKeyDictionary()

    def repack(self, model: Model, dtype: torch.dtype) -> bool:
        """Take new weights and keep the cache's memory. False if that memory no longer suits the model."""
        if _outline(model, dtype) != self._built_for:
            return False
        if self._replays:  # they read the old weights
            self._replays.clear()
            self._graph_pool = self._graph_pool and torch.cuda.graph_pool_handle()
        self.gpt2 = Gpt2(model, dtype)
        return True

    @torch.inference_mode()
    def lend_cache(self, slots: Slots) -> None:
        """Streams take turns, and each finds its nodes as it left them: to run them again would change its draws."""
        last = self._user()
        if last is not slots:
            if last is not None:
                used = self._cache[:, : _round_up(last.highest + 1, SLOTS_PER_TILE)]
                self._set_aside[last] = used.to("cpu", copy=True)
            self._user = lambda: None
            if (kept := self._set_aside.get(slots)) is not None:
                self._cache[:, : kept.shape[1]] = kept
            self._user = weakref.ref(slots)
            self._set_aside.pop(slots, None)

    @torch.inference_mode()
    def logits(self, step: Step, tokens: np.ndarray | slice) -> torch.Tensor:
        """On the CPU, so that a step has this one wait for the device."""
        self.tokens_run += len(step.tokens)
        with torch.autocast(self.gpt2.device.type, enabled=False):  # a caller's would round the logits
            return self.gpt2.logits(self._hidden(step)[: len(step.wanted)], tokens).cpu()

    def _hidden(self, step: Step) -> torch.Tensor:
        if self._replays is not None:
            return self._replay(self._replays, step)
        multiple = QUERIES_PER_BLOCK if self.in_blocks else self._row_multiple
        rows, wanted = (_round_up(len(part), multiple) for part in (step.tokens, step.wanted))
        step = _padded(step, rows, step.paths.shape[1], wanted)
        if self.in_blocks:  # the fused kernels want the keys in multiples of 16
            return self._run_blocks(self._on_device(step), _round_up(widest_union(step), 16))
        return self.gpt2.hidden(step, SparseAttention(step, self.gpt2.heads, self._cache.shape[1]), self._cache)

    def _run_blocks(self, step: Step, keys: int) -> torch.Tensor:
        # Not cuDNN's kernel, which is planned anew for each shape.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return self.gpt2.hidden(step, BlockAttention(step, self.gpt2.heads, keys, self._cache.dtype), self._cache)

    def _replay(self, replays: dict, step: Step) -> torch.Tensor:
        rows, depth = map(_bucket, step.paths.shape)
        step = _padded(step, rows, depth, rows)
        keys = _bucket(widest_union(step))
        if (rows, depth, keys) not in replays:
            held = self._on_device(step)
            replays[rows, depth, keys] = held, self._capture(lambda: self._run_blocks(held, keys))
        held, replay = replays[rows, depth, keys]
        for buffer, part in zip(held, step, strict=True):
            buffer.copy_(part)
        return replay()

    def _on_device(self, step: Step) -> Step:
        return Step(*(part.to(self.gpt2.device) for part in step))

    def _capture(self, run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        if self._graph_pool is None:
            return run
        run()  # libraries set themselves up in their first call, which a capture cannot record
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.gpt2.device), torch.cuda.graph(graph, self._graph_pool, self._graph_stream):
            output = run()

        def replay() -> torch.Tensor:
            graph.replay()
            return output

        return replay


def _outline(model: Model, dtype: torch.dtype) -> tuple:
    return dtype, model.device, len(model.transformer.h), model.config.n_embd, model.config.n_positions


def _padded(step: Step, rows: int, depth: int, wanted: int) -> Step:
    extra = rows - len(step.tokens)
    tokens, positions, slots = (functional.pad(part, (0, extra)) for part in step[:3])
    paths = functional.pad(step.paths, (0, depth - step.paths.shape[1], 0, extra))
    return Step(tokens, positions, slots, paths, functional.pad(step.wanted, (0, wanted - len(step.wanted))))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _bucket(size: int) -> int:
    """A power of two, so that a few graphs serve every step."""
    return max(1 << (size - 1).bit_length(), QUERIES_PER_BLOCK)
