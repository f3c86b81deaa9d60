"""An expression on some data, as a tree that gives its values and its slope along each constant."""

from collections.abc import Callable, Iterator, Mapping, Set
from functools import partial

import numpy as np

from exprgen.expressions.definitions import array_function
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.expressions.own_operator import Operator

Columns = Mapping[str, np.ndarray]

# The chain rule, for each operand: from the slope `s` along the result `r` of the operands `a` and `b`.
_CHAIN_RULES: dict[str, tuple[Callable[..., np.ndarray], ...]] = {
    "+": (lambda s, r, a, b: s, lambda s, r, a, b: s),
    "-": (lambda s, r, a, b: s, lambda s, r, a, b: -s),
    "*": (lambda s, r, a, b: s * b, lambda s, r, a, b: s * a),
    "/": (lambda s, r, a, b: s / b, lambda s, r, a, b: -s * r / b),
    "**": (lambda s, r, a, b: s * r * b / a, lambda s, r, a, b: s * r * np.log(a)),
    "neg": (lambda s, r, a: -s,),
    "abs": (lambda s, r, a: s * np.sign(a),),
    "exp": (lambda s, r, a: s * r,),
    "log": (lambda s, r, a: s / a,),
    "sqrt": (lambda s, r, a: 0.5 * s / r,),
    "sin": (lambda s, r, a: s * np.cos(a),),
    "cos": (lambda s, r, a: -s * np.sin(a),),
    "tan": (lambda s, r, a: s * (1 + r * r),),
    "sinh": (lambda s, r, a: s * np.cosh(a),),
    "cosh": (lambda s, r, a: s * np.sinh(a),),
    "tanh": (lambda s, r, a: s * (1 - r * r),),
    "asin": (lambda s, r, a: s / np.sqrt(1 - a * a),),
    "acos": (lambda s, r, a: -s / np.sqrt(1 - a * a),),
    "atan": (lambda s, r, a: s / (1 + a * a),),
    "asinh": (lambda s, r, a: s / np.cosh(r),),
    "acosh": (lambda s, r, a: s / np.sinh(r),),
    "atanh": (lambda s, r, a: s / (1 - a * a),),
}
_NONE: frozenset[int] = frozenset()


def _measured_rules(operator: Operator) -> tuple[Callable[..., np.ndarray], ...]:
    """A user's function comes with no derivative, so its slope is a central difference."""

    def rule(place: int, slope: np.ndarray, _: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        sizes = np.abs(operands[place])
        step = 1e-6 * (sizes + (sizes.mean() or 1))
        below, above = ([*operands[:place], operands[place] + shift, *operands[place + 1 :]] for shift in (-step, step))
        return slope * (operator.apply(*above) - operator.apply(*below)) / (2 * step)

    return tuple(partial(rule, place) for place in range(operator.arity))


class Part:
    """A subtree. One that holds no constant is worked out once, and becomes a leaf."""

    name = ""  # the operator's
    function: Callable[..., np.ndarray]
    operands: tuple[Part, ...] = ()
    index: int | None = None  # if it is a constant: which, from the left
    constants = _NONE  # all that it holds
    linear = _NONE  # constants that it is linear in, all at once
    scalable = False  # whether its constants can multiply it by any factor
    varies = False  # whether it holds a variable
    value: np.ndarray  # from the latest `evaluate`

    def evaluate(self, constants: np.ndarray) -> np.ndarray:
        """`constants` is [count], or [count, starts, 1] for many sets at once. Rows are the result's last axis."""
        if self.index is not None:
            self.value = constants[self.index]
        elif len(operands := self.operands) == 2:
            self.value = self.function(operands[0].evaluate(constants), operands[1].evaluate(constants))
        elif operands:
            self.value = self.function(operands[0].evaluate(constants))
        return self.value

    def slopes(self, indices: Set[int], factor: float = 1.0) -> dict[int, np.ndarray]:
        """The slopes of `factor` times this part along some of its constants, at the latest `evaluate`."""
        found, pending = {}, [(self, np.array(factor))]
        while pending:
            part, slope = pending.pop()
            if part.index is not None:
                found[part.index] = slope
                continue
            if isinstance(part, PowerProduct):
                found.update(zip(part.indices, part.logs * (slope * part.value), strict=True))
                continue
            values = [operand.value for operand in part.operands]
            rules = _measured_rules(part.name) if isinstance(part.name, Operator) else _CHAIN_RULES[part.name]
            for operand, rule in zip(part.operands, rules, strict=True):
                if not indices.isdisjoint(operand.constants):
                    pending.append((operand, rule(slope, part.value, *values)))
        return found

    def walk(self) -> Iterator[Part]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += part.operands


class PowerProduct(Part):
    """Positive columns, each to the power of a constant. As one part, they cost a fraction of a tree of powers."""

    varies = True

    def __init__(self, indices: list[int], logs: np.ndarray) -> None:
        self.indices, self.logs, self.constants = indices, logs, frozenset(indices)

    def evaluate(self, constants: np.ndarray) -> np.ndarray:
        """For one set of constants."""
        self.value = np.exp(constants.take(self.indices) @ self.logs)
        return self.value


def build(expr: Expr, columns: Columns) -> Part:
    indices = iter(reversed(range(expr.constant_count)))  # a fold goes from right to left

    def leaf(node: Node) -> Part:
        if node.kind == "constant":
            return constant(next(indices))
        return known(columns[node.name] if node.kind == "variable" else np.array(node.value))

    return expr.fold(leaf, combine)


def known(value: np.ndarray) -> Part:
    part = Part()
    part.value, part.varies = value, value.ndim > 0
    return part


def constant(index: int) -> Part:
    part = Part()
    part.index, part.scalable = index, True
    part.constants = part.linear = frozenset([index])
    return part


def combine(name: str, *operands: Part) -> Part:
    left, right = operands[0], operands[-1]
    if not (left.constants or right.constants):
        return known(array_function(name)(*[operand.value for operand in operands]))
    part = Part()
    part.name, part.function, part.operands = name, array_function(name), operands
    part.constants, part.varies = left.constants | right.constants, left.varies or right.varies
    if name in ("+", "-", "neg"):
        part.linear, part.scalable = left.linear | right.linear, left.scalable and right.scalable
    elif name in ("*", "/"):
        part.linear = max(left.linear, right.linear, key=len) if name == "*" else left.linear
        part.scalable = left.scalable or right.scalable
    elif name in ("sqrt", "abs", "**"):
        part.scalable = left.scalable and not (name == "**" and right.varies)
    return part
