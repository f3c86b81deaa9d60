"""The published experiment's protocol and figures (Seriguela, by augustocsc, February 2026)."""

import random
from typing import Any

from exprgen import Task
from exprgen.tasks.rows import CORPUS_OPERATORS

TASKS = [
    Task(["x_1", "x_2"], ["*", "+", "-", "sin", "cos"]),
    Task(["x_1", "x_2", "x_3"], ["*", "+", "/", "exp", "log"]),
    Task(["x_1"], ["*", "**", "sin", "sqrt"]),
    Task(["x_1", "x_2", "x_3", "x_4"], ["*", "+", "-", "/"]),
]
SAMPLES_PER_TASK = 50
SETTINGS: dict[str, Any] = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "max_new_tokens": 128}
UNSHAPED: dict[str, Any] = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "max_new_tokens": 128}

PUBLISHED = {
    "EXP-A": {"stopped": 0.0, "parseable": 0.81, "correct_symbols": 0.765, "garbage": 0.19, "valid": 0.8},
    "EXP-B": {"parseable": 0.045, "correct_symbols": 0.11, "garbage": 0.15, "valid": 0.005},
}


def varied_tasks(count: int, seed: int = 0) -> list[Task]:
    """Different tasks, with any few of the variables and operators."""
    rng = random.Random(seed)
    tasks: dict[Task, None] = {}
    while len(tasks) < count:
        variables = sorted(rng.sample(range(1, 11), rng.randint(1, 5)))
        tasks[Task([f"x_{index}" for index in variables], ["*", *rng.sample(CORPUS_OPERATORS, rng.randint(2, 7))])] = (
            None
        )
    return list(tasks)
