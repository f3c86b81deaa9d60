"""Where a task meets the engine."""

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
    return Automaton(read_grammar(narrow(task, format).lark()), vocabulary, _condition(task, format.notation))


def _condition(task: Task, notation: str) -> Condition | None:
    if template := task.model_template:
        return TemplateLimits(task.limits, template, notation)
    return LIMITS_IN[notation](task.limits) if task.has_limits else None
