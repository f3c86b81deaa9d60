"""Finds the parts of an expression that do nothing: those that cancel, and constants that others can stand in for."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from exprgen.expressions.expr import Expr
from exprgen.expressions.meanings import array_function
from exprgen.expressions.nodes import Node
from exprgen.expressions.normal_form import Form, normal_form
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
        if form.head in ("+", "*") and _cancels(form):
            return "two of its terms or factors cancel or merge"
        if form.members and form.head not in ("+", "*") and (form.head, form.members[0][1].head) in _UNDOING:
            return f"{form.head}({form.members[0][1].head}(...)) can be written without {form.head}"
        if _is_dressed_constant(form):
            return "a part that has no variable could be one constant"
    if expr.constant_count > 1 and _has_redundant_constant(expr):
        return "one of its constants is redundant"
    return None


def _walk(form: Form) -> Iterator[Form]:
    pending = [form]
    while pending:
        yield (form := pending.pop())
        pending += [member for _, member in form.members]


def _cancels(chain: Form) -> bool:
    """As in x - x, x/x and C*x + x. But x*x is a square, and sin(C*x) - sin(C*x) has two constants."""
    fixed = {(direction, member.text) for direction, member in chain.members if "#" not in member.text}
    if any((-direction, text) in fixed for direction, text in fixed):
        return True
    if chain.head == "*":
        return False
    kinds = Counter(map(_without_coefficient, {member.text: member for _, member in chain.members}.values()))
    return any(count > 1 and "#" not in str(kind) for kind, count in kinds.items() if kind)


def _without_coefficient(term: Form) -> tuple[tuple[int, str], ...]:
    factors = term.members if term.head == "*" else ((1, term),)
    return tuple(sorted((direction, each.text) for direction, each in factors if not _is_numeric(each)))


def _is_numeric(form: Form) -> bool:
    return not form.members and (form.text in ("#", "pi") or form.text[0].isdigit())


def _is_dressed_constant(form: Form) -> bool:
    """As sin(C), or the 2*C in 2*C*x."""
    numeric = [member.text for _, member in form.members if _is_numeric(member)]
    return "#" in numeric and (len(numeric) > 1 or len(form.members) == 1)


def _has_redundant_constant(expr: Expr) -> bool:
    """Whether the slopes along the constants depend on each other, at some fixed and arbitrary complex points.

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
        return constants.pop() if node.kind == "constant" else np.array(node.value, complex)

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
    return np.sqrt(operands[0] ** 2) if name == "abs" else array_function(name)(*operands)


@cache
def _points(symbols: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.uniform(0.6, 1.1, (symbols, count)) * np.exp(1j * rng.uniform(-2.5, 2.5, (symbols, count)))
