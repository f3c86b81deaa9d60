"""The default corpus: seeded random expressions that look as if SymPy had simplified them."""

import random
from collections.abc import Iterator
from itertools import accumulate

from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import CONSTANT, OPERATOR_NODES, Node
from exprgen.tasks.rows import Row, is_held_out, widened_task

_Nodes = tuple[Node, ...]
_VARIABLES = [f"x_{index}" for index in range(1, 11)]
_OFFERED_WEIGHTS = list(accumulate([7, 8, 7, 6, 4, 4, 6, 10, 18, 30]))
# Each value stands in its list as often as it should be drawn.
_SIZES = [
    size
    for size, weight in enumerate([1, 2, 5, 7, 10, 12, 13, 13, 11, 9, 7, 4, 3, 2, 1, 1, 1], 3)
    for _ in range(weight)
]
_POOL_SIZES = [1] * 12 + [2] * 52 + [3] * 29 + [4] * 7
_FUNCTIONS = ["sin"] * 5 + ["cos"] * 5 + ["exp"] * 4 + ["log"] * 4 + ["sqrt"] * 4 + ["tan"] * 2 + ["abs", "asin"]
_SIMPLIFIES = {("exp", "log"), ("log", "exp"), ("sin", "asin"), ("cos", "asin"), ("tan", "asin"), ("abs", "exp")}


def random_corpus(seed: int = 0, held_out: bool = False) -> Iterator[Row]:
    """An endless stream of rows. No expression is ever in both the training stream and the held-out one."""
    rng = random.Random(f"{seed} {held_out}")
    while True:
        count = rng.choices(range(1, 11), cum_weights=_OFFERED_WEIGHTS)[0]
        offered = (
            _VARIABLES[:count] if rng.random() < 0.95 else sorted(rng.sample(_VARIABLES, count), key=_VARIABLES.index)
        )
        pool = rng.sample(offered, min(count, rng.choice(_POOL_SIZES)))
        expr = Expr(_Grower(rng, pool, constants=rng.random() < 0.9).grow(rng.choice(_SIZES)))
        if expr.size >= 3 and is_held_out(expr) == held_out:
            yield Row(widened_task(expr, offered, rng), expr)


class _Grower:
    def __init__(self, rng: random.Random, variables: list[str], constants: bool) -> None:
        self.random = rng.random
        self.variables = [(Node("variable", name),) for name in variables]
        self.constant_share = 1.0 if constants else 0.0

    def grow(self, size: int, parent: str = "") -> _Nodes:
        """About `size` nodes. A sum never stands directly in a sum, nor a product in a product."""
        if size <= 1:
            return self.variables[int(self.random() * len(self.variables))]
        draw = self.random()
        if size == 2 or draw < (0.15 if parent != "product" else 0.45):
            return self._call(size)
        if draw > (0.95 if parent == "" else 0.85) and parent != "power":
            return self._power(size)
        if parent == "product" or (parent != "sum" and draw < 0.51):
            return self._sum(size)
        return self._product(size)

    def _call(self, size: int) -> _Nodes:
        argument = self.grow(size - 1, "call")
        name, inner = _FUNCTIONS[int(self.random() * len(_FUNCTIONS))], argument[0].name
        return argument if name == inner or (name, inner) in _SIMPLIFIES else (OPERATOR_NODES[name], *argument)

    def _power(self, size: int) -> _Nodes:
        exponent = (CONSTANT,) if self.random() < 0.85 * self.constant_share else self.grow(1)
        return (OPERATOR_NODES["**"], *self.grow(size - 2, "power"), *exponent)

    def _sum(self, size: int) -> _Nodes:
        terms, offset = self._operands(size, "sum", 0.4)
        nodes = terms[0]
        if len(nodes) <= 2 and self.random() < 0.1:
            nodes = (OPERATOR_NODES["neg"], *nodes)
        for term in terms[1:] + [(CONSTANT,)] * offset:
            nodes = (OPERATOR_NODES["+" if self.random() < 0.68 else "-"], *nodes, *term)
        return nodes

    def _product(self, size: int) -> _Nodes:
        factors, scaled = self._operands(size, "product", 0.5)
        factors = [(CONSTANT,)] * scaled + factors
        divisor = factors.pop() if len(factors) > 1 and self.random() < 0.32 else None
        nodes, *rest = sorted(factors, key=lambda factor: (len(factor) > 1, factor[0].name))
        for factor in rest:
            nodes = (OPERATOR_NODES["*"], *nodes, *factor)
        return (OPERATOR_NODES["/"], *nodes, *divisor) if divisor else nodes

    def _operands(self, size: int, parent: str, constant_chance: float) -> tuple[list[_Nodes], bool]:
        """Operands that would not merge with each other, and whether a lone constant joins them."""
        has_constant = self.random() < constant_chance * self.constant_share
        count = 2 - has_constant + (size >= 5 and self.random() < 0.4) + (size >= 9 and self.random() < 0.2)
        spare = size - 2 * (count + has_constant) + 1
        operands: dict[_Nodes, _Nodes] = {}
        for later in reversed(range(count)):
            extra = int(self.random() * (spare + 1)) if later else spare
            spare -= extra
            operand = self.grow(1 + extra, parent)
            # x, C*x and x**C are like terms or like factors.
            core = tuple(sorted([node for node in operand if node.name not in ("C", "*", "**")]))
            operands.setdefault(core, operand)
        return list(operands.values()), has_constant or (len(operands) == 1 and self.constant_share > 0)
