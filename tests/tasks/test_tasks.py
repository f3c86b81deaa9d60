"""Tasks, their records, the built-in corpus and the judge."""

import json
import pickle
from itertools import islice

import lark
import numpy as np
import pytest
from support import ROOT, parses

from exprgen import Task
from exprgen.errors import DataError, TaskError
from exprgen.tasks.corpora import corpus
from exprgen.tasks.envelopes import Format
from exprgen.tasks.metrics import judge


def test_the_corpus():
    rows, held_out = list(islice(corpus(seed=0), 4000)), list(islice(corpus(seed=1, held_out=True), 400))
    assert rows[:50] == list(islice(corpus(seed=0), 50)) != list(islice(corpus(seed=1), 50))
    assert not {row.expr.key() for row in rows} & {row.expr.key() for row in held_out}
    assert np.median([row.expr.size for row in rows]) == 9
    assert np.mean([len(task.vars) - len(expr.variables) for task, expr in rows]) > 4
    assert not any(task.unlisted(expr) or "C*C" in str(expr) or "(C)" in str(expr) for task, expr in rows)


@pytest.mark.parametrize("envelope", ["json", "text"])
def test_records_follow_their_grammar_files(envelope, tokenizer):
    format, parser = Format(envelope), lark.Lark.open(ROOT / f"grammars/{envelope}.lark", parser="lalr")
    for task, expr in islice(corpus(), 200):
        prompt, completion = format.prompt(task), format.completion(expr.infix())
        assert parses(parser, prompt + completion)
        assert tokenizer.encode(prompt + completion) == tokenizer.encode(prompt) + tokenizer.encode(completion)
        assert envelope == "text" or json.loads(prompt + completion)["expr"] == expr.infix()
    with pytest.raises(DataError):
        format.check_record(prompt + format.completion("x_1 +"))


@pytest.mark.parametrize(
    ("completion", "true"),
    [
        (' "exp(x_1)"} and so on', {"stopped", "parseable", "correct_symbols", "valid"}),
        (' "log(x_1 - C)"}', {"stopped", "parseable"}),
        (' "x_2', {"parseable", "valid"}),
        (' "buy now"}', {"stopped", "garbage"}),
    ],
)
def test_the_judge(completion, true):
    verdict = judge(completion, False, Task(["x_1"], ["exp"]), Format())
    assert {name for name, flag in verdict._asdict().items() if flag is True} == true


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([], ["+"]), "at least one"),
        ((["x"], ["%"]), "unknown operator '%'"),
        ((["a b"], []), "identifier"),
        ((["a", "a"], []), "twice"),
        (("x_1", []), "list"),
    ],
)
def test_bad_tasks(arguments, cause):
    with pytest.raises(TaskError, match=cause):
        Task(*arguments)


def test_tasks_are_values():
    task = Task(["a"], ["sin", "^"], max_nodes=5, forbid_inside={"sin": ["sin"]})
    assert pickle.loads(pickle.dumps(task)) == task
    assert repr(task) == "Task(vars=['a'], ops=['**', 'sin'], max_nodes=5, forbid_inside={'sin': ['sin']})"
