"""A row to train on is an expression with a task. These are the steps from a formula to a row."""

import random
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import CONSTANT, Node
from exprgen.tasks.task import Task

CORPUS_OPERATORS = ("*", "**", "+", "-", "/", "abs", "asin", "cos", "exp", "log", "sin", "sqrt", "tan")


class Row(NamedTuple):
    task: Task
    expr: Expr


def is_held_out(expr: Expr) -> bool:
    """One expression in twenty, by its symbols alone, so that reordering cannot move it across the split."""
    return zlib.crc32(" ".join(sorted([node.name for node in expr.nodes])).encode()) % 20 == 0


def widened_task(
    expr: Expr,
    variables: Sequence[str],
    rng: random.Random,
    other_operators: Sequence[str] = CORPUS_OPERATORS,
    other_numbers: Sequence[float] = (),
) -> Task:
    """A task that offers what `expr` uses, and some of the others."""
    share = 0.1 + 0.7 * rng.random()
    operators = expr.operators.union([name for name in other_operators if rng.random() < share])
    numbers = expr.numbers.union([number for number in other_numbers if rng.random() < share / 3])
    return Task(variables, operators, constant=CONSTANT in expr.nodes or rng.random() < 0.6, numbers=numbers)


def skeleton(expr: Expr, renamed: Mapping[str, str], kept_numbers: Collection[float] = ()) -> Expr:
    """Variables renamed, and C in place of each part that holds no variable, unless all its numbers are kept."""
    backwards: list[Node] = []
    parts: list[tuple[int, bool]] = []  # of each finished operand: where it starts, and whether it holds a variable
    for node in reversed(expr.nodes):
        operands = [parts.pop() for _ in range(node.arity)]
        start = operands[-1][0] if operands else len(backwards)
        varies = node.kind == "variable" or any(own for _, own in operands)
        if node.kind == "variable":
            node = _shared_node("variable", renamed[node.name])
        elif node.kind == "number" and node.value in kept_numbers:
            node = _shared_node("number", spelling_of(node.value))
        elif not varies and (not operands or CONSTANT in [backwards[own] for own, _ in operands]):
            del backwards[start:]
            node = CONSTANT
        backwards.append(node)
        parts.append((start, varies))
    return Expr(tuple(backwards[::-1]))


_shared_node = cache(Node)  # a large corpus has millions of nodes, but few different ones
