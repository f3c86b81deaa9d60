"""The nodes of an expression, kept flat in prefix order so that no depth can overflow the call stack."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from exprgen.expressions.definitions import definition
from exprgen.expressions.operators import OPERATORS


class Node(NamedTuple):
    kind: Literal["operator", "variable", "constant", "number", "hole"]  # only a template has holes
    name: str
    arity: int = 0

    @property
    def value(self) -> float:
        """The value of a number node."""
        return math.pi if self.name == "pi" else float(self.name)


OPERATOR_NODES = {name: Node("operator", name, operator.arity) for name, operator in OPERATORS.items()}
CONSTANT = Node("constant", "C")


def operator_node(name: str) -> Node:
    return Node("operator", name, definition(name).arity)


def constant_name(variables: Collection[str]) -> str:
    """C, unless a variable has taken that name."""
    name = "C"
    while name in variables:
        name += "_"
    return name


def fold[T](nodes: Sequence[Node], leaf: Callable[[Node], T], apply: Callable[..., T]) -> T:
    """Combine from the leaves up, right to left: `apply` gets an operator's name, then its operands' results."""
    results: list[T] = []
    for node in reversed(nodes):
        if node.arity == 0:
            results.append(leaf(node))
        elif node.arity == 1:
            results[-1] = apply(node.name, results[-1])
        else:
            left = results.pop()
            results[-1] = apply(node.name, left, results[-1])
    return results[0]
