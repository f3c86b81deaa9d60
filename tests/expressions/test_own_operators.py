"""A user's own operators in formulas."""

import math
import pickle
from copy import deepcopy

import numpy as np
import pytest
import scipy.special
import sympy

from exprgen import ExprgenError, Operator, fit, parse

ERF, HYPOT = Operator("erf", scipy.special.erf, sympy.erf), Operator("hypot", np.hypot)


def test_they_are_read_written_evaluated_and_exported():
    expr = parse("hypot(erf(x), 2*y)^2", ops=[ERF, HYPOT])
    assert (expr.infix(), expr.prefix()) == ("hypot(erf(x), 2*y)**2", "** hypot erf x * 2 y 2")
    assert (
        parse(expr.prefix(), "prefix", ops=[ERF, HYPOT]) == expr == pickle.loads(pickle.dumps(expr)) == deepcopy(expr)
    )
    assert expr.evaluate({"x": 0.5, "y": [1, 2]}) == pytest.approx([math.erf(0.5) ** 2 + 4, math.erf(0.5) ** 2 + 16])
    x, y = sympy.symbols("x y")
    assert expr.sympy() == sympy.Function("hypot")(sympy.erf(x), 2 * y) ** 2
    with pytest.raises(ExprgenError, match="unknown function 'erf'"):
        parse("erf(x)")


def test_two_functions_of_one_name_are_never_mixed_up():
    results = [parse("f(x)", ops=[Operator("f", each)]).evaluate({"x": 4}) for each in (np.sqrt, np.square)]
    assert results == [2, 16]


def test_a_function_can_neither_change_the_data_nor_lose_an_imaginary_part():
    def doubled(values):
        values *= 2
        return values

    x = np.array([-1.0, 1.0])
    assert parse("f(x) + x", ops=[Operator("f", doubled)]).evaluate({"x": x}).tolist() == [-3, 3]
    values = parse("w(x)", ops=[Operator("w", scipy.special.lambertw)]).evaluate({"x": x})
    assert math.isnan(values[0]) and values[1] * math.exp(values[1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Operator('a"b', np.sin), "an operator's name"),
        (lambda: Operator("Sin", np.sin), "is taken"),
        (lambda: Operator("x_1", np.sin), "is taken"),
        (lambda: Operator("f", "np.sin"), "needs a function"),
        (lambda: Operator("f", lambda a, b, c: a), "one argument or two"),
        (lambda: Operator("f", np.square, arity=2), "takes 1 argument"),
        (lambda: parse("f(x)", ops=[Operator("f", np.sum)]).evaluate({"x": [1, 2]}), "one value for each"),
        (lambda: parse("f(x)", ops=[Operator("f", np.sin), Operator("f", np.cos)]), "two different operators"),
        (lambda: parse("f(x)", ops=[Operator("f", np.sin, math.sin)]).sympy(), "no SymPy form"),
        (lambda: parse("f(x, x)", ops=[Operator("f", np.sin)]), "takes 1 argument"),
        (lambda: parse("f(x)", ops=[Operator("f", math.erf)]).evaluate({"x": [1, 2]}), "whole arrays"),
    ],
)
def test_a_bad_operator_is_refused_with_its_cause(make, cause):
    with pytest.raises(ExprgenError, match=cause):
        make()


def test_constants_inside_them_are_fitted():
    x, y = np.random.default_rng(0).uniform(1, 5, (2, 60)) * 1e4
    target = np.hypot(3 * x, y) * scipy.special.erf(2e-5 * x)
    (best,) = fit(["hypot(C*x, y)*erf(C*x)"], {"x": x, "y": y}, target, ops=[ERF, HYPOT])
    assert np.abs(best.constants) == pytest.approx([3, 2e-5])
