"""How much time and memory a client's constraint may cost a server."""

import gc
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from exprgen.errors import SettingError

MEMORY_BYTES = 512 * 2**20  # for compiling

SLOW_SHARE = 0.2  # of a server's time, at most, goes on slow compiles; and as much again on slow masks

_DEFAULT_SECONDS = 2.0
_SECONDS_A_STEP, _SECONDS_A_ROW, _MOST_SAVED = 0.05, 0.002, 0.25
_TICK = 0.05  # how often the clock looks


def compile_seconds() -> float:
    """Of processor time, so that a busy machine refuses no more than an idle one."""
    given = os.environ.get("EXPRGEN_COMPILE_SECONDS", _DEFAULT_SECONDS)
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise SettingError(f"EXPRGEN_COMPILE_SECONDS must be a number above 0, not {given!r}")
    return seconds


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it must pass through code that catches every Exception."""


class Allowance:
    """The time left for the masks of one constraint. All its requests draw on it, or a large `n` would multiply it."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    def refill(self, rows: int) -> None:
        """Once a step."""
        self.seconds = min(self.seconds, _MOST_SAVED) + _SECONDS_A_STEP + _SECONDS_A_ROW * rows


class Clock:
    """Interrupts work that has used up its allowance, and then a reserve that all constraints share.

    The engine's tables stay right after an interrupt at any point.
    """

    def __init__(self) -> None:
        self._reserve = self._most_reserve = compile_seconds()
        self._deadline, self._refilled_at = math.inf, time.monotonic()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Python handles signals only in the main thread. In any other, work is stopped before its next part."""
        collects, ticks = gc.isenabled(), threading.current_thread() is threading.main_thread()
        earlier_refill, self._refilled_at = self._refilled_at, time.monotonic()
        self._reserve = min(self._most_reserve, self._reserve + SLOW_SHARE * (self._refilled_at - earlier_refill))
        gc.disable()  # a collection of the whole server's objects is no constraint's fault
        if ticks:
            earlier = signal.signal(signal.SIGVTALRM, self._look)
            signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
        try:
            yield
        finally:
            if ticks:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                # A last tick may still be on its way, and by default it would kill the process.
                signal.signal(signal.SIGVTALRM, earlier or signal.SIG_IGN)
            if collects:
                gc.enable()

    def charge[T](self, allowance: Allowance, work: Callable[[], T]) -> T:
        """Only while the clock is `running`."""
        if allowance.seconds + self._reserve <= 0:
            raise OutOfTime
        start = time.thread_time()
        try:
            self._deadline = start + allowance.seconds + self._reserve
            return work()
        finally:
            self._deadline, used = math.inf, time.thread_time() - start
            self._reserve = max(0, self._reserve - max(0, used - allowance.seconds))
            allowance.seconds = max(0, allowance.seconds - used)

    def _look(self, *_: object) -> None:
        if time.thread_time() > self._deadline:
            self._deadline = math.inf
            raise OutOfTime
