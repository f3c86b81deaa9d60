"""The search, judged on fresh points beyond the fitted range. A fixed amount of work makes each run repeat."""

import itertools
import pickle
from unittest import mock

import numpy as np
import pandas
import pytest
import sympy
from oracles import READERS, obeys
from sklearn.utils.estimator_checks import check_estimator

import exprgen
from exprgen.errors import DataError, SettingError
from exprgen.expressions.nodes import CONSTANT
from exprgen.regression.search import loop


def search(X, y, fits=1500, **options):
    return exprgen.Regressor(max_time=None, max_fits=fits, random_state=0, **options).fit(X, y)


def points(columns, low=1, high=3, rows=120, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (rows, columns))


def noisy(values, share):
    return values * (1 + share * np.random.default_rng(1).normal(size=len(values)))


LAWS = {
    "drag": lambda a, b, c: 0.47 * a * b**2 / np.sqrt(c),
    "polynomial": lambda a, b, c: 2 * a * b - 7 * c**2 + 3,
    "saturation": lambda a, b, c: 5 * a * (1 - np.exp(-0.8 * b)),
    "inhibition": lambda a, b, c: 4 * a / (0.7 + a + 1.9 * b),
    "barrier": lambda a, b, c: 30 * c * np.exp(-4.2 * a / b),
    "wave": lambda a, b, c: 1.5 * a * np.sin(6.1 * b + 0.4),
    "allometry": lambda a, b, c: 70 * a**0.73 * b,
}


@pytest.mark.parametrize("name", LAWS)
def test_a_law_is_found_exactly(name):
    X, beyond = points(3), points(3, 0.5, 6, seed=1)
    assert search(X, LAWS[name](*X.T)).predict(beyond) == pytest.approx(LAWS[name](*beyond.T), rel=1e-6, abs=1e-6)


def test_units_change_only_the_numbers():
    X, scales = points(3), np.array([3e-9, 7e11, 0.013])
    y = noisy(LAWS["barrier"](*X.T), 0.01)
    plain, scaled = search(X, y, 500), search(X * scales, y * 6e20, 500)
    assert scaled.predict(X * scales) == pytest.approx(6e20 * plain.predict(X), rel=1e-3)
    assert scaled.recommended_.size == plain.recommended_.size == 10


def test_the_kind_of_error_follows_the_noise():
    X = 10 ** points(2, -2, 2)
    law = 3 * X[:, 0] ** 2 / X[:, 1]
    relative = search(X, noisy(law, 0.02), 200)
    assert relative.error_kind_ == "relative" and relative.predict(X) == pytest.approx(law, rel=0.01)
    errors = np.abs(relative.predict(X) / noisy(law, 0.02) - 1)
    best = relative.recommended_
    assert (best.typical_error, best.worst_error) == pytest.approx((np.median(errors), errors.max()), rel=1e-4)
    X = points(1, 1, 30)
    absolute = search(X, X[:, 0] ** 2 + 5 * np.random.default_rng(1).normal(size=len(X)), 200)
    assert absolute.error_kind_ == "absolute" and absolute.recommended_.size == 5


def test_error_bars_keep_bad_rows_from_deciding():
    X, bars = points(1), np.resize([0.001, 0.001, 30], 120)
    y = 2 * X[:, 0] + bars * np.random.default_rng(1).normal(size=120)
    found = exprgen.Regressor(max_time=None, max_fits=100, random_state=0).fit(X, y, error_bars=bars)
    assert found.predict([[10]]) == pytest.approx([20], rel=1e-3)
    with pytest.raises(DataError, match="above 0"):
        found.fit(X, y, error_bars=0 * bars)


@pytest.mark.parametrize("rows", [8, 30, 200])
@pytest.mark.parametrize("kind", ["normal", "lognormal"])
def test_pure_noise_gives_nothing(kind, rows):
    y = getattr(np.random.default_rng(rows), kind)(size=rows)
    found = search(points(2, rows=rows), y, 200)
    assert (found.front_, found.recommended_) == ([], None) and found.predict([[1, 1]]) == pytest.approx([y.mean()])


@pytest.mark.parametrize("start, span", [(1985, 40), (2461000, 30), (1.7e9, 86400)])
def test_a_line_over_dates_is_a_line(start, span):
    x = np.linspace(0, 1, 41)
    found = search(np.c_[start + span * x], 3 * x + 1 + 0.1 * np.random.default_rng(0).normal(size=41), 150)
    assert found.expr_.operators <= {"*", "+", "-"} and found.recommended_.size == 5


