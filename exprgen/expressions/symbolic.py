"""Export to SymPy, built node by node: SymPy executes any text that it is given."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
import sympy

from exprgen.errors import ExpressionError, one_line
from exprgen.expressions.definitions import array_function, definition
from exprgen.expressions.nodes import Node, fold
from exprgen.expressions.operators import ATOM, OPERATORS, PRODUCT, SUM
from exprgen.expressions.own_operator import Operator

MAX_SYMPY_DEPTH = 60  # SymPy recurses several frames deep for each level
_MAX_EXACT_EXPONENT = 1000

_Term = tuple[sympy.Expr, float | None]  # with its value, when it holds no symbol


def to_sympy(nodes: Sequence[Node]) -> sympy.Expr:
    depth = fold(nodes, lambda _: (1, ATOM), _nest)[0]
    if depth > MAX_SYMPY_DEPTH:
        raise ExpressionError(f"the expression is nested {depth} deep; export to SymPy stops at {MAX_SYMPY_DEPTH}")
    variables = {node.name for node in nodes if node.kind == "variable"}
    constant_count, stem = sum(node.kind == "constant" for node in nodes), "C"
    while any(f"{stem}_{index + 1}" in variables for index in range(constant_count)):
        stem += "C"
    constants = [sympy.Symbol(f"{stem}_{index + 1}") for index in range(constant_count)]

    def leaf(node: Node) -> _Term:
        if node.kind != "number":
            return (constants.pop() if node.kind == "constant" else sympy.Symbol(node.name)), None
        if node.name == "pi":
            return sympy.pi, node.value
        return (sympy.Integer(int(node.name)) if node.name.isdigit() else sympy.Float(node.value)), node.value

    with np.errstate(all="ignore"):
        return fold(nodes, leaf, _apply)[0]


def _nest(name: str, *operands: tuple[int, int]) -> tuple[int, int]:
    """SymPy keeps a long sum or product flat, so a chain counts as one level."""
    precedence = definition(name).precedence
    return max(depth + (inner != precedence or inner not in (SUM, PRODUCT)) for depth, inner in operands), precedence


def _apply(name: str, *operands: _Term) -> _Term:
    terms, values = [term for term, _ in operands], [value for _, value in operands]
    value = None if None in values else float(array_function(name)(*values))
    # SymPy would work out 9**9**9 or (2*x)**9999999999 digit by digit, for ever.
    if value is not None and math.isinf(value):
        return sympy.Float(value), value
    if name == "**" and terms[1].is_number and not abs(complex(terms[1])) <= _MAX_EXACT_EXPONENT:
        terms[1] = terms[1].evalf()
    try:
        term = _sympy_function(name)(*terms)
    except TypeError as error:
        raise ExpressionError(f"{name} has no SymPy form for these arguments: {one_line(error)}") from error
    if (value is None or math.isnan(value)) and term.is_number and term.is_real:  # x/x has become 1
        value = float(term)
    return term, value


def _sympy_function(name: str) -> Callable[..., sympy.Expr]:
    if isinstance(name, Operator):
        return name.sympy or sympy.Function(str(name))
    return getattr(sympy if OPERATORS[name].precedence == ATOM else operator, OPERATORS[name].sympy)
