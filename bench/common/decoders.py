"""Each decoder as a function from tasks to generated tokens, and the one judge for them all."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from common.intervals import wilson_interval
from common.peers import PEERS
from exprgen import Generator, Task
from exprgen.errors import ModelError
from exprgen.models.processes import gather, launched_many, process_state
from exprgen.sampling.forward.runner import Runner
from exprgen.tasks.metrics import MEASURES, Verdict
from exprgen.tasks.narrowing import narrow
from exprgen.training.unconstrained import complete, judge_tokens


class GenerateDecoder:
    """Batched generate(): unconstrained, or with a peer's processor."""

    def __init__(self, name: str, generator: Generator, batch_size: int) -> None:
        self.generator, self.batch_size = generator, batch_size
        self._peer = peer = PEERS[name](generator.model, generator.tokenizer) if name in PEERS else None
        self._compiled = cache(lambda task: peer and peer.compile(narrow(task, generator.format)))

    def __call__(
        self, tasks: Sequence[Task], n: int, seed: int, settings: dict[str, Any], suffix: str = ""
    ) -> list[list[int]]:
        """`suffix` is added to each prompt."""
        rows = repeated(tasks, n)

        def run(first: int) -> list[list[int]]:
            own_seed = int(np.random.SeedSequence([seed, first]).generate_state(1)[0])
            return self.batch(rows[first : first + self.batch_size], own_seed, settings, suffix)

        return [tokens for batch in shared_map(run, range(0, len(rows), self.batch_size)) for tokens in batch]

    def batch(self, tasks: Sequence[Task], seed: int, settings: dict[str, Any], suffix: str) -> list[list[int]]:
        generator, marker = self.generator, self.generator.format.end_marker
        processors = [self._peer.processor(list(map(self._compiled, tasks)))] if self._peer else []
        prompts = [generator.prompt(task) + suffix for task in tasks]
        torch.manual_seed(seed)
        return complete(generator.model, generator.tokenizer, prompts, marker, logits_processor=processors, **settings)


def repeated(tasks: Sequence[Task], n: int) -> list[Task]:
    return [task for task in tasks for _ in range(n)]


def judge_all(generator: Generator, tasks: Sequence[Task], outputs: Sequence[Sequence[int]]) -> list[Verdict]:
    return [
        judge_tokens(tokens, generator.vocabulary.eos, generator.tokenizer, task, generator.format)
        for task, tokens in zip(tasks, outputs, strict=True)
    ]


def count_distinct(tasks: Sequence[Task], verdicts: Sequence[Verdict]) -> int:
    """Different finished expressions, counted within each task."""
    return len(
        {(task, verdict.key) for task, verdict in zip(tasks, verdicts, strict=True) if verdict.key and verdict.stopped}
    )


def shares(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    counts = {name: sum(getattr(verdict, name) for verdict in verdicts) for name in MEASURES}
    intervals = {name: wilson_interval(count, len(verdicts)) for name, count in counts.items()}
    return {**{name: count / len(verdicts) for name, count in counts.items()}, "intervals": intervals}


def shared_map[T, U](work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """`map`, with the items dealt out to the processes."""
    if not launched_many():
        return list(map(work, items))
    state = process_state()
    parts = gather(list(map(work, items[state.process_index :: state.num_processes])))
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items))]


def tuned_runner(generator: Generator) -> Runner:
    if (runner := generator.runner()) is None:
        raise ModelError("this benchmark measures exprgen's own loop, which does not serve this model")
    return runner
