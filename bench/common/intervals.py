"""Confidence intervals for the benchmarks' shares."""

import math


def wilson_interval(successes: int, total: int) -> tuple[float, float]:
    """The 95% confidence interval of a share."""
    z = 1.959964
    centre = (successes + z * z / 2) / (total + z * z)
    half = z * math.sqrt(successes * (total - successes) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)
