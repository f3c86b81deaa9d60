"""The judge of recovered laws."""

import pytest
from common.laws import Law, is_recovered

import exprgen

LAW = Law("test", exprgen.parse("3*x_1*sin(2*x_2)/x_2**2"), [(1, 2), (0.1, 0.5)], 50)


@pytest.mark.parametrize(
    "found, is_law",
    [
        ("3.02*x_1*sin(1.97*x_2)*x_2**(-2)", True),
        ("5.9*sin(1.01*x_2)*cos(0.98*x_2)*x_1/(x_2*x_2) + 0.01", True),
        ("3*x_1*sin(2*x_2)*exp(0.01*x_1)/x_2**2", False),
        ("3*x_1**1.01*sin(2*x_2)/x_2**2", False),
        ("x_1*(6/x_2 - 4*x_2 + 0.8*x_2**3)", False),
        ("3*x_1*sin(2*x_2)/x_2**2 + 0.01*x_1", False),
    ],
)
def test_only_the_right_form_counts(found, is_law):
    assert is_recovered(exprgen.parse(found), LAW, is_noisy=True) == is_law


def test_without_noise_the_constants_must_be_right_too():
    assert is_recovered(LAW.expr, LAW, is_noisy=False)
    assert not is_recovered(exprgen.parse("3.1*x_1*sin(2*x_2)/x_2**2"), LAW, is_noisy=False)
