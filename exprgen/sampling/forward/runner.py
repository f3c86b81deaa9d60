"""Owns what lasts between calls: the packed model, the cache's memory, and any captured CUDA graphs."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from exprgen.errors import ModelError
from exprgen.models.devices import to_device
from exprgen.models.interfaces import Model
from exprgen.sampling.drafter import Drafter
from exprgen.sampling.forward.attention import TOKENS_PER_BLOCK, TreeAttention, in_blocks
from exprgen.sampling.forward.cache import CachedPrompt, Slots
from exprgen.sampling.forward.graphs import Graphs
from exprgen.sampling.forward.kernels import SLOTS_PER_TILE, widest_union
from exprgen.sampling.forward.network import Network
from exprgen.sampling.forward.step import Step, round_up
from exprgen.sampling.prefixes import Prefixes
from exprgen.sampling.states import States

MAX_CACHE_BYTES = {"cpu": 2 * 2**30, "cuda": 8 * 2**30}
GPU_STEP_SIZES = 4096, 32, 16  # batch_tokens, pass_cost and most_rows_with_drafts
_MAX_SLOTS = 2**17


class Runner:
    """`batch_tokens` is the most that one pass runs. `pass_cost` is what a pass costs besides its tokens, in tokens."""

    def __init__(self, model: Model, dtype: torch.dtype, fixed_shapes: bool = False) -> None:
        self.network = network = Network(model, dtype)
        device, self.dtype = network.device, dtype
        on_gpu = device.type == "cuda"
        self.in_blocks = fixed_shapes or device.type != "cpu"
        sizes = GPU_STEP_SIZES if on_gpu else (384, _cpu_pass_cost(network, dtype), 256)
        self.batch_tokens, self.pass_cost, self.most_rows_with_drafts = sizes
        self.overlaps = False  # whether the host works on one half of the draws while the device runs the other
        self.tokens_run = self.passes_run = 0
        # What one call leaves for the next.
        self.drafter = Drafter()
        self.states: States | None = None
        self.cached_prompts: list[CachedPrompt] = []
        self.cached_alone: list[list[int]] | None = None  # their texts, if they ran with nothing else in their passes

        self._graphs = Graphs(device) if fixed_shapes else None
        self._user: Callable[[], Slots | None] = lambda: None  # whose nodes are in the cache, while it lives
        self._set_aside: weakref.WeakKeyDictionary[Slots, torch.Tensor] = weakref.WeakKeyDictionary()
        self._cache_dtype = network.dtype if self.in_blocks else torch.float32
        self._slot_bytes = network.layers * 2 * network.heads.keys * network.heads.size * self._cache_dtype.itemsize
        budget = MAX_CACHE_BYTES["cpu"]
        if on_gpu:
            budget = min(MAX_CACHE_BYTES["cuda"], torch.cuda.mem_get_info(device)[0] // 3)
        self._allocate(min(budget // self._slot_bytes, _MAX_SLOTS))

    def repack(self, model: Model) -> None:
        """Take new weights of the same shapes, and keep the cache's memory."""
        self._forget_results()
        self.network = Network(model, self.dtype)

    def make_room(self, longest: int) -> None:
        """The cache passes its usual size only for a text that does not fit in it."""
        if (slots := longest + 2 * self.batch_tokens) > self.capacity:
            self.lend_cache(None)
            self._forget_results()
            self._allocate(slots)

    @torch.inference_mode()
    def lend_cache(self, slots: Slots | None) -> None:
        """Streams take turns, and each finds its nodes as it left them: to run them again could change its draws.

        The cached prompts are forgotten, since the borrower may write over them.
        """
        self.cached_alone, self.cached_prompts = None, []
        last, heads = self._user(), self.network.heads
        if last is not slots:
            if last is not None:
                rows = round_up(last.highest + 1, SLOTS_PER_TILE) * 2 * heads.keys
                self._set_aside[last] = self._cache[:, :rows].to("cpu", copy=True)
            self._user = lambda: None
            # Padding writes to slot 0 and dense attention reads it, so one text's NaN would spoil the next.
            self._cache.view(len(self._cache), -1, SLOTS_PER_TILE, heads.size)[:, : 2 * heads.keys, 0] = 0
            if slots is not None:
                if (kept := self._set_aside.get(slots)) is not None:
                    self._cache[:, : kept.shape[1]] = kept
                self._user = weakref.ref(slots)
                self._set_aside.pop(slots, None)

    @torch.inference_mode()
    def hidden(self, step: Step) -> torch.Tensor:
        """[wanted, width], on the device. It does not wait for the device."""
        if (highest := int(step.tokens.max())) >= self.network.vocabulary_size:
            raise ModelError(f"the text needs token {highest}, which the model lacks; resize its embeddings")
        self.tokens_run, self.passes_run = self.tokens_run + len(step.tokens), self.passes_run + 1
        with self._own_precision():
            if self._graphs:
                rows, depth = map(_bucket, step.paths.shape)
                padded = step.padded(rows, depth, rows)
                return self._graphs(self._run_blocks, padded, _bucket(self._widest_union(padded)))[: len(step.wanted)]
            rows = round_up(len(step.tokens), TOKENS_PER_BLOCK) if self.in_blocks else _cpu_rows(len(step.tokens))
            step = step.padded(rows, step.paths.shape[1], len(step.wanted))
            if self.in_blocks:  # the fused kernels want the keys in multiples of 16
                on_device = step.laid_over(to_device(step.flat(), self.network.device))
                return self._run_blocks(on_device, round_up(self._widest_union(step), 16))
            return self.network.hidden(step, TreeAttention(step, self.network.heads, self._cache, None))

    @torch.inference_mode()
    def logits(self, hidden: torch.Tensor, rows: np.ndarray, tokens: np.ndarray | None) -> torch.Tensor:
        """For some rows of a pass's result, and for some tokens or all."""
        with self._own_precision():
            if tokens is not None:
                return self.network.logits(hidden[to_device(rows, hidden.device)], to_device(tokens, hidden.device))
            padded = np.resize(rows, _cpu_rows(len(rows)))
            return self.network.logits(hidden[to_device(padded, hidden.device)], None)[: len(rows)]

    def read(self, texts: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """The hidden state after each token of some short texts, from one pass."""
        self.make_room(sum(map(len, texts)))
        tree = Prefixes(texts)
        self.lend_cache(slots := Slots(tree, self.capacity, [], keep_all=True))
        nodes, _ = slots.missing(np.array([path[-1] for path in tree.prompts]), tree.size)
        return list(self.hidden(slots.admit(nodes, np.concatenate(tree.prompts))).split(list(map(len, texts))))

    def _allocate(self, slots: int) -> None:
        network, capacity = self.network, round_up(max(slots, 1), SLOTS_PER_TILE)
        if network.device.type == "cpu":  # NumPy asks for huge pages, and memory counts only once it is touched
            memory = torch.from_numpy(np.zeros(capacity * self._slot_bytes, dtype=np.uint8))
        else:
            memory = torch.zeros(capacity * self._slot_bytes, dtype=torch.uint8, device=network.device)
        cache = memory.view(self._cache_dtype).view(network.layers, -1, network.heads.size)
        self._cache, self.capacity = cache, capacity

    def _forget_results(self) -> None:
        self.cached_alone, self.cached_prompts = None, []
        if self._graphs:  # they read the old weights and the old cache
            self._graphs = Graphs(self.network.device)

    def _own_precision(self) -> torch.autocast:
        """A caller's autocast would round the logits."""
        return torch.autocast("cuda" if self.network.device.type == "cuda" else "cpu", enabled=False)

    def _widest_union(self, step: Step) -> int:
        return max(widest_union(in_blocks(step.visible(window))) for window in self.network.windows)

    def _run_blocks(self, step: Step, keys: int) -> torch.Tensor:
        # Not cuDNN's kernel, which is planned anew for each shape.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return self.network.hidden(step, TreeAttention(step, self.network.heads, self._cache, keys))


def _cpu_pass_cost(network: Network, dtype: torch.dtype) -> int:
    """A pass streams all the weights, whatever it holds. Python's share weighs more the smaller a layer is."""
    streaming, python = {torch.float32: (16, 50e6), torch.int8: (8, 150e6)}.get(dtype, (40, 150e6))
    weights_in_layer = sum(projection.size for projection in network.projections) / network.layers
    return int(min(streaming + python / weights_in_layer, 64))


def _cpu_rows(rows: int) -> int:
    """oneDNN builds a kernel for each number of rows, and keeps only so many."""
    return round_up(rows, 4 if rows <= 128 else 8)


def _bucket(size: int) -> int:
    """Coarse, so that a few graphs serve every step: powers of two and, where padding takes time, the sizes halfway."""
    power = max(1 << (size - 1).bit_length(), TOKENS_PER_BLOCK)
    return power if power < 1024 else round_up(size, power // 4)