def test_a_row_of_zeros_does_not_make_the_error_relative():
    x = np.arange(30.0)
    found = search(np.c_[x], 3 * x + (x > 0) * np.random.default_rng(0).normal(size=30), 150)
    assert (found.error_kind_, found.recommended_.size) == ("absolute", 3)


def test_few_levels_many_times_over():
    x = np.tile([1.0, 2, 3, 4], 5)
    assert str(search(np.c_[x], 2 * x).expr_) == "2*x_1"


def test_a_power_needs_neither_exp_nor_log():
    X = points(1)
    assert str(search(X, 2 ** X[:, 0], ops=["*", "**"]).expr_) == "2**x_1"


def test_eight_rows_are_enough():
    X = points(2, rows=8)
    assert str(search(X, X[:, 0] / X[:, 1]).expr_) == "x_1/x_2"
    with pytest.raises(DataError, match="at least 8"):
        search(X[:7], X[:7, 0])


@pytest.mark.parametrize(
    "limits",
    [
        {"ops": ["+", "*"]},
        {"ops": ["-", "*", "cos"], "max_nodes": 8},
        {"max_constants": 1},
        {"constant": False},
        {"require_vars": True, "max_nodes": 12},
        {"forbid_inside": {"sin": ["*"], "cos": ["*"], "+": ["*"]}},
    ],
    ids=str,
)
def test_every_formula_keeps_to_the_limits(limits):
    X = points(3)
    found = search(X, X[:, 0] ** 2 * X[:, 1] + np.sin(3 * X[:, 1]), 300, **limits)
    task = exprgen.Task(["x_1", "x_2", "x_3"], **{"ops": found.ops} | limits)
    assert found.front_
    for each in found.front_:
        nodes = each.expr.nodes
        signs = [node.name == "neg" and after.kind == "number" for node, after in zip(nodes, nodes[1:], strict=False)]
        kept = [node for node, is_sign in zip(nodes, [*signs, False], strict=True) if not is_sign]
        skeleton = exprgen.Expr(tuple(CONSTANT if node.kind == "number" else node for node in kept))
        assert obeys(READERS["infix"](skeleton.infix()), task) and skeleton.size == each.size


def test_a_seed_repeats_and_an_interrupt_keeps_the_best_so_far():
    X = points(3)
    y, calls, fitted = noisy(LAWS["drag"](*X.T), 0.01), itertools.count(), loop.fitted
    whole = search(X, y, 150)
    assert whole.front_ == search(X, y, 150).front_

    def interrupted(*arguments):
        if next(calls) == 40:
            raise KeyboardInterrupt
        return fitted(*arguments)

    with mock.patch.object(loop, "fitted", interrupted):
        assert search(X, y, 10**9).expr_ == whole.expr_


def test_a_frame_lends_its_names_and_the_result_pickles():
    frame = pandas.DataFrame(points(2), columns=["mass (kg)", "v"])
    found = pickle.loads(pickle.dumps(search(frame, 0.5 * frame["mass (kg)"] * frame.v**2)))
    assert found.recommended_.formula == "0.5*`mass (kg)`*v**2" and "v^{2}" in found.latex()
    assert found.sympy() == 0.5 * sympy.Symbol("mass (kg)") * sympy.Symbol("v") ** 2


def test_a_model_proposes_what_the_search_would_not_reach():
    X, proposal = points(1, rows=121), exprgen.parse("sin(exp(C*x_1))*x_1")
    model = mock.Mock(**{"sample.return_value": [mock.Mock(expr=proposal)]})
    y = np.sin(np.exp(0.5 * X[:, 0])) * X[:, 0]
    assert search(X, y, 30, model=model).recommended_.worst_error < 1e-6 < search(X, y, 30).recommended_.worst_error


def test_some_limit_on_the_work_is_needed():
    for options in ({"max_time": None}, {"max_time": -1}, {"max_fits": 0}, {"held_out": 1}):
        with pytest.raises(SettingError):
            exprgen.Regressor(**options).fit(points(1), points(1)[:, 0])


def test_scikit_learns_checks():
    results = check_estimator(exprgen.Regressor(max_time=None, max_fits=12), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40
