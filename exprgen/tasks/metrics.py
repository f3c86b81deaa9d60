"""Judges generated text. It rests on Lark and NumPy, never on the mask, so it treats every decoder alike."""

import math
import re
from typing import NamedTuple

from exprgen.errors import ExpressionError
from exprgen.expressions.expr import Expr
from exprgen.expressions.normal_form import identity
from exprgen.expressions.operators import BY_SPELLING
from exprgen.tasks.envelopes import Format
from exprgen.tasks.task import Task

MEASURES = ("stopped", "parseable", "correct_symbols", "garbage", "valid")

# Whole words only: a substring test would take the "xp" of exp for garbage.
_WORD = re.compile(r"[^\W\d]\w*")
_MATH_WORD = re.compile(r"x_?\d*|C|pi")
_FOREIGN_CHARACTER = re.compile(r"[^\w ()+\-*/^.,]")


class Verdict(NamedTuple):
    expr: str
    key: str | None  # equal for equal expressions; None if it does not parse
    stopped: bool
    parseable: bool
    correct_symbols: bool
    garbage: bool
    valid: bool


def judge(completion: str, ended_with_eos: bool, task: Task, format: Format) -> Verdict:
    """`completion` is all the text that the model wrote after the prompt."""
    marker = format.end_marker
    text = format.expression(completion).strip()
    stopped = marker in completion if marker else ended_with_eos
    garbage = bool(_FOREIGN_CHARACTER.search(text)) or any(
        word.lower() not in BY_SPELLING and word not in task.ops and not _MATH_WORD.fullmatch(word)
        for word in _WORD.findall(text)
    )
    as_the_model_sees_it = Task(task.model_vars, task.all_ops, task.constant, numbers=task.all_numbers)
    try:
        expr = as_the_model_sees_it.parse(text, format.notation)
    except ExpressionError:
        return Verdict(text, None, stopped, False, False, garbage, False)
    correct = not as_the_model_sees_it.unlisted(expr)
    return Verdict(text, identity(expr), stopped, True, correct, garbage, is_finite_at_ones(expr) and not garbage)


def is_finite_at_ones(expr: Expr) -> bool:
    return math.isfinite(expr.evaluate(dict.fromkeys(expr.variables, 1.0)))
