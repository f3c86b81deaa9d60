"""Where a task meets the engine."""

from functools import lru_cache

from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.engine.automaton import Automaton
from exprgen.engine.vocabulary import Vocabulary
from exprgen.tasks.envelopes import Format
from exprgen.tasks.infix_limits import InfixLimits
from exprgen.tasks.narrowing import narrow
from exprgen.tasks.prefix_limits import PrefixLimits
from exprgen.tasks.task import Task

MAX_CACHED_TASKS = 128


@lru_cache(maxsize=MAX_CACHED_TASKS)
def task_automaton(task: Task, format: Format, vocabulary: Vocabulary) -> Automaton:
    limits = {"infix": InfixLimits, "prefix": PrefixLimits}[format.notation](task.limits) if task.has_limits else None
    return Automaton(read_grammar(narrow(task, format).lark()), vocabulary, limits)
