"""The filters that decide which draws become samples, and how many more draws a task needs."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from exprgen.errors import SettingError, ShortfallWarning
from exprgen.expressions.normal_form import identity
from exprgen.expressions.redundancy import needless_part
from exprgen.tasks.samples import Sample
from exprgen.tasks.task import Task

MAX_FRUITLESS_DRAWS = 3000
DRAWS_PER_SAMPLE = 100


def points_for(task: Task, finite_on: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    if missing := [name for name in task.vars if name not in finite_on]:
        raise SettingError(f"finite_on has no values for {', '.join(missing)}")
    try:
        columns = np.broadcast_arrays(*(np.asarray(finite_on[name], dtype=float) for name in task.vars))
    except (TypeError, ValueError) as error:
        raise SettingError(f"finite_on needs numeric arrays of one shape: {error}") from None
    for name, column in zip(task.vars, columns, strict=True):
        if not column.size or not np.isfinite(column).all():
            raise SettingError(f"finite_on[{name!r}] is empty, or is itself not finite")
    return dict(zip(task.vars, columns, strict=True))


@dataclass
class Quota:
    """The samples that one task is still owed."""

    task: Task
    n: int
    points: dict[str, np.ndarray] | None
    unique: bool
    max_draws: int | None
    kept: int = 0
    _draws: int = 0
    _fruitless: int = 0
    _yield: float = 1.0
    _exhausted: bool = False
    _keys: set[str] = field(default_factory=set)

    def wanted(self) -> int:
        """How many draws to make next. A few too many cost less than another round."""
        if self.kept == self.n or self._obstacle():
            return 0
        owed = self.n - self.kept
        if self._keeps_every_draw:
            return min(owed, self._draw_limit() - self._draws)
        return min(
            math.ceil(1.03 * owed / self._yield) + 4, owed + MAX_FRUITLESS_DRAWS, self._draw_limit() - self._draws
        )

    def filter(self, samples: Iterable[Sample]) -> list[Sample]:
        if self._keeps_every_draw:
            accepted = list(samples)
            self.kept, self._draws = self.kept + len(accepted), self._draws + len(accepted)
            return accepted
        accepted, before = [], self._draws
        refused: set[str] = set()  # repeats within a round need no second look
        for sample in samples:
            self._draws += 1
            self._fruitless += 1
            if sample.model_text not in refused and self._accepts(sample):
                sample.draws, self._fruitless = self._fruitless, 0
                accepted.append(sample)
                if self.kept + len(accepted) == self.n:
                    break
                if not self.unique:
                    continue
            refused.add(sample.model_text)
        self.kept += len(accepted)
        self._exhausted = self._draws == before
        self._yield = (len(accepted) + 1) / (self._draws - before + 1)
        return accepted

    def warn_if_short(self) -> None:
        if self.kept < self.n:
            message = f"found only {self.kept} of {self.n} expressions for {self.task}: {self._obstacle()}"
            warnings.warn(message, ShortfallWarning, stacklevel=4)

    @property
    def _keeps_every_draw(self) -> bool:
        return self.points is None and not self.unique and not self.task.simplified

    def _accepts(self, sample: Sample) -> bool:
        expr = sample.expr
        key = identity(expr) if self.unique else None
        if key in self._keys or (self.task.simplified and needless_part(expr)):
            return False
        if self.points is not None and not np.isfinite(expr.evaluate(self.points)).all():
            return False
        if key:  # only now, since another form of a refused expression may pass
            self._keys.add(key)
        return True

    def _draw_limit(self) -> int:
        return self.max_draws or max(DRAWS_PER_SAMPLE * self.n, MAX_FRUITLESS_DRAWS)

    def _obstacle(self) -> str | None:
        if self._exhausted:
            return "no others exist under these settings"
        if self._draws >= self._draw_limit():
            return f"the limit of {self._draw_limit():,} draws (max_draws) was reached"
        if self._fruitless >= MAX_FRUITLESS_DRAWS and self.max_draws is None:
            return f"the last {self._fruitless:,} draws gave nothing new; set max_draws to go on"
        return None
