"""A corpus of random formulas that are built as laws are: products of powers, with short sums and functions as factors.

It holds no law. It only has their habits, such as small whole exponents, and a new variable for most factors.
"""

import random
from collections.abc import Iterator

from exprgen.expressions.literals import checked_numbers
from exprgen.expressions.operators import FUNCTIONS, LISTABLE
from exprgen.expressions.parsing import parse
from exprgen.expressions.redundancy import needless_part
from exprgen.tasks.rows import Row, is_held_out, skeleton, widened_task

_MOST_VARIABLES, _MOST_NODES = 10, 32
_LITERAL_SHARE = 0.65  # of the rows; the others have C for every number
_NUMBERS = checked_numbers([*range(1, 11), 0.1, 0.25, 0.5, 1.5, "pi"])
# Each choice, with how often it is taken.
_COEFFICIENTS = {"": 62, "C": 12, "2": 9, "3": 3, "4": 3, "0.5": 2, "pi": 3, "2*pi": 1, "5": 1, "10": 1, "other": 3}
_EXPONENTS = {"": 72, "2": 17, "3": 5, "4": 2, "5": 1, "C": 2, "other": 1}
_OFFSETS = {"1": 55, "C": 25, "2": 10, "other": 10}
_FUNCTIONS = dict.fromkeys(sorted(FUNCTIONS), 2) | {"sin": 18, "cos": 18, "exp": 18, "sqrt": 18, "log": 12, "tan": 4}


def law_corpus(seed: int = 0, held_out: bool = False) -> Iterator[Row]:
    """An endless stream of rows. No expression is ever in both the training stream and the held-out one."""
    rng = random.Random(f"laws {seed} {held_out}")
    while True:
        writer = _LawWriter(rng)
        law = parse(writer.law())
        numbers = _NUMBERS if rng.random() < _LITERAL_SHARE else ()
        count = min(_MOST_VARIABLES, writer.variables + rng.choice([0, 0, 0, 0, 1, 2, 4]))
        offered = [f"x_{index + 1}" for index in range(count)]
        order = offered if rng.random() < 0.4 else rng.sample(offered, count)
        expr = skeleton(law, dict(zip(law.variables, order, strict=False)), numbers)
        if 3 <= expr.size <= _MOST_NODES and is_held_out(expr) == held_out and not needless_part(expr):
            yield Row(widened_task(expr, offered, rng, LISTABLE, numbers), expr)


class _LawWriter:
    """Writes infix text, with more brackets than it needs."""

    def __init__(self, rng: random.Random) -> None:
        self._rng, self.variables = rng, 0
        # Some laws have a new quantity at every turn, and others are curves in one or two.
        self._most_variables = rng.choice([1, 1, 2, 2, 3, 3, 4, 6, 8, _MOST_VARIABLES, _MOST_VARIABLES])

    def law(self) -> str:
        draw = self._rng.random()
        if draw < 0.05:
            return self._polynomial()
        if draw < (0.45 if self._most_variables <= 3 else 0.2):
            return self._sum(depth=0)
        return self._sign(0.07) + self._term(depth=0, factors=self._rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6]))

    def _sum(self, depth: int) -> str:
        rng, count = self._rng, self._rng.choice([2, 2, 2, 3, 3, 4] if depth == 0 else [2, 2, 2, 2, 2, 3])
        if depth and rng.random() < 0.15:  # alike terms, as in a distance
            power = self._pick({"": 3, "**2": 6, "**3": 1})
            return " + ".join(self._variable() + power for _ in range(count))
        terms = [self._term(depth, rng.choice([1, 1, 1, 2, 2, 3])) for _ in range(count)]
        if rng.random() < (0.45 if depth else 0.2):
            terms[rng.choice([0, -1])] = self._pick(_OFFSETS)
        return self._sign(0.07) + terms[0] + "".join(rng.choice([" + "] * 3 + [" - "] * 2) + each for each in terms[1:])

    def _polynomial(self) -> str:
        variable, degrees = self._variable(), sorted(self._rng.sample(range(7), self._rng.randint(2, 4)))
        powers = [{0: "", 1: variable}.get(degree, f"{variable}**{degree}") for degree in degrees]
        terms = ["*".join(filter(None, [self._pick(_COEFFICIENTS), power])) or "1" for power in powers]
        first, *rest = terms[:: self._rng.choice([1, -1])]
        return first + "".join(self._rng.choice([" + ", " + ", " - "]) + each for each in rest)

    def _term(self, depth: int, factors: int) -> str:
        rng = self._rng
        below = sum(rng.random() < 0.4 for _ in range(factors - 1)) if factors > 1 else rng.random() < 0.08
        used: set[str] = set()
        above, divisors = (self._product(depth, count, used) for count in (factors - below, below))
        return f"{above or 1}/({divisors})" if divisors else above or "1"

    def _product(self, depth: int, count: int, used: set[str]) -> str:
        """It adds no variable that its term has `used`, for x*x**2 is no way to write a law."""
        if not count:
            return ""
        compound = sum(self._rng.random() < (0.3, 0.2, 0.1, 0)[depth] for _ in range(count))
        fresh = sorted({self._variable() for _ in range(count - compound)} - used)
        used.update(fresh)
        plain = map(self._raised, fresh)
        parts = [self._pick(_COEFFICIENTS), *plain, *(self._compound(depth + 1) for _ in range(compound))]
        return "*".join(filter(None, parts))

    def _compound(self, depth: int) -> str:
        rng, draw = self._rng, self._rng.random()
        if draw < 0.33:
            return self._raised(f"({self._sum(depth)})")
        if draw < 0.35:
            return f"{self._variable()}**({self._term(depth, 1)})"
        name = self._pick(_FUNCTIONS)
        if rng.random() < (0.55 if name in ("sqrt", "log", "abs") else 0.2):
            argument = self._sum(depth)
        else:
            argument = self._sign(0.5 if name == "exp" else 0) + self._term(depth, rng.choice([1, 1, 1, 2, 2, 3, 4]))
        return f"{name}({argument})" + ("**2" if name not in ("sqrt", "exp", "abs") and rng.random() < 0.1 else "")

    def _raised(self, base: str) -> str:
        return f"{base}**{exponent}" if (exponent := self._pick(_EXPONENTS)) else base

    def _variable(self) -> str:
        if self.variables == 0 or (self.variables < self._most_variables and self._rng.random() < 0.88):
            self.variables += 1
            return f"v{self.variables}"
        return f"v{self._rng.randint(1, self.variables)}"

    def _sign(self, chance: float) -> str:
        return "-" if self._rng.random() < chance else ""

    def _pick(self, weights: dict[str, int]) -> str:
        (choice,) = self._rng.choices(list(weights), list(weights.values()))
        return f"{self._rng.choice([each for each in _NUMBERS if each != 1])!r}" if choice == "other" else choice
