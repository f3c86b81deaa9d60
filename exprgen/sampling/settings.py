"""The options that shape the sampled distribution."""

import math
from dataclasses import dataclass
from numbers import Real

from exprgen.errors import SettingError, require_count


@dataclass(frozen=True)
class Settings:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    max_new_tokens: int = 128
    # Only `exprgen.generate` sets these, from options that it has checked.
    min_p: float | None = None
    repetition_penalty: float = 1.0
    greedy: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.temperature, Real) or not 0 < self.temperature < math.inf:
            raise SettingError(
                f"temperature must be above 0, not {self.temperature!r}; for greedy decoding set top_k to 1"
            )
        if self.top_k is not None:
            require_count("top_k", self.top_k, 0)
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise SettingError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
