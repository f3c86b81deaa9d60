import numpy as np
import pandas
import pytest

from exprgen import fit, parse
from exprgen.errors import DataError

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
