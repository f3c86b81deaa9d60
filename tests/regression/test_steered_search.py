"""The search with numbers, users' operators and templates, judged on points beyond the fitted range."""

import numpy as np
import pandas
import pytest
from oracles import from_infix, symbols
from scipy.special import erf

from exprgen import ExprgenError, Operator, Regressor

OWN = ["+", "-", "*", "/", Operator("erf", erf), Operator("hypot", np.hypot)]


def table(high, seed=0):
    return pandas.DataFrame(np.random.default_rng(seed).uniform(1, high, (120, 3)), columns=["x", "t", "m"])


def found(law, **options):
    regressor = Regressor(max_time=None, max_fits=1500, random_state=0, **options).fit(table(4), law(table(4)))
    assert regressor.predict(table(9, seed=1)) == pytest.approx(law(table(9, seed=1)), rel=1e-6)
    return regressor


@pytest.mark.parametrize("law", [lambda d: 3 * d.m * erf(0.4 * d.t), lambda d: d.m * np.hypot(d.x, 2 * d.t)])
def test_a_users_operator_is_used(law):
    assert found(law, ops=OWN).recommended_.size <= 9


@pytest.mark.parametrize(
    ("law", "numbers"),
    [
        (lambda d: 0.5 * d.m * d.x**2, [2, 0.5]),
        (lambda d: d.x / d.t + 2, [2]),
        (lambda d: -d.x * d.t / 3, [3]),
        (lambda d: 2 * np.pi * d.x, [2, np.pi]),
    ],
)
def test_listed_numbers_need_no_constant(law, numbers):
    assert found(law, constant=False, numbers=numbers).expr_.numbers == set(numbers)


def test_every_formula_on_the_front_fits_the_template():
    for each in found(lambda d: d.x**2 * np.sin(3 * d.t), template="?(x)*sin(?(t))", max_nodes=12).front_:
        times, left, (sine, right) = from_infix(each.formula)
        assert (times, sine) == ("*", "sin") and each.size <= 12
        assert not {"t", "m"} & set(symbols(left)) and not {"x", "m"} & set(symbols(right))


def test_a_hole_is_searched_through_the_rest_of_the_formula():
    found(lambda d: d.x * d.m / (1 + d.t**3), template="?(x, m)/?(t)")


def test_a_template_explains_no_noise_and_a_seed_repeats():
    def search(target):
        return Regressor(template="?(x)*exp(?)", max_time=None, max_fits=100, random_state=0).fit(table(4), target)

    noise = np.random.default_rng(5).normal(size=120)
    assert search(noise).front_ == []
    assert search(noise + table(4).x ** 3).front_ == search(noise + table(4).x ** 3).front_ != []


def test_a_template_names_the_columns():
    with pytest.raises(ExprgenError, match="uses 'v', but the variables are x, t, m"):
        Regressor(template="?(v)").fit(table(4), table(4).x)
