"""The two built-in corpora."""

from collections.abc import Iterator

from exprgen.tasks.law_corpus import law_corpus
from exprgen.tasks.random_corpus import random_corpus
from exprgen.tasks.rows import Row


def corpus(name: str = "random", seed: int = 0, held_out: bool = False) -> Iterator[Row]:
    return (law_corpus if name == "laws" else random_corpus)(seed, held_out)
