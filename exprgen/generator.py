"""A model, its format and the sampler, joined."""

import math
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from exprgen.engine.automaton import Automaton
from exprgen.errors import BudgetError, TaskError, quoted, require_count
from exprgen.expressions.expr import Expr
from exprgen.integrations.fallback_sampler import FallbackSampler
from exprgen.integrations.processor import GrammarLogitsProcessor
from exprgen.models.checkpoints import Checkpoint
from exprgen.models.context import check_context, eos_ids
from exprgen.models.devices import pick_device
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.logits import without_dropout
from exprgen.models.packing import reads_trees
from exprgen.models.processes import process_state
from exprgen.models.vocabularies import vocabulary_of
from exprgen.sampling.forward.eligibility import longest_text
from exprgen.sampling.forward.keeper import RunnerKeeper
from exprgen.sampling.forward.linear import sampler_dtype
from exprgen.sampling.forward.runner import Runner
from exprgen.sampling.sampler import Draw, Request, Sampler
from exprgen.sampling.scoring import score
from exprgen.sampling.settings import Settings
from exprgen.sampling.sharded_sampler import ShardedSampler
from exprgen.sampling.tree_sampler import TreeSampler
from exprgen.tasks.automata import MAX_CACHED_TASKS, task_automaton
from exprgen.tasks.envelopes import Format
from exprgen.tasks.given_formulas import completion_for
from exprgen.tasks.narrowing import narrow
from exprgen.tasks.quota import Quota, points_for
from exprgen.tasks.samples import Sample
from exprgen.tasks.task import Task

DRAWS_PER_ROUND = 16_384
# A call for many samples begins with a small round and lets them grow, so that a stream's first samples come soon.
_MOST_IN_ONE_GO, _FIRST_ROUND, _ROUND_GROWTH = 256, 8, 16
_SCORED_AT_ONCE = 32


def load(
    name: str | Path = "exp-a",
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    envelope: str | None = None,
    notation: str | None = None,
    base_model: str | None = None,
    trainable: bool = False,
    cuda_graphs: bool = False,
    overlap: bool = False,
) -> Generator:
    """Open a bundled adapter, a folder or a Hub repository.

    Without `dtype`, `generator.model` is float32 and the sampler's copy of GPT-2 is bfloat16 or int8 if faster.
    """
    device = pick_device(device)
    fast_dtype = sampler_dtype(dtype or (torch.float32 if trainable else None), device)
    model_dtype = fast_dtype if dtype and fast_dtype != torch.int8 else torch.float32
    checkpoint = Checkpoint(name, envelope, notation)
    format = Format(**checkpoint.format_parts)
    model, tokenizer = checkpoint.open(model_dtype, trainable, base_model)
    model = model.to(device).eval()
    if dtype is None and model.config.model_type != "gpt2":  # what rounding costs depends on the model
        fast_dtype = torch.float32
    generator = Generator(model, tokenizer, format, fast_dtype, checkpoint.manifest, cuda_graphs, overlap)
    generator._model_is_shared = False
    return generator


