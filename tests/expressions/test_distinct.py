"""Which expressions count as one, and which are simplified."""

from collections import defaultdict
from itertools import islice, product

import numpy as np
import pytest
import sympy

from exprgen import parse
from exprgen.expressions.normal_form import identity
from exprgen.expressions.redundancy import needless_part
from exprgen.tasks.corpora import corpus

SAME = [
    ["y - sqrt(x)", "-sqrt(x) + y", "-(sqrt(x) - y)"],
    ["C*x + C", "x/C - C", "C - C*x", "-(C + x*C)"],
    ["x*y/z", "y/(z/x)", "-x/(-z)*y"],
    ["y + sin(C*x)", "y - sin(x/C)"],
    ["cos(x - y)", "cos(y - x)"],
    ["y*x**C", "y/x**C", "x**-C*y"],
    ["(x/y)**C", "(y/x)**C"],
    ["C**x", "C**-x"],
    ["C*(x - y)", "C*(y - x)"],
    ["2*x", "x*2.0"],
    ["x - y"],
    ["y - x"],
    ["C/x"],
    ["exp(x - y)"],
    ["exp(y - x)"],
    ["x**y"],
    ["y**x"],
    ["y/(x + C)"],
    ["y*(x + C)"],
    ["y/(C - x)"],
]


def test_forms_of_one_expression_count_as_one_and_no_others_do():
    identities = [{identity(parse(text)) for text in group} for group in SAME]
    assert all(len(each) == 1 for each in identities) and len(set.union(*identities)) == len(SAME)


def test_expressions_that_count_as_one_have_the_same_values_for_some_signs_and_reciprocals():
    leaves, points = ["x", "y", "C", "(-x)", "sin(y)", "cos(-x)", "exp(C*x)"], {"x": [0.7, 1.9], "y": [1.3, 0.4]}
    groups = defaultdict(list)
    for a, first, b, second, c in product(leaves, "+-*/", leaves[:5], ["+", "-", "*", "/", "**"], leaves[1:4]):
        groups[identity(expr := parse(f"({a}{first}{b}){second}{c}"))].append(expr)
    merged = [group for group in groups.values() if len(group) > 1]
    for first, *others in merged:
        base = [2.0, 3.0, 5.0][: first.constant_count]
        expected = first.evaluate(points, base)
        changes = [each for value in base for each in (value, -value, 1 / value, -1 / value)]
        choices = np.array(list(product(changes, repeat=len(base)))).reshape(len(changes) ** len(base), len(base))
        for other in others:
            values = other.evaluate(points, list(choices.T[..., None]))
            assert np.isclose(values, expected, equal_nan=True).all(-1).any(), (first, other)
    assert len(merged) > 300


@pytest.mark.parametrize(
    "text",
    [
        *(
            "x - x",
            "y + x - y",
            "x/x",
            "x*y/x",
            "sin(C)",
            "x*exp(-C)",
            "exp(log(x))",
            "log(exp(x))",
            "2*C*x",
            "C*x + x",
            "x + x",
            "x**2/x",
            "x*1",
            "x + 0",
            "-(-x)",
            "C*sqrt(2)*x",
        ),
        *("C*C*x", "C*(C*x + C)", "C*exp(x + C)", "log(C*x) + C", "(x**C)**C", "(C*x + C)/(C*y + C)", "C*abs(C*x)"),
    ],
)
def test_a_needless_part_is_found(text):
    assert needless_part(parse(text))


@pytest.mark.parametrize(
    "text",
    [
        "x*x",
        "1/x",
        "1 - x",
        "abs(x + C) + C",
        "C*abs(x + C) + C*x + C",
        "C*tanh(100*x + C)",
        "2*pi*x",
        "sqrt(2)*x",
        "sin(C*x) - sin(C*x)",
        "asin(sin(x))",
        "C*(x + C*y)",
        "C*x**C + C",
    ],
)
def test_a_simplified_expression_is_kept(text):
    assert needless_part(parse(text)) is None


def test_redundant_constants_are_those_of_sympys_jacobian():
    rng, compared, redundant = np.random.default_rng(0), 0, 0
    exprs = (parse(f"{start}({row.expr})") for row in corpus() for start in ("C*", "C + "))
    for expr in islice(
        (each for each in exprs if each.constant_count > 1 and each.size < 12 and "abs" not in each.operators), 60
    ):
        formula = expr.sympy()
        formula = formula.subs({each: sympy.Symbol(each.name, positive=True) for each in formula.free_symbols})
        constants = sorted((each for each in formula.free_symbols if each.name[0] == "C"), key=str)
        variables = sorted(formula.free_symbols - set(constants), key=str)
        slopes = sympy.lambdify([constants, variables], [formula.diff(each) for each in constants])
        with np.errstate(all="ignore"):
            values = slopes(rng.uniform(0.3, 0.9, len(constants)), rng.uniform(0.1, 1, (len(variables), 40)))
        matrix = np.array([np.broadcast_to(each, 40) for each in values], dtype=float)
        if (matrix := matrix[:, np.isfinite(matrix).all(0)]).shape[1] > 10:
            is_redundant = np.linalg.matrix_rank(matrix, rtol=1e-12) < len(constants)
            assert bool(needless_part(expr)) == is_redundant, expr
            compared, redundant = compared + 1, redundant + is_redundant
    assert 10 < redundant < compared - 10
