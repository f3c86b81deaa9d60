"""Finds the parts of an expression that do nothing: those that cancel, and constants that others can stand in for."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from exprgen.expressions.definitions import array_function
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import OPERATOR_NODES, Node
from exprgen.expressions.normal_form import CONSTANT_TEXT, Form, normal_form
from exprgen.expressions.own_operator import Operator

_INVERSES = [("exp", "log"), *((name, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"))]
_UNDOING = {
    *_INVERSES,
    ("log", "exp"),
    ("asinh", "sinh"),
    ("atanh", "tanh"),
    ("abs", "abs"),
    ("abs", "exp"),
    ("abs", "sqrt"),
}
_STEP = 1e-5
_DEPENDENT = 1e-7  # a singular value below this is the rounding of a 0


def needless_part(expr: Expr) -> str | None:
    """What keeps the expression from being simplified, if anything does."""
    for form in _walk(normal_form(expr)):
        if form.head in ("+", "*") and (_cancels(form) or _merges(form)):
            return "two of its terms or factors cancel or merge"
        if form.members and (form.head, inner := form.members[0][1].head) in _UNDOING:
            return f"{form.head}({inner}(...)) can be written without {form.head}"
        if _could_be_one_constant(form):
            return "a part that has no variable could be one constant"
        if _has_idle_number(form):
            return "a 0 or a 1 in it can be left out"
    if any(first == second == OPERATOR_NODES["neg"] for first, second in pairwise(expr.nodes)):
        return "two of its signs cancel"
    if expr.constant_count > 1 and _has_redundant_constant(expr):
        return "one of its constants is redundant"
    return None


def _walk(form: Form) -> Iterator[Form]:
    pending = [form]
    while pending:
        yield (form := pending.pop())
        pending += [member for _, member in form.members]


def _cancels(chain: Form) -> bool:
    """As in x - x and x/x. But sin(C*x) - sin(C*x) has two constants."""
    fixed = {(direction, member.text) for direction, member in chain.members if CONSTANT_TEXT not in member.text}
    return any((-direction, text) in fixed for direction, text in fixed)


def _merges(chain: Form) -> bool:
    """As in C*x + x and x**2/x. But x*x is how a task without powers writes a square."""
    members = [member for _, member in chain.members if member.varies]
    if chain.head == "+":
        cores = list(map(_without_coefficient, members))
    else:
        plain = {member.text for member in members if not _is_plain_power(member)}
        cores = [*plain, *(member.members[0][1].text for member in members if _is_plain_power(member))]
    return any(count > 1 and CONSTANT_TEXT not in core for core, count in Counter(cores).items())


def _without_coefficient(term: Form) -> str:
    factors = term.members if term.head == "*" else ((1, term),)
    return " ".join(sorted(f"{direction}:{factor.text}" for direction, factor in factors if factor.varies))


def _is_plain_power(form: Form) -> bool:
    return form.head == "**" and not form.members[1][1].varies


def _could_be_one_constant(form: Form) -> bool:
    """As sin(C), or the 2*C in 2*C*x."""
    fixed = [member.text for _, member in form.members if not member.varies]
    return CONSTANT_TEXT in fixed and (len(fixed) > 1 or len(form.members) == 1)


def _has_idle_number(form: Form) -> bool:
    texts = [member.text for _, member in form.members]
    if form.head == "*" and [member.text for direction, member in form.members if direction != -1] == ["1"]:
        texts.remove("1")  # 1/x needs it
    return form.head in ("+", "*", "**") and ("0" in texts or ("1" in texts and form.head != "+"))


def _has_redundant_constant(expr: Expr) -> bool:
    """Whether the Jacobian by the constants lacks full rank, at some fixed and arbitrary complex points.

    With complex numbers, no function is outside its domain.
    """
    count = expr.constant_count
    places = {name: count + place for place, name in enumerate(expr.variables)}
    points = _points(count + len(places), 2 * count + 2)
    nudges = _STEP * np.hstack([np.eye(count), -np.eye(count)])
    constants = list((points[:count, :1] + nudges)[..., None])

    def leaf(node: Node) -> np.ndarray:
        if node.kind == "variable":
            return points[places[node.name]]
        return constants.pop() if node.kind == "constant" else np.array(_moderate(node.value), complex)

    with np.errstate(all="ignore"):
        values = expr.fold(leaf, _on_complex_numbers)
        slopes = values[:count] - values[count:]
        slopes = slopes / np.abs(slopes).max(0)
        slopes = slopes[:, np.isfinite(slopes).all(0)]
    if slopes.shape[1] < count:  # nearly every point overflowed, or there is no variable
        return not places
    return bool(np.linalg.svd(slopes, compute_uv=False)[-1] < _DEPENDENT)


def _on_complex_numbers(name: str, *operands: np.ndarray) -> np.ndarray:
    if isinstance(name, Operator):  # it may take only real numbers, so a function with no symmetry stands in
        return np.sin(operands[0] + 0.3) + operands[0] * np.exp(0.4 * operands[-1])
    if name == "abs":  # like abs, this is even and lets a factor out; but it is smooth
        return (operands[0] ** 2) ** 0.7
    return array_function(name)(*operands)


def _moderate(number: float) -> float:
    """A very large or small number would hide the effect of a constant beside it, so another stands in."""
    return number if 0.1 <= number <= 4 else 1.5 + math.atan(number)


@cache
def _points(symbols: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.uniform(0.6, 1.1, (symbols, count)) * np.exp(1j * rng.uniform(-2.5, 2.5, (symbols, count)))