class Generator:
    """Any number of threads may share one. Their rounds of draws take turns."""

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        format: Format,
        dtype: torch.dtype = torch.float32,
        record: Mapping[str, Any] | None = None,
        cuda_graphs: bool = False,
        overlap: bool = False,
    ) -> None:
        self.model, self.tokenizer, self.format, self.dtype = model, tokenizer, format, dtype
        self.record = dict(record or {})  # the adapter's manifest
        self.vocabulary = vocabulary_of(tokenizer, eos_ids(model, tokenizer))
        self._keeper = RunnerKeeper(cuda_graphs, overlap)

    @property
    def model(self) -> Model:
        self._model_is_shared = True  # until someone else holds the model, it cannot change and needs no check
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model, self._model_is_shared = model, True
        vars(self).pop("_reads_trees", None)

    def __getstate__(self) -> dict[str, Any]:
        self._model_is_shared = True  # with a shallow copy
        return vars(self) | {"_keeper": copy(self._keeper)}

    def prompt(self, task: Task) -> str:
        return self.format.prompt(task)

    def grammar(self, task: Task) -> str:
        """Lark text for what may follow the prompt. Limits on shape are not in it."""
        return narrow(task, self.format).lark()

    def automaton(self, task: Task) -> Automaton:
        return task_automaton(task, self.format, self.vocabulary)

    def logits_processor(
        self, task: Task | Iterable[Task], max_new_tokens: int | None = None
    ) -> GrammarLogitsProcessor:
        """For one task, or for a batch with a task for each prompt."""
        tasks = _listed(task)
        for each in tasks:
            if each.simplified:
                raise TaskError("simplified=True filters finished samples, so a logits processor cannot enforce it")
            self._check_context(each, 1 if max_new_tokens is None else max_new_tokens)
        return GrammarLogitsProcessor.following(list(map(self.automaton, tasks)), max_new_tokens)

    def sample(self, task: Task | Iterable[Task], n: int = 1, **options: Any) -> list[Sample]:
        """`n` samples for each task, in task order. `options` are those of `stream`."""
        return list(self.stream(task, n, **options))

    def stream(
        self,
        task: Task | Iterable[Task],
        n: int = 1,
        *,
        seed: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        max_new_tokens: int = 128,
        finite_on: Mapping[str, ArrayLike] | None = None,
        unique: bool = False,
        max_draws: int | None = None,
        progress: bool = False,
        sharded: bool = False,
    ) -> Iterator[Sample]:
        """The same samples as `sample`, a round at a time. Every argument is checked before the first is drawn."""
        tasks, settings = _listed(task), Settings(temperature, top_k, top_p, max_new_tokens)
        require_count("n", n)
        require_count("seed", 0 if seed is None else seed, 0)
        require_count("max_draws", 1 if max_draws is None else max_draws)
        for each in dict.fromkeys(tasks):
            self._check_context(each, max_new_tokens)
            if (
                each.require_vars
                or each.template
                or max_new_tokens < len(self.format.completion(min(each.model_vars, key=len))) + 1
            ):
                self.automaton(each).check_budget(max_new_tokens)
        quotas = [
            Quota(each, n, None if finite_on is None else points_for(each, finite_on), unique, max_draws)
            for each in tasks
        ]
        rng = np.random.default_rng(None if seed is None else [seed, process_state().process_index if sharded else 0])
        return self._fill(quotas, settings, rng, seed is not None, progress, sharded)

    def log_prob(
        self,
        samples: Sample | Expr | str | Iterable[Sample | Expr | str],
        task: Task | None = None,
        *,
        temperature: float = 1.0,
        max_new_tokens: int = 128,
    ) -> torch.Tensor:
        """From the transformers model, with gradients if it was loaded as trainable.

        A sample is scored as it was drawn. The other arguments are for a formula, which is scored in its usual tokens.
        """
        given = [samples] if isinstance(samples, str) or not isinstance(samples, Iterable) else list(samples)
        for_formulas = Settings(temperature, max_new_tokens=max_new_tokens)
        scored = [self._as_sample(each, task, for_formulas) for each in given]
        parts = [torch.zeros(0, device=self._model.device)]
        with_gradients = torch.is_grad_enabled() and hasattr(self._model, "peft_config")
        with self._keeper.lock, without_dropout(self._model), torch.set_grad_enabled(with_gradients):
            for (settings, _), run in groupby(
                enumerate(scored), lambda pair: (pair[1].settings, pair[0] // _SCORED_AT_ONCE)
            ):
                batch = [sample for _, sample in run]
                requests = [self._request(sample.task) for sample in batch]
                parts.append(
                    score(self._model, requests, [sample.token_ids for sample in batch], settings, self._reads_trees)
                )
        return torch.cat(parts)

    def runner(self) -> Runner | None:
        """The tuned forward pass, packed again whenever the weights have changed; None for a model it does not fit."""
        with self._keeper.lock:
            return self._keeper.current(self._model, self.tokenizer, self.dtype, self._model_is_shared)

    def __repr__(self) -> str:
        return f"Generator({self._model.name_or_path!r}, {self.format}, {self._model.device})"

    def _fill(
        self,
        quotas: list[Quota],
        settings: Settings,
        rng: np.random.Generator,
        seeded: bool,
        progress: bool,
        sharded: bool,
    ) -> Iterator[Sample]:
        total, done = len(quotas) * quotas[0].n, 0
        most = min(DRAWS_PER_ROUND, _FIRST_ROUND) if total > _MOST_IN_ONE_GO else DRAWS_PER_ROUND
        with tqdm(total=total, disable=None if progress else True, delay=1, unit="expr", leave=False) as bar:
            while quotas:
                together = min(max(1, most // quotas[0].n), MAX_CACHED_TASKS)
                group, quotas = quotas[:together], quotas[together:]
                sampler, packed_from = None, None
                ready: list[list[Sample]] = [[] for _ in group]
                while any(counts := [min(quota.wanted(), most) for quota in group]):
                    most = min(_ROUND_GROWTH * most, DRAWS_PER_ROUND)
                    with self._keeper.lock:
                        runner = self.runner()
                        # An earlier sampler's tree may be of the old weights.
                        if sampler is None or packed_from is not self._keeper.packed_from:
                            tasks, packed_from = [quota.task for quota in group], self._keeper.packed_from
                            sampler = self._sampler(runner, tasks, settings, rng, group[0].unique, seeded)
                            sampler = ShardedSampler(sampler) if sharded else sampler
                        draws = sampler.draw(counts, lambda drawn: bar.update(min(drawn, bar.total - bar.n)))
                    for quota, count, own, kept in zip(group, counts, draws, ready, strict=True):
                        if count:
                            kept += quota.filter(self._sample(quota.task, draw, settings) for draw in own)
                    bar.update(done + sum(quota.kept for quota in group) - bar.n)
                    yield from ready[0]
                    ready[0] = []
                for quota, kept in zip(group, ready, strict=True):
                    yield from kept
                    quota.warn_if_short()
                    done += quota.n

    def _sampler(
        self,
        runner: Runner | None,
        tasks: list[Task],
        settings: Settings,
        rng: np.random.Generator,
        without_replacement: bool,
        seeded: bool,
    ) -> Sampler:
        requests = list(map(self._request, tasks))
        for request in requests:
            request.guide.check_budget(settings.max_new_tokens)
        longest = max(len(request.prompt) for request in requests) + settings.max_new_tokens
        if runner is None or longest > longest_text(self._model):
            return FallbackSampler(self._model, requests, settings, rng)
        return TreeSampler(runner, requests, settings, rng, without_replacement, repeatable=seeded)

    def _request(self, task: Task) -> Request:
        return Request(self.tokenizer.encode(self.prompt(task)), self.automaton(task))

    def _sample(self, task: Task, draw: Draw, settings: Settings) -> Sample:
        text = self.format.expression(self.vocabulary.text(draw.tokens))
        return Sample(task, draw.tokens, draw.logprob, settings, self.format.notation, text, draw.closed)

    def _as_sample(self, given: Sample | Expr | str, task: Task | None, settings: Settings) -> Sample:
        if isinstance(given, Sample):
            if task not in (None, given.task):
                raise TaskError("a sample is scored under its own task; to score it under another, pass sample.text")
            return given
        if not isinstance(task, Task):
            raise TaskError("to score a formula of your own, pass task=exprgen.Task(...) too")
        automaton, budget = self.automaton(task), settings.max_new_tokens
        self._check_context(task, budget)
        completion = completion_for(given, task, self.format, automaton)
        tokens = [*self.tokenizer.encode(completion, add_special_tokens=False, verbose=False), self.vocabulary.eos[0]]
        if len(tokens) > budget:
            raise BudgetError(f"{quoted(str(given))} takes {len(tokens)} tokens, but max_new_tokens is {budget}")
        return self._sample(task, Draw(tokens, math.nan), settings)

    def _check_context(self, task: Task, max_new_tokens: int) -> None:
        require_count("max_new_tokens", max_new_tokens, 0, BudgetError)
        check_context(self._model, len(self.tokenizer.encode(self.prompt(task))), max_new_tokens)

    @cached_property
    def _reads_trees(self) -> bool:
        return reads_trees(self._model)


def _listed(task: Task | Iterable[Task]) -> list[Task]:
    tasks = list(task) if isinstance(task, Iterable) else [task]
    if not tasks or not all(isinstance(each, Task) for each in tasks):
        raise TaskError("give an exprgen.Task, or a list of at least one")
    return tasks
