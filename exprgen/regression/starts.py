"""Starting values for constants, from the sizes of what each one meets, so that they follow the units of the data.

Each start picks a row and hands an aim down the tree: the value that a subtree should have on that row. The root aims
at the target, the argument of `sin` at a number near 1, and `C` in `C*x` at the product's aim divided by `x`.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from exprgen.regression.least_squares import Problem
from exprgen.regression.parts import Part

EXPONENTS = (2, 3, 4, 1, 5, 6, -1, -2, 0.5, -0.5, -3, 7, 8, 9, 1.5)

Aim = np.ndarray | None  # a value for each start, or None where any size will do
Aims = Iterator[tuple[Part, Aim]]  # the operands in turn; each is drawn before the next one's aim is worked out


class _Dice(NamedTuple):
    """The random choices at one node: a value for each start."""

    size: np.ndarray  # a positive number near 1
    number: np.ndarray  # the same with either sign
    exponent: np.ndarray
    way: np.ndarray  # from 0 to 7: picks among the ways to aim


@lru_cache(maxsize=1024)
def _dice(count: int, seed: int, node: int) -> _Dice:
    rng = np.random.default_rng([seed, node])
    decades = 0.9 if count <= 32 else 1.6  # more starts can afford to look farther
    size = 1.5 * 10 ** (decades * np.linspace(-1, 1, count))
    order = rng.permutation(count)
    exponents = rng.permutation(np.resize(EXPONENTS if count <= 32 else (*EXPONENTS, 2, 2, 1, 1, 0.5, -1, -2), count))
    number = size * np.resize([1, -1], count)
    return _Dice(size[order], number[order], exponents, rng.permutation(count) % 8)


@lru_cache(maxsize=64)
def _row_pairs(count: int, seed: int, rows: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(rows, size=(2, count))


def draw_starts(problem: Problem, count: int, seed: int = 0) -> np.ndarray:
    """[constants, count]. The linear constants stay at 0."""
    drawing = _Drawing(problem, count, seed)
    drawing.draw(problem.root, problem.target.values[drawing.row])
    return drawing.starts


@lru_cache(maxsize=64)
def plain_starts(constants: int, count: int) -> np.ndarray:
    """[constants, count] of round numbers, whatever the data: first all 1, all 2 and all -1, then mixed."""
    mixed = np.random.default_rng(0).choice([1, 2, 3, 0.5, -1, -2, -0.5], size=(constants, count - 3))
    return np.hstack([np.tile([1, 2, -1], (constants, 1)), mixed])


class _Drawing:
    def __init__(self, problem: Problem, count: int, seed: int) -> None:
        self.starts = np.zeros((len(problem.root.constants), count))
        self.row, self._other_row = _row_pairs(count, seed, len(problem.target.values))
        self._problem, self._count, self._seed, self._nodes = problem, count, seed, 0

    def draw(self, part: Part, aim: Aim) -> None:
        if self._problem.searched.isdisjoint(part.constants):
            return
        self._nodes += 1
        dice = _dice(self._count, self._seed, self._nodes)
        if aim is None and part.scalable:
            aim = dice.size
        if part.index is not None:
            self.starts[part.index] = np.where(np.isfinite(aim), aim, dice.number)  # type: ignore[arg-type]
            return
        by_operator = {"+": self._sum, "-": self._sum, "*": self._product, "/": self._product, "**": self._power}
        for operand, operand_aim in by_operator.get(part.name, self._function)(part, aim, dice):
            self.draw(operand, operand_aim)

    def _sum(self, part: Part, aim: Aim, dice: _Dice) -> Aims:
        first, second = self._in_order(part)
        left, right = part.operands
        sign = {left: 1, right: 1 if part.name == "+" else -1}
        if not self._problem.root.linear.isdisjoint(part.constants):  # the terms' sizes are yet to be solved for
            yield first, None if aim is None else sign[first] * aim * np.where(dice.way < 4, 1, dice.number)
            yield second, None if aim is None else sign[second] * aim * np.where(dice.way % 2, 1, dice.number)
            return
        yield first, None if aim is None else sign[first] * aim * np.where(dice.way % 2, dice.number, dice.size / 4)
        values = sign[first] * self._values(first)
        here = self._at(values, self.row)
        term = here * dice.number
        if first.varies and not second.varies:  # a shift: put the zero of the sum just outside the data, or inside
            low, high = values.min(-1), values.max(-1)
            margin = (high - low) * dice.size**2 / 16
            target = self._problem.target.values
            peak = np.where(dice.way == 0, target.argmax(), target.argmin())
            inside = self._at(values, np.where(dice.way < 2, peak, self._other_row))
            outside = np.where(dice.way == 3, -high - margin, margin - low)
            term = np.where(dice.way < 3, -inside, np.where(dice.way < 5, outside, term))
        if aim is not None:
            term = np.where((dice.way > 5) | (dice.way == 2), aim - here, term)
        yield second, sign[second] * term

    def _product(self, part: Part, aim: Aim, dice: _Dice) -> Aims:
        first, second = self._in_order(part)
        if first.scalable and not second.scalable:  # in (x + C)/C, no other constant can set the size or the sign
            factor = dice.number if aim is None else dice.number * aim / self._size(self._values(second), dice)
            yield first, 1 / factor if part.name == "/" and first is part.operands[1] else factor
        else:
            yield first, None
        if self._problem.searched.isdisjoint(second.constants):
            return
        if aim is None or not self._problem.root.linear.isdisjoint(part.constants):
            yield second, None
            return
        values = self._values(first)
        if part.name == "/" and first is part.operands[1]:
            values = 1 / values
        factor = aim / self._size(values, dice)
        yield second, 1 / factor if part.name == "/" and second is part.operands[1] else factor

    def _power(self, part: Part, aim: Aim, dice: _Dice) -> Aims:
        base, exponent = part.operands
        if exponent.varies and exponent.constants:
            yield base, None
            logarithm = self._at(np.log(np.abs(self._values(base))), self.row)
            yield exponent, np.where(dice.way % 2, dice.exponent, dice.number / logarithm)
            return
        yield exponent, dice.exponent
        if not base.constants:
            return
        values = self._values(exponent)
        root = None if aim is None else np.abs(aim) ** (1 / self._at(values, self.row))
        if exponent.varies:  # C**x is exp(x*log(C))
            growth = np.exp(dice.number / self._size(values, dice))
            root = growth if root is None else np.where(dice.way % 2, growth, root)
        yield base, root

    def _function(self, part: Part, aim: Aim, dice: _Dice) -> Aims:
        argument, *second = part.operands
        if second:  # of a user's function: a size like the first argument's is as good a guess as any
            first, other = self._in_order(part)
            yield first, dice.number
            yield other, self._at(self._values(first), self.row) * dice.size
        elif part.name in ("neg", "abs", "sqrt"):
            yield argument, None if aim is None else {"neg": -aim, "abs": aim, "sqrt": aim * aim}[part.name]
        elif part.name in ("asin", "acos", "atanh"):
            yield argument, np.tanh(dice.number / 4)
        elif part.name == "acosh":
            yield argument, 1 + dice.size**2
        elif part.name == "log":
            yield argument, dice.size if aim is None else np.where(dice.way < 4, dice.size, np.exp(aim))
        elif part.name == "exp" and aim is not None:
            yield argument, np.where(dice.way < 4, dice.number, np.log(np.abs(aim)))
        else:
            yield argument, dice.number

    def _in_order(self, part: Part) -> list[Part]:
        """The operand that can best adapt to the other comes second."""
        linear = self._problem.root.linear
        return sorted(
            part.operands,
            key=lambda each: (
                not linear.isdisjoint(each.constants),
                each.scalable,
                bool(each.constants),
                not each.varies,
            ),
        )

    def _values(self, part: Part) -> np.ndarray:
        return part.evaluate(self.starts[..., None])

    def _size(self, values: np.ndarray, dice: _Dice) -> np.ndarray:
        """The value on the start's row, or at times the change between two rows, which counts for more in a year."""
        here = self._at(values, self.row)
        change = np.abs(here - self._at(values, self._other_row))
        return np.where((dice.way < 2) & (change > 0), np.copysign(change, here), here)

    def _at(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each start's value on its own row."""
        if values.ndim < 2:
            return values[rows] if values.ndim else values
        return values[np.arange(self._count), rows] if values.shape[1] > 1 else values[:, 0]
