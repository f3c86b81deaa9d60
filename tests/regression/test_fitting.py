import numpy as np
import pandas
import pytest

from exprgen import fit, parse
from exprgen.errors import DataError
from exprgen.expressions.operators import OPERATORS
from exprgen.regression.parts import build

X = {"x": np.linspace(-2, 3, 60)}


@pytest.mark.parametrize(
    ("skeleton", "constants"),
    [
        ("C*x + C", [2e9, -3e8]),
        ("C*x**C + C", [1.5, 3, -2]),
        ("x**C + x**C + x", [4, 3]),
        ("C*sin(C*x + C)", [2, 2.7, 0.3]),
        ("C/(x + C)", [3e-9, 4.2]),
        ("C*exp(C*x) - C*x", [0.3, -1.2, 5]),
        ("log(x + C)", [2.2]),
    ],
)
def test_known_constants_are_recovered(skeleton, constants):
    y = parse(skeleton).evaluate(X, constants)
    (best,) = fit([skeleton], X, y)
    assert best.r2 > 1 - 1e-10 and best.expr.constant_count == 0
    assert parse(best.expr.infix()).evaluate(X) == pytest.approx(y, rel=1e-4, abs=1e-6 * np.abs(y).max())


def test_order_and_front():
    skeletons = ["C*x*x + C*x + C", "sqrt(x)", "C*x*x", "x*x*C", "x", "C*x", "sin(sin(sin(x)))"]
    candidates = fit(skeletons, pandas.DataFrame(X), pandas.Series(2 * X["x"] ** 2))
    assert [str(each.expr) for each in candidates[:2]] == ["2*x*x", "2*x*x + 0*x + 0"] and len(candidates) == 5
    assert [each.size for each in candidates.front] == [1, 3, 5]


def test_many_noisy_rows_give_the_least_squares_answer():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = 2 * x + 1 + rng.normal(size=5000)
    (best,) = fit(["C*x + C"], {"x": x}, y)
    assert best.constants == pytest.approx(np.polyfit(x, y, 1), rel=1e-5)
    assert best.r2 == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2) == best.score({"x": x}, y)


@pytest.mark.parametrize(
    ("columns", "y", "cause"),
    [
        (X, np.ones(60), "constant"),
        ({"x": [1, 2]}, [1, 2], "too few"),
        ({"x": ["a", "b", "c"]}, [1, 2, 3], "not numeric"),
        ({"x": [1, None, 3]}, [1, 2, 3], "index 1"),
        ({"z": [1, 2, 3]}, [1, 2, 3], "no column 'x'"),
        (X, [1, 2, 3], "60 rows"),
        (np.ones((3, 1)), [1, 2, 3], "mapping"),
    ],
)
def test_bad_data(columns, y, cause):
    with pytest.raises(DataError, match=cause):
        fit(["C*x"], columns, y)


@pytest.mark.parametrize(
    ("skeleton", "t", "constants"),
    [
        ("C*t + C", 1.7e9 + np.arange(60), [3, -5.1e9]),
        ("C*t*t*t + C*t*t + C*t + C", np.arange(2000.0, 2021), np.poly([2003, 2010, 2017])),
        ("C*t + sin(1e19*t)", 1e-19 * np.arange(20), [2e19]),
    ],
)
def test_linear_constants_survive_offsets_and_scales(skeleton, t, constants):
    (best,) = fit(skeleton, {"t": t}, parse(skeleton).evaluate({"t": t}, constants))
    assert best.constants == pytest.approx(constants, rel=1e-4)


def fit_to(skeleton, columns, constants):
    (best,) = fit(skeleton, columns, parse(skeleton).evaluate(columns, constants))
    return best


def test_arrhenius_law():
    best = fit_to("C*exp(C/T)", {"T": np.linspace(300, 700, 40)}, [1e13, -12027.9])
    assert best.constants == (1e13, -12027.9)


@pytest.mark.parametrize("y_unit", [1e-200, 1, 1e200])
@pytest.mark.parametrize("x_unit", [1e-9, 0.01, 1, 100, 1e9])
def test_part_of_a_period_in_any_units(x_unit, y_unit):
    x = np.linspace(0, 3, 50)
    columns, y = {"x": x * x_unit}, 2.5 * np.sin(1.3 * x) * y_unit
    (best,) = fit("C*sin(C*x)", columns, y)
    assert np.array(best.constants) / [y_unit, 1 / x_unit] == pytest.approx([2.5, 1.3])
    assert best.r2 == pytest.approx(1) and best.score(columns, y) == pytest.approx(1)


@pytest.mark.parametrize(
    ("skeleton", "constants"),
    [
        ("C*exp(C*(x + C)**2)", [3, -2, -6.5]),
        ("C/(1 + exp(C*(x + C)))", [3, -1.5, -4]),
        ("C*exp(C*x)*sin(C*x + C)", [3, -0.2, 7, 1]),
        ("C*x/(x + C)", [3, 0.7]),
        ("C*x**C + C", [3, -1.7, 4]),
        ("C*exp(C*x)*cos(C*z)", [3, -0.3, 2.2]),
        ("C*x**C*exp(C/z)", [3, 2.4, -5]),
        ("C*log(C*x + C*z)", [3, 0.4, 2]),
    ],
)
def test_noisy_laws_fit_alike_in_any_units(skeleton, constants):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(0.5, 10, (2, 100))
    clean = parse(skeleton).evaluate({"x": x, "z": z}, constants)
    y = clean + 0.01 * clean.std() * rng.normal(size=100)
    scores = [
        fit(skeleton, {"x": x * x_unit, "z": z * z_unit}, y * y_unit)[0].r2
        for x_unit, z_unit, y_unit in [(1, 1, 1), (1e-9, 1e7, 1e-5), (1e8, 1e-6, 1e12)]
    ]
    assert min(scores) >= 1 - np.mean((y - clean) ** 2) / y.var()
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-9)


