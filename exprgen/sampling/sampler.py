"""What every way of drawing token sequences takes and gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from exprgen.engine.guide import AnyGuide


class Request(NamedTuple):
    prompt: list[int]
    guide: AnyGuide


class Draw(NamedTuple):
    tokens: list[int]
    logprob: float
    closed: bool = False


class Sampler(Protocol):
    """It is made for a list of requests, and serves them round after round."""

    def draw(self, counts: Sequence[int], progress: Callable[[int], object]) -> list[list[Draw]]:
        """So many draws for each request. `progress` is told how many have just finished."""
