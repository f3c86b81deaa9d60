"""Tries a client's constraint in another process, where it can neither stall the server nor use up its memory."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError
from exprgen.integrations.serving.client_constraint import ClientConstraint
from exprgen.integrations.serving.limits import MEMORY_BYTES, SLOW_SHARE, compile_seconds

_AT_ONCE = 8
_REMEMBERED = 4096
_SLOW = 0.1  # seconds


class Passed(NamedTuple):
    least_budget: int
    seconds: float
    due: float  # on the monotonic clock: slow constraints take turns, for the engine must compile each one too


class Trials:
    """Any thread may ask. The process starts with the first trial, and ends when the server does."""

    def __init__(self, vocabulary: Callable[[], Vocabulary]) -> None:
        self._vocabulary, self._seconds = vocabulary, compile_seconds()
        self._threads = ThreadPoolExecutor(_AT_ONCE, "exprgen-trial")
        self._known: dict[bytes, Future[Passed | str]] = {}  # the latest last
        self._known_lock, self._process_lock = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._next_turn = 0.0

    def begin(self, constraint: ClientConstraint) -> Future[Passed | str]:
        """Returns at once. Requests with the same constraint share one trial, so do not cancel it."""
        key = constraint.digest()
        with self._known_lock:
            trial = self._known.pop(key, None)
            if trial is None or (trial.done() and trial.exception()):
                trial = self._threads.submit(self._run, constraint)
            self._known[key] = trial
            if len(self._known) > _REMEMBERED:
                del self._known[next(iter(self._known))]
        return trial

    def result(self, constraint: ClientConstraint) -> Passed:
        """Waits for the trial, and raises if the constraint failed it."""
        answer = self.begin(constraint).result()
        if isinstance(answer, str):
            raise GrammarError(answer)
        return answer

    def _run(self, constraint: ClientConstraint) -> Passed | str:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._process_lock:
                if self._process is None or self._process.poll() is not None:
                    self._start_process()
                socket.send_fds(self._control, [b"!"], [theirs.fileno()])
                process = self._process
            with suppress(EOFError, ConnectionError), ours.makefile("rb") as answers:
                ours.sendall(pickle.dumps(constraint))
                answer = pickle.load(answers)
                return answer if isinstance(answer, str) else Passed(answer[0], answer[1], self._turn(answer[1]))
        if process and process.poll() is not None:
            raise RuntimeError(f"exprgen's process for trying constraints ended with status {process.returncode}")
        return (
            f"the constraint is too costly: this server allows {self._seconds:g} s and "
            f"{MEMORY_BYTES // 2**20} MiB to compile one"
        )

    def _turn(self, seconds: float) -> float:
        if seconds < _SLOW:
            return 0.0
        with self._known_lock:
            due = max(time.monotonic(), self._next_turn)
            self._next_turn = due + seconds / SLOW_SHARE
        return due

    def _start_process(self) -> None:
        """Not with multiprocessing, whose children import the user's main script again."""
        setting = pickle.dumps((self._vocabulary(), self._seconds))
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.trial_process", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                # It finds the same packages as we did, and starts no threads, which a fork would lose.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the server's to handle
            )
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(setting)
