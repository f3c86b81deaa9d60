"""Whether residuals count as they are or relative to the values, and which of the two the data bear out."""

from enum import Enum

import numpy as np


class ErrorKind(Enum):
    ABSOLUTE = "absolute"
    MIXED = "relative, but absolute near zero"
    RELATIVE = "relative"

    def scales(self, sizes: np.ndarray, least: float) -> np.ndarray:
        """What a residual is divided by. A typical size is 1, and `least` is the target's smallest besides 0."""
        if self is ErrorKind.ABSOLUTE:
            return np.ones(len(sizes))
        return np.maximum(sizes, least) if self is ErrorKind.RELATIVE else sizes + 1


def likeliest_kind(
    target: np.ndarray, predicted: np.ndarray, weights: np.ndarray, favoured: ErrorKind, margin: float
) -> ErrorKind:
    """The kind under which the residuals are likeliest as normal noise, if it beats `favoured` by `margin` nats."""
    target, predicted, weights = (each[target != 0] for each in (target, predicted, weights))  # they would always fit

    def surprise(kind: ErrorKind) -> float:
        scales = kind.scales(np.abs(predicted), np.abs(target).min())
        spread = np.mean((weights * (target - predicted) / scales) ** 2)
        nats = len(target) / 2 * np.log(spread) + np.log(scales).sum() - margin * (kind is favoured)
        return float(nats) if np.isfinite(nats) else np.inf

    return min([favoured, *ErrorKind], key=surprise)


def typical_size(values: np.ndarray) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0
