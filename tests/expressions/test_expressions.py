import subprocess
import sys

import lark
import numpy as np
import pytest
import sympy
from oracles import all_trees, from_infix, symbols, value
from support import ROOT, parses

from exprgen import Task, parse
from exprgen.errors import ExpressionError
from exprgen.expressions.operators import FUNCTIONS

POINT = {"x": 0.7, "a": 1.3, "b": 2.1, "c": 0.4, "C": 1.0}


@pytest.mark.parametrize(
    "text",
    [
        "-x**2",
        "a/b/c",
        "2**-x",
        "a**b**c",
        "(a**b)**c",
        "a - (b - c)",
        "-(a + b)*c",
        "a*-b",
        "--x",
        "+x",
        "1./3+.5e-1*x",
        " pow( a,b )",
        "div(a, b)*ln (a)",
        "arcsin(x) + Abs(-pi)",
        "(-a)**2",
        "a/(b*c)",
        "-1*x",
        "x**0.5",
        "exp(x) + tanh(a)*0",
    ],
)
def test_values_and_precedence_are_pythons(text):
    expected, expr = value(from_infix(text.strip()), POINT), parse(text)
    assert expr.evaluate(POINT) == pytest.approx(expected)
    assert parse(expr.infix()) == expr
    assert parse(expr.prefix(), "prefix").evaluate(POINT) == pytest.approx(expected)
    assert float(expr.sympy().subs(POINT)) == pytest.approx(expected)


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_each_function_in_grammar_numpy_and_sympy(name):
    point = {"x_1": 1.5 if name == "acosh" else 0.5}
    expr, expected = parse(f"{name}(x_1)"), value((name, ("x_1",)), point)
    assert parses(lark.Lark.open(ROOT / "grammars/prefix.lark", parser="lalr"), expr.prefix())
    assert [expr.evaluate(point), float(expr.sympy().subs(point))] == pytest.approx([expected] * 2)


def test_printing_keeps_every_small_tree():
    for tree in all_trees(Task(["x"], ["-", "/", "**", "sin"]), 6)[::7]:

        def prefix(tree):
            return " ".join(["* -1" if (tree[0], len(tree)) == ("-", 2) else tree[0], *map(prefix, tree[1:])])

        assert from_infix(parse(prefix(tree), "prefix").infix()) == tree


def test_names_stay_variables():
    expr = parse("I*E + gamma^lambda - θ*C")
    assert expr.variables == ("I", "E", "gamma", "lambda", "θ") and expr.constant_count == 1
    assert {str(symbol) for symbol in expr.sympy().free_symbols} == {*expr.variables, "C_1"}
    assert parse("C*pi + C_", vars=["C", "pi"]).evaluate({"C": 2, "pi": 3}, [4]) == 10


def test_the_published_prefix_spellings():
    assert parse("+ + a * -1 b ** c 0.5", "prefix") == parse("a + -b + sqrt(c)")


def test_each_constant_is_its_own():
    expr = parse("C*x - C")
    assert expr.evaluate({"x": [1, 2]}, constants=[2.0, 0.5]).tolist() == [1.5, 3.5]
    assert expr.sympy() == sympy.Symbol("C_1") * sympy.Symbol("x") - sympy.Symbol("C_2")
    assert expr._repr_latex_() == "$C_{1} x - C_{2}$"
    assert parse("C**x").with_constants([-2]).infix() == "(-2)**x"
    assert parse("C").evaluate({"x": np.zeros(3)}).shape == (3,)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("x +", "too early"),
        ("2x", "column 2"),
        ("foo(x)", "unknown function 'foo'"),
        ("sin(a,b)", "1 argument"),
    ]
    + [("1e999999999", "too large"), ("__import__('os')", "unexpected"), ("x+" * 20_000, "limit"), (None, "text")],
    ids=range(9),
)
def test_refusals(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        parse(text)


@pytest.mark.filterwarnings("error")
def test_towers_domains_and_depth():
    assert np.isinf(parse("x + 9**9**9**9").evaluate({"x": 1})) and np.isnan(parse("log(x)").evaluate({"x": -1}))
    for text in (
        "x + 9**9**9**9",
        "(2*x)**9999999999",
        "x + exp(exp(exp(exp(9))))",
        "x*(9**999)**999",
        "x**(0.1**9**9)",
    ):
        assert len(parse(text).latex()) < 200
    deep = parse("abs(" * 3000 + "x" + ")" * 3000)
    assert deep.evaluate({"x": -2}) == 2 and parse(deep.infix()).key() == deep.key()
    with pytest.raises(ExpressionError, match="nested"):
        deep.sympy()


def test_keys_ignore_order_and_grouping_only():
    for same in (["a + b*c", "(c*b) + ((a))"], ["a + (b - c)", "b + a - c", "a - c + b"], ["a*(b/c)", "b*a/c"]):
        assert len({parse(text).key() for text in same}) == 1
    different = [
        "a - b",
        "b - a",
        "a/b",
        "b/a",
        "a**b",
        "b**a",
        "a - (b - c)",
        "a - b - c",
        "a/(b/c)",
        "a/b/c",
        "a + a + b",
        "a + b",
    ]
    assert len({parse(text).key() for text in different}) == len(different)


def test_parsing_and_help_do_not_load_torch():
    code = "import sys, exprgen, exprgen.cli; exprgen.parse('x').evaluate({'x': 1}); exprgen.fit"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_superscripts_are_no_part_of_a_name():
    assert parse("2*π*r") == parse("2*pi*r")
    with pytest.raises(ExpressionError, match="'c²' is not a name"):
        parse("m*c²")


@pytest.mark.parametrize("one", ["x/x", "abs(sqrt(-x/x))"])
def test_a_tower_whose_symbols_cancel_is_exported(one):
    assert "infty" in parse(f"x**exp(exp(exp(exp(exp({one})))))").latex()


def test_formulas_of_one_shape_keep_their_own_symbols():
    for text in ("cos(x_2)/x_10", "tanh(x_3)/x_3", "sin (x_2)/exp(x_1)", "sin*cos(x_4)", "asin(ax_2)**x_2y - x_7"):
        assert [node.name for node in parse(text).nodes] == symbols(from_infix(text))
    with pytest.raises(ExpressionError, match="column 11 of 'sqrt"):
        parse("sqrt(x_12))")
