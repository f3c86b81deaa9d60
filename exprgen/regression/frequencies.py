"""Starting values for the frequency and the phase in `sin(C*x + C)`, from the peaks of a spectrum."""

from collections.abc import Iterator

import numpy as np

from exprgen.regression.least_squares import Fit, Problem
from exprgen.regression.parts import Part

_PHASES = np.linspace(-np.pi, np.pi, 8, endpoint=False)
# Far from zero, as on timestamps, frequencies that differ by whole turns on the way there fit almost equally well.
_SLIPS = 2 * np.pi * np.outer([1, -1], np.unique(np.geomspace(1, 1e5, 80).round())).ravel()
_PADDING = 4  # frequencies tried for each further cycle over the data
_BINS_A_CYCLE = 6  # at the highest frequency
_MAX_BINS = 2**20
_CLEAR_PEAK = 8  # in units of the power of noise


def wave_arguments(root: Part) -> list[Part]:
    """The arguments of periodic functions that hold both a constant and a variable."""
    return [part.operands[0] for part in root.walk() if part.name in ("sin", "cos", "tan") and part.varies]


def wave_starts(problem: Problem, argument: Part, fitted: np.ndarray, thorough: bool) -> Iterator[np.ndarray]:
    """Copies of `fitted`, [count, starts], with other frequencies and phases in the wave that has this argument."""
    powers = _powers(argument)
    argument.evaluate(fitted)
    slopes = argument.slopes(powers.keys()) if powers else {}
    phase = next((index for index, slope in slopes.items() if np.ndim(slope) == 0), None)
    for index, slope in slopes.items():
        if np.ndim(slope) == 0:
            continue
        # The argument is frequency*carrier plus other terms, where the frequency is the constant or 1 over it.
        carrier = slope if powers[index] == 1 else -slope * fitted[index] * fitted[index]
        if not 0 < np.ptp(carrier) < np.inf:
            continue
        if thorough and phase is None and np.abs(carrier).min() > np.ptp(carrier):
            starts = np.tile(fitted[:, None], len(_SLIPS))
            starts[index] = (fitted[index] ** powers[index] + _SLIPS / carrier.mean()) ** powers[index]
            yield starts
        signals = _signals(problem, argument, fitted, thorough)
        peaks = np.concatenate([_peaks(carrier, signal, thorough) for signal in signals])
        if not len(peaks):
            continue
        factors = [1, -1, 0.5, -0.5] if thorough else [1, -1]  # sin(x)**2 peaks at twice its frequency
        frequencies, shifts = (grid.ravel() for grid in np.meshgrid(np.outer(peaks, factors), _PHASES))
        if phase is None:  # only a small change of frequency can turn the wave
            frequencies = frequencies + shifts / np.abs(carrier).max()
        starts = np.tile(fitted[:, None], len(frequencies))
        starts[index] = frequencies ** powers[index]
        if phase is not None and powers[phase] == 1:
            argument.evaluate(starts[..., None])
            starts[phase] = shifts / np.ravel(argument.slopes({phase})[phase])
        yield starts


def with_plain_waves(problem: Problem, best: Fit) -> Fit:
    """Positive frequencies, and phases within half a turn of 0, where the fit is the same."""
    for argument in wave_arguments(problem.root):
        plain, turning = best.constants.copy(), sorted(argument.linear or _powers(argument))
        if turning and plain[turning[0]] < 0:
            plain[turning] *= -1
        for term in argument.operands if argument.name in ("+", "-") else ():
            if term.index is not None and abs(plain[term.index]) > np.pi:
                plain[term.index] = (plain[term.index] + np.pi) % (2 * np.pi) - np.pi
        if (plain != best.constants).any():
            problem.solve_linear(plain)
            if (other := problem.measure(plain)).error <= best.error * (1 + 1e-9) + 1e-20:
                best = other
    return best


def _powers(argument: Part) -> dict[int, int]:
    """1 for each constant that the argument is linear in, and -1 for each whose reciprocal it is linear in."""
    powers, pending = {}, [(argument, 1)]
    while pending:
        part, power = pending.pop()
        if part.index is not None:
            powers[part.index] = power
        elif part.name == "/":
            pending += [(part.operands[0], power), (part.operands[1], -power)]
        elif part.name in ("*", "neg") or (part.name in ("+", "-") and power == 1):
            pending += [(operand, power) for operand in part.operands]
    return powers


def _signals(problem: Problem, argument: Part, fitted: np.ndarray, thorough: bool) -> Iterator[np.ndarray]:
    """Where the wave may show: in what the fit leaves unexplained, and in the target."""
    residuals = (problem.target.values - problem.root.evaluate(fitted)) * problem.target.weight
    yield residuals
    if thorough:
        yield problem.target.values * problem.target.weight
        # In z*sin(C*x) the sign of z hides the wave, unless the residuals are multiplied by it again.
        for part in problem.root.walk():
            if part.name in ("*", "/"):
                for factor, wave in (part.operands, part.operands[::-1]):
                    if factor.varies and argument.constants <= wave.constants:
                        residuals = residuals * np.sign(factor.value)
        yield residuals


def _peaks(carrier: np.ndarray, signal: np.ndarray, thorough: bool) -> np.ndarray:
    """The strongest angular frequencies, up to half a cycle between typical neighbours among the rows."""
    span = np.ptp(carrier)
    places = (carrier - carrier.min()) / span
    gaps = np.diff(np.sort(places))
    gaps = np.sort(gaps[gaps > 1e-12])
    cycles = min(
        0.5 / gaps[len(gaps) // 2], len(carrier) * (50 if thorough else 1), _MAX_BINS / _PADDING / _BINS_A_CYCLE
    )
    # Rows go to the nearest point of a fine grid, so that a fast transform serves for uneven ones too.
    length = 2 ** int(np.ceil(np.log2(cycles * _BINS_A_CYCLE * _PADDING)))
    signal = signal - signal.mean()
    binned = np.bincount(np.rint(places * (length // _PADDING)).astype(int), signal)
    power = np.abs(np.fft.rfft(binned, length)[: int(cycles * _PADDING) + 2]) ** 2
    tops = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    if not thorough:  # the usual starts find slow waves, and a weak peak is seldom worth a try
        tops = tops[(tops > 2 * _PADDING) & (power[tops] > _CLEAR_PEAK * (signal @ signal))]
    return 2 * np.pi / _PADDING / span * tops[np.argsort(-power[tops])[: 3 if thorough else 1]]
