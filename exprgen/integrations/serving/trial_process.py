"""The program in which trials run. It reads a vocabulary once, and then forks for each socket that it is sent.

The kernel enforces the limits of a fork, so they hold whatever it does, and it leaves nothing behind.
"""

import gc
import os
import pickle
import random
import resource
import signal
import socket
import sys
import time
from typing import NoReturn

import psutil

from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import ExprgenError, one_line
from exprgen.integrations.matcher import Matcher
from exprgen.integrations.serving.client_constraint import ClientConstraint
from exprgen.integrations.serving.limits import MEMORY_BYTES

_TRIAL_STEPS = 8
# What the masks of one schema learn about the vocabulary serves all others, so every fork starts with it.
_WARM_UP = ClientConstraint("json", '{"type": "array", "items": {"type": "string"}, "minItems": 1}')


def least_budget(constraint: ClientConstraint, vocabulary: Vocabulary) -> int:
    """Masks are computed when they are first needed, so a trial also takes a few steps."""
    guide = constraint.compile().guide(vocabulary)
    least, rng = guide.least_budget(), random.Random(0)
    matcher = Matcher.following(guide, least + _TRIAL_STEPS)
    for _ in range(_TRIAL_STEPS):
        allowed = matcher.allowed()
        matcher.advance(allowed[rng.randrange(len(allowed))])
    return least


def _answer(constraint: ClientConstraint, vocabulary: Vocabulary) -> tuple[int, float] | str:
    try:
        return least_budget(constraint, vocabulary), time.process_time()
    except MemoryError:
        raise
    except ExprgenError as error:
        return one_line(error)
    except Exception as error:
        return f"cannot compile the constraint: {one_line(error)}"


def _run_trial(connection: socket.socket, vocabulary: Vocabulary, seconds: float) -> NoReturn:
    """Answers with the least budget and its own time, or with the reason for a refusal. Past a limit, it just ends."""
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal kills the process
        memory = psutil.Process().memory_info().vms + MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        connection.sendall(pickle.dumps(_answer(pickle.load(connection.makefile("rb")), vocabulary)))
    finally:
        os._exit(0)


def main() -> None:
    vocabulary, seconds = pickle.load(sys.stdin.buffer)
    control = socket.socket(fileno=int(sys.argv[1]))
    least_budget(_WARM_UP, vocabulary)
    gc.freeze()  # or a collection in a fork would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel clears away the forks that have ended
    while descriptors := socket.recv_fds(control, 1, 1)[1]:  # until the server has gone
        with socket.socket(fileno=descriptors[0]) as connection:
            if os.fork() == 0:
                control.close()
                _run_trial(connection, vocabulary, seconds)


if __name__ == "__main__":
    main()