@pytest.mark.parametrize("constants", [(2, 3, 5, 7), (0.5, 11, 1.1, 0.03)])
def test_product_of_powers(constants):
    columns = dict(zip("abcd", np.random.default_rng(0).integers(1, 10, (4, 100)), strict=True))
    assert fit_to("C**a*C**b*C**c*C**d", columns, constants).constants == pytest.approx(constants)


def test_product_of_powers_with_a_negative_divisor_and_zeros():
    columns = dict(zip("abc", np.random.default_rng(0).integers(0, 9, (3, 100)), strict=True))
    assert fit_to("a**C*C**b*exp(C*c)/C", columns, [2.5, 7, -3, -4e9]).constants == pytest.approx([2.5, 7, -3, -4e9])


@pytest.mark.parametrize(
    ("skeleton", "rows", "constants"),
    [
        ("C*sin(C*x)", 100, [2, 250]),
        ("C*cos(x/C + C) + C*x", 100, [2, 0.005, 1, 3]),
        ("C*sin(C*x)**2", 100, [2, 90]),
        ("C*z*sin(C*x)", 100, [2, 200]),
        ("C*sin(C*x) + C*sin(C*x)", 150, [2, 40, 1, 310]),
        ("C*sin(C*x + C)", 5000, [2, 9000, 1]),
    ],
)
def test_high_frequencies_are_found(skeleton, rows, constants):
    rng = np.random.default_rng(0)
    assert fit_to(skeleton, {"x": rng.uniform(0, 1, rows), "z": rng.normal(size=rows)}, constants).r2 > 1 - 1e-10


def test_even_rows_give_the_lowest_of_the_frequencies_that_fit():
    assert fit_to("C*sin(C*x)", {"x": np.arange(100.0)}, [2, 2.9]).constants == pytest.approx([2, 2.9])


def test_a_wave_on_timestamps():
    t = 1.7e9 + np.random.default_rng(0).uniform(0, 5 * 86400, 100)
    assert fit_to("C*sin(C*t)", {"t": t}, [3, 7.27e-5]).constants == pytest.approx([3, 7.27e-5])
    assert abs(fit_to("C*sin(C*t + C)", {"t": t}, [3, 7.27e-5, 1]).constants[2]) <= np.pi


def test_a_law_is_found_among_many_skeletons():
    x = np.random.default_rng(0).uniform(0, 1e-6, 100)
    others = [f"C*x**{power} + C" for power in range(1, 30)]
    assert fit([*others, "C*sin(C*x + C)"], {"x": x}, np.sin(2e8 * x + 1))[0].r2 > 1 - 1e-10


def test_a_narrow_peak_among_many_rows():
    best = fit_to("C/((x - C)**2 + C)", {"x": np.linspace(0, 100, 20_000)}, [1, 61.3, 1e-3])
    assert best.constants == pytest.approx([1, 61.3, 1e-3])


def test_an_edge_of_the_domain_that_few_rows_reach():
    x, z = np.random.default_rng(0).uniform(0, 1, (2, 5000))
    (best,) = fit("sqrt(x + z + C)", {"x": x, "z": z}, np.sqrt(np.maximum(x + z - 0.3, 0)))
    assert best.r2 > 0


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_constants_are_rounded_alike_in_any_units(unit):
    best = fit_to("C*x*x + C*x + C", X, [2 * unit, 0, np.pi * unit])
    assert best.constants[:2] == (2 * unit, 0) and best.constants[2] / unit == pytest.approx(np.pi, rel=1e-12)


def test_more_constants_than_rows():
    assert fit("C*exp(C*x) + C*sin(C*x + C) + C*x + C", {"x": [1, 2, 4]}, [3, 1, 7])[0].r2 == pytest.approx(1)


def test_the_deepest_expression():
    assert fit_to("abs(" * 490 + "C*x**C*C**x" + ")" * 490, {"x": X["x"] + 3}, [2, 1.5, 3]).r2 == pytest.approx(1)


@pytest.mark.parametrize("name", OPERATORS)
def test_slopes_match_differences(name):
    spelling = f"(C*x) {name} (x + C)" if OPERATORS[name].arity == 2 else f"{name.replace('neg', '-')}(C*x + C)"
    expr, columns = parse(spelling), {"x": np.linspace(0.1, 0.9, 5) + 2 * (name == "acosh")}
    constants, root = np.array([0.7, 0.2]), build(expr, columns)
    root.evaluate(constants)
    slopes = root.slopes({0, 1})
    for index, step in enumerate(np.eye(2) * 1e-6):
        change = expr.evaluate(columns, constants + step) - expr.evaluate(columns, constants - step)
        assert slopes[index] * np.ones(5) == pytest.approx(change / 2e-6, rel=1e-6)


@pytest.mark.parametrize("skeleton", ["(x + C)/C", "(x - C)/C", "z*(x + C)/C"])
@pytest.mark.parametrize("divisor", [-4, 3e-7, -2e8])
def test_a_lone_divisor_takes_any_sign_and_size(skeleton, divisor):
    columns = {**X, "z": np.linspace(1, 2, 60) ** 2}
    (best,) = fit([skeleton], columns, parse(skeleton).evaluate(columns, [2, divisor]))
    assert best.constants == pytest.approx([2, divisor])
