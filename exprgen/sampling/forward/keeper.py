"""Builds the runner for a model, checks it against that model, and packs it again whenever the model has changed."""

import threading
from importlib.resources import files

import numpy as np
import torch

from exprgen.errors import ExprgenError, one_line
from exprgen.models.context import context_length
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.logits import without_dropout
from exprgen.sampling.forward.eligibility import obstacle
from exprgen.sampling.forward.fingerprint import Fingerprint, fingerprint
from exprgen.sampling.forward.runner import Runner

# The error that the trial allows, as a share of the logits' spread.
_EXACT, _ROUNDED = 2e-3, 0.3


class RunnerKeeper:
    """Hold `lock` from `current` until you are done with the runner. It keeps no reference to the model."""

    def __init__(self, fixed_shapes: bool = False, overlaps: bool = False) -> None:
        self.lock = threading.RLock()
        self.obstacle: str | None = None  # why there is no runner
        self.packed_from: Fingerprint | None = None
        self._fixed_shapes, self._overlaps = fixed_shapes, overlaps
        self._runner: Runner | None = None

    def __reduce__(self) -> tuple:
        """A copy packs again."""
        return RunnerKeeper, (self._fixed_shapes, self._overlaps)

    def current(self, model: Model, tokenizer: Tokenizer, dtype: torch.dtype, may_differ: bool = True) -> Runner | None:
        """None for a model that the pass does not fit."""
        if self.packed_from is not None and not may_differ and self._runner and self._runner.dtype == dtype:
            return self._runner
        if reason := obstacle(model):
            self.obstacle, self.packed_from, self._runner = reason, None, None
            return None
        earlier, now = self.packed_from, fingerprint(model)
        now.structure.append(dtype)
        if now != earlier:
            self.packed_from = None  # so that an interrupted packing is done again
            if self._runner and earlier and now.structure == earlier.structure:
                self._runner.repack(model)
                _calibrate(self._runner, model, tokenizer)
            else:
                self._runner = None  # its memory is free for the next
                self._runner = self._build(model, tokenizer, dtype)
            self.packed_from = now
        return self._runner

    def _build(self, model: Model, tokenizer: Tokenizer, dtype: torch.dtype) -> Runner | None:
        try:
            runner = Runner(model, dtype, self._fixed_shapes)
            runner.overlaps = self._overlaps
            _calibrate(runner, model, tokenizer)
            self.obstacle = None if _agrees(runner, model) else "a trial gave other logits than the model's own"
        except ExprgenError:
            raise
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            self.obstacle = f"a trial failed: {one_line(error)}"
        return None if self.obstacle else runner


def _calibrate(runner: Runner, model: Model, tokenizer: Tokenizer) -> None:
    """Shows each int8 layer its usual inputs, along a short text of prose, code and data."""
    if runner.dtype == torch.int8:
        text = files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8")
        tokens = np.array(tokenizer.encode(text, verbose=False)[: context_length(model)])
        (runner.network.head_samples,) = runner.read([(tokens % runner.network.vocabulary_size).tolist()])


@torch.inference_mode()
def _agrees(runner: Runner, model: Model) -> bool:
    """On two texts that fork, so that a token's place in the pass is not its position."""
    size = runner.network.vocabulary_size
    texts = np.array([[13, 290, 262, 11, 257, 284], [13, 290, 318, 286, 287, 13]]) % size
    hidden = torch.cat(runner.read(texts.tolist()))
    tokens = np.arange(0, size, size // 512 + 1)
    ours = runner.logits(hidden, np.arange(len(hidden)), tokens)
    inputs = torch.from_numpy(texts).to(model.device)
    with without_dropout(model), torch.autocast(model.device.type, enabled=False):
        outputs = model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, return_dict=True)
    theirs = outputs.logits.flatten(0, 1)[:, tokens].float()
    exact = runner.dtype == model.dtype == torch.float32 and model.device.type == "cpu"  # a GPU may round to TF32
    return bool((ours - theirs).std(1).mean() <= (_EXACT if exact else _ROUNDED) * theirs.std(1).mean())
