"""Searches for the constants of one expression: quickly, or thoroughly where that can pay."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from exprgen.expressions.expr import Expr
from exprgen.expressions.operators import FUNCTIONS
from exprgen.regression.frequencies import wave_arguments, wave_starts
from exprgen.regression.least_squares import Fit, Problem
from exprgen.regression.log_space import LogSpace
from exprgen.regression.parts import Part
from exprgen.regression.starts import EXPONENTS, draw_starts, plain_starts

EXACT = 1e-12  # fits that leave less of the variance than this are equal
_QUICK_STARTS, _QUICK_STEPS, _QUICK_TOLERANCE = 32, 15, 3e-4
_THOROUGH_STARTS, _THOROUGH_STEPS, _THOROUGH_TOLERANCE = 128, 30, 1e-5
_PLAIN_STARTS = 8
_ROUNDS = 6  # of new starts in a thorough search
_REFINED_A_ROUND = 3
_AGREEING = 4  # so many descents to the best error end a thorough search
_PROMISING = 4  # a start with this many times the best error may still descend below it
_EXPONENT_ROUNDS = 3
_UNITLESS = FUNCTIONS - {"sqrt", "abs"}  # functions that take a pure number
_by_error = attrgetter("error")


def quick_search(problem: Problem, lawlike: bool) -> Fit:
    """Refines the best of a few starts, and of a few more if the expression `is_lawlike`."""
    if not problem.searched:
        return polish(problem, np.zeros(len(problem.linear)))
    starts = draw_starts(problem, _QUICK_STARTS)
    if not lawlike:  # it depends on the units anyway, and may be defined only at round numbers
        starts[:, :_PLAIN_STARTS] = plain_starts(len(starts), _PLAIN_STARTS)
    if len(problem.searched) > 1 and (logs := LogSpace(problem.root)).root.linear == problem.root.constants:
        starts = np.hstack([starts, _log_starts(problem, logs, emphasis=0)])
    errors = problem.screen(starts)
    start = starts[:, errors.argmin()]
    if errors.min() == np.inf:
        return Fit(start, np.inf)
    best = problem.refine(_with_best_exponents(problem, start), _QUICK_STEPS, _QUICK_TOLERANCE)
    for argument in wave_arguments(problem.root):
        if EXACT < best.error < np.inf:
            for starts in wave_starts(problem, argument, best.constants, thorough=False):
                if (errors := problem.screen(starts)).min() < best.error:
                    best = problem.refine(starts[:, errors.argmin()], _QUICK_STEPS, _QUICK_TOLERANCE)
    return _wider_search(problem, best) if lawlike else best


def _wider_search(problem: Problem, best: Fit) -> Fit:
    """Refines one more start of each kind, if it looks about as good as the best fit so far."""
    for starts in _further_starts(problem, best, seed=1):
        errors = problem.screen(starts)
        if errors.min() < _PROMISING * best.error:
            best = min(best, problem.refine(starts[:, errors.argmin()], _QUICK_STEPS, _QUICK_TOLERANCE), key=_by_error)
    return best


def thorough_search(problem: Problem, best: Fit) -> Fit:
    """Refines many starts, until the fit is exact or several agree on the best."""
    errors = [best.error]
    for seed in range(1, _ROUNDS + 1):
        for starts in _further_starts(problem, best, seed):
            screened = problem.screen(starts)
            for position in screened.argsort(kind="stable")[:_REFINED_A_ROUND]:
                if screened[position] < np.inf and best.error > EXACT:
                    start = _with_best_exponents(problem, starts[:, position])
                    found = problem.refine(start, _THOROUGH_STEPS, _THOROUGH_TOLERANCE)
                    best = min(best, found, key=_by_error)
                    errors.append(found.error)
        if seed > 1 and best.error < np.inf and sum(error <= best.error * 1.001 for error in errors) >= _AGREEING:
            break
    return best


def scan_frequencies(problem: Problem, sample: Problem, best: Fit) -> Fit:
    """Looks for waves too fast to show in the spectrum of a sample of the problem's rows."""
    for argument in wave_arguments(problem.root):
        if EXACT < best.error < np.inf:
            for starts in wave_starts(problem, argument, best.constants, thorough=True):
                start = starts[:, sample.screen(starts).argmin()]
                if problem.screen(start[:, None])[0] < best.error:
                    best = polish(problem, start)
    return best


def polish(problem: Problem, constants: np.ndarray) -> Fit:
    """Descends to the nearest minimum, to full precision."""
    return problem.refine(constants, steps=_THOROUGH_STEPS, tolerance=1e-9)


def is_lawlike(expr: Expr, root: Part) -> bool:
    """Whether constants scale the result and each function's argument, as in a law of nature. Few samples are so."""
    if not root.scalable:
        return False
    scaled = sum(part.name in _UNITLESS and part.operands[0].scalable for part in root.walk())
    return scaled == sum(node.name in _UNITLESS for node in expr.nodes if node.arity)


def _further_starts(problem: Problem, best: Fit, seed: int) -> Iterator[np.ndarray]:
    """Batches of starts, [count, starts]."""
    if best.error < EXACT:
        return
    drawn = draw_starts(problem, _THOROUGH_STARTS, seed)
    if seed <= 2 and len((logs := LogSpace(problem.root)).root.linear) > len(problem.linear):
        yield _log_starts(problem, logs, emphasis=seed - 1)
    yield drawn
    for argument in wave_arguments(problem.root):
        if best.error < np.inf:
            for starts in wave_starts(problem, argument, best.constants, thorough=True):
                if seed % 2 == 0:  # the other constants may have bent to suit a wrong frequency
                    others = sorted(problem.searched - argument.constants)
                    starts[others] = drawn[others][:, np.arange(starts.shape[1]) % _THOROUGH_STARTS]
                yield starts


def _log_starts(problem: Problem, logs: LogSpace, emphasis: float) -> np.ndarray:
    logged = logs.problem(problem.target.values, emphasis)
    start = np.zeros(len(problem.root.constants))
    if logged.searched:
        starts = draw_starts(logged, _THOROUGH_STARTS)
        start = starts[:, logged.screen(starts).argmin()]
    return logs.starts(logged.refine(start, _THOROUGH_STEPS, _THOROUGH_TOLERANCE).constants)


def _with_best_exponents(problem: Problem, start: np.ndarray) -> np.ndarray:
    """On negative x an exponent cannot slide between whole numbers, so each tries the others in turn."""
    exponents = [index for power in problem.powers if (index := power.operands[1].index) is not None]
    for _ in range(min(len(exponents) - 1, _EXPONENT_ROUNDS)):
        grid = np.tile(start[:, None, None], (1, len(exponents), len(EXPONENTS) + 1))
        grid[exponents, range(len(exponents)), 1:] = EXPONENTS
        starts = grid.reshape(len(start), -1)
        if not (choice := problem.screen(starts).argmin()):
            break
        start = starts[:, choice]
    return start
