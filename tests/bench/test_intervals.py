"""The benchmarks' confidence intervals."""

import pytest
from common.intervals import wilson_interval


def test_wilson_intervals_match_scipy():
    from scipy.stats import binomtest

    for successes in (0, 37, 200):
        assert wilson_interval(successes, 200) == pytest.approx(
            binomtest(successes, 200).proportion_ci(method="wilson"), abs=1e-6
        )
