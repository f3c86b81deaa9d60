"""Where a task meets the engine."""

from functools import lru_cache

from exprgen.engine.automaton import Automaton
from exprgen.engine.grammar import read_grammar
from exprgen.engine.vocabulary import Vocabulary
from exprgen.expressions.envelopes import Format
from exprgen.expressions.limits import limits_of
from exprgen.expressions.narrowing import narrow
from exprgen.expressions.task import Task

MAX_CACHED_TASKS = 128


@lru_cache(maxsize=MAX_CACHED_TASKS)
def task_automaton(task: Task, format: Format, vocabulary: Vocabulary) -> Automaton:
    return Automaton(read_grammar(narrow(task, format).lark()), vocabulary, limits_of(task, format.notation))
