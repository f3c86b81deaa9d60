"""The baseline on our own decoding loop, which is many times faster than generate()."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from common.decoders import GenerateDecoder
from exprgen import Generator, Task
from exprgen.engine.guide import Guide, Mask
from exprgen.engine.vocabulary import Vocabulary
from exprgen.sampling.sampler import Request
from exprgen.sampling.settings import Settings
from exprgen.sampling.tree_sampler import TreeSampler


class _NoGrammar(Guide[tuple[bytes, int]]):
    """Allows everything until the end marker or the budget, and then adds an EOS that `own_tokens` takes off again."""

    start = b"", 0  # the text, and its length in tokens

    def __init__(self, vocabulary: Vocabulary, marker: str | None, budget: int) -> None:
        self.vocabulary, self._marker, self._budget = vocabulary, marker, budget
        self._anything = Mask(np.arange(len(vocabulary.pieces)), None, b"anything")
        self._over = Mask(np.array(vocabulary.eos[:1]), vocabulary.eos[0], b"over")

    def advance(self, state: tuple[bytes, int], token: int) -> tuple[bytes, int]:
        return state[0] + self.vocabulary.pieces[token], state[1] + 1

    def allowed(self, state: tuple[bytes, int], remaining: int) -> Mask:
        return self._over if self._is_over(*state) else self._anything

    def alive(self, state: tuple[bytes, int]) -> bool:
        return True

    def check_budget(self, budget: int) -> None:
        """Any budget will do, since a text may be cut off."""

    def also_ending_on(self, eos: Sequence[int]) -> _NoGrammar:
        return self  # every token is allowed already

    def own_tokens(self, tokens: Sequence[int]) -> list[int]:
        text = b"".join(self.vocabulary.pieces[token] for token in tokens[:-1])
        return list(tokens[:-1] if self._is_over(text, len(tokens) - 1) else tokens)

    def _is_over(self, text: bytes, length: int) -> bool:
        return length >= self._budget or bool(self._marker and self._marker.encode() in text)


class UnmaskedDecoder(GenerateDecoder):
    """generate() itself, for a model that the loop does not fit."""

    def __init__(self, generator: Generator, batch_size: int = 200) -> None:
        super().__init__("generate", generator, batch_size)

    def batch(self, tasks: Sequence[Task], seed: int, settings: dict[str, Any], suffix: str) -> list[list[int]]:
        generator, runner, counts = self.generator, self.generator.runner(), Counter(tasks)
        if runner is None:
            return super().batch(tasks, seed, settings, suffix)
        guide = _NoGrammar(generator.vocabulary, generator.format.end_marker, settings["max_new_tokens"])
        requests = [Request(generator.tokenizer.encode(generator.prompt(task) + suffix), guide) for task in counts]
        sampler = TreeSampler(runner, requests, Settings(**settings), np.random.default_rng(seed), repeatable=True)
        draws = dict(zip(counts, sampler.draw(list(counts.values()), lambda _: None), strict=True))
        return [guide.own_tokens(draws[task].pop().tokens) for task in tasks]
