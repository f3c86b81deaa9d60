"""Where a task meets the engine."""

import math
import re
from collections import defaultdict
from functools import lru_cache

from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.engine.automaton import Automaton
from exprgen.engine.lalr.conditions import Condition
from exprgen.engine.vocabulary import Vocabulary
from exprgen.tasks.envelopes import Format
from exprgen.tasks.narrowing import narrow
from exprgen.tasks.task import Task
from exprgen.tasks.template_limits import LIMITS_IN, TemplateLimits

MAX_CACHED_TASKS = 128


@lru_cache(maxsize=MAX_CACHED_TASKS)
def task_automaton(task: Task, format: Format, vocabulary: Vocabulary) -> Automaton:
    return Automaton(read_grammar(narrow(task, format).lark()), vocabulary, _condition(task, format, vocabulary))


def _condition(task: Task, format: Format, vocabulary: Vocabulary) -> Condition | None:
    if not task.has_limits:
        return None
    limits = task.limits._replace(alike=_alike_variables(task, vocabulary) if task.require_vars else ())
    template = task.model_template
    return TemplateLimits(limits, template, format.notation) if template else LIMITS_IN[format.notation](limits)


def _alike_variables(task: Task, vocabulary: Vocabulary) -> tuple[int, ...]:
    """Variables that can swap places without changing the fewest tokens of any text, as bit masks."""
    if not (digit_tokens := _digit_tokens(vocabulary)):
        return ()
    holes = template.holes if (template := task.model_template) else ()
    kinds: defaultdict[tuple, int] = defaultdict(int)
    for place, name in enumerate(task.model_vars):
        digits, fewest = name.removeprefix("x_").encode(), [0.0]
        for end in range(1, len(digits) + 1):
            costs = [fewest[start] + 1 for start in range(end) if digits[start:end] in digit_tokens]
            fewest.append(min(costs, default=math.inf))
        kinds[fewest[-1], *(name in hole for hole in holes)] |= 1 << place
    return tuple(kinds.values())


@lru_cache(maxsize=4)
def _digit_tokens(vocabulary: Vocabulary) -> frozenset[bytes]:
    """None at all if some token joins a variable's digits to their neighbours, for then their cost depends on those."""
    if re.search(rb"_[0-9]|[0-9][^0-9\0]", b"\0".join(vocabulary.pieces)):
        return frozenset()
    return frozenset(filter(bytes.isdigit, vocabulary.pieces))
