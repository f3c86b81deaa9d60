"""Steered tasks through the generator: sampling, filters, streams and the scores of given formulas."""

import math
import re

import numpy as np
import pytest
import torch
from oracles import from_infix, symbols

import exprgen
from exprgen import ExprgenError, Operator, Task, parse
from exprgen.sampling.tree_sampler import TreeSampler

CI = Operator("Ci", np.cos)  # its name starts like the constant's
TASK = Task(["x", "t"], ["+", "*", "**", "sin", CI], numbers=[2], max_nodes=9, forbid_inside={"sin": ["sin"]})


@pytest.mark.parametrize("notation", ["infix", "prefix"])
def test_samples_come_in_the_users_names_with_their_numbers_and_operators(tiny_folder, notation):
    generator = exprgen.load(tiny_folder, notation=notation, dtype="float32")
    task = Task(["C", "t"], ["*", "**", CI], numbers=[0.5], template="?(C)*sin(?(t))", max_nodes=9)
    samples = generator.sample(task, 60, seed=0, max_new_tokens=30)
    for sample in samples:
        times, left, (sine, right) = from_infix(sample.expr.infix())
        assert (times, sine) == ("*", "sin") and "t" not in symbols(left) and "C" not in symbols(right)
        assert sample.expr.size <= 9 and "sqrt" not in sample.expr.operators
        assert sample.expr.evaluate({"C": [1.0, 2.0], "t": 1.0}).shape == (2,)
    assert {"Ci", 0.5, "C_"} <= {symbol for each in samples for symbol in symbols(from_infix(each.expr.infix()))}


def test_a_formula_scores_as_under_the_processor(tiny):
    prompt = tiny.tokenizer.encode(tiny.prompt(TASK))
    tokens = [*tiny.tokenizer.encode(' "x_1**2*sin(x_2)"}'), tiny.tokenizer.eos_token_id]
    processor, expected = tiny.logits_processor(TASK, 128), 0.0
    for place, token in enumerate(tokens):
        ids = torch.tensor([prompt + tokens[:place]])
        expected += processor(ids, tiny.model(ids).logits[:, -1].detach()).log_softmax(-1)[0, token].item()
    scores = tiny.log_prob(["x**2*sin(t)", " x^2.0 * SIN(t)", parse("x**2*sin(t)")], task=TASK)
    assert scores.tolist() == pytest.approx([expected] * 3, abs=1e-3)


def test_a_samples_own_text_scores_as_the_sample_does(real):
    samples = real.sample(TASK, 12, seed=0, temperature=0.7)
    usual = [each for each in samples if each.token_ids[:-1] == real.tokenizer.encode(f' "{each.model_text}"}}')]
    scores = real.log_prob([each.text for each in usual], TASK, temperature=0.7)
    assert len(usual) > 6 and scores.tolist() == pytest.approx(real.log_prob(usual).tolist(), abs=1e-3)


@pytest.mark.parametrize("notation", ["infix", "prefix"])
def test_a_variable_may_have_any_name(tiny_folder, notation):
    generator = exprgen.load(tiny_folder, notation=notation)
    task = Task(["exp", "x\u0307"], ["*"], False, numbers=[2], max_nodes=5, require_vars=True)
    assert all(set(each.expr.variables) == set(task.vars) for each in generator.sample(task, 3, max_new_tokens=20))


def test_a_variable_named_like_a_function_is_scored(tiny):
    scores = [tiny.log_prob(f"sin({name})", Task([name], ["sin"])).item() for name in ("sin", "x")]
    assert scores[0] == pytest.approx(scores[1])


def test_a_prefix_model_scores_either_notation(tiny_folder):
    scores = exprgen.load(tiny_folder, notation="prefix").log_prob(["* x sin t", "x*sin(t)"], TASK).tolist()
    assert math.isfinite(scores[0]) and scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("x*cos(t)", TASK, "from column 3 on, at 'cos(t)': it does not list cos"),
        ("x*x_2", TASK, "from column 3 on, at 'x_2': it does not list x_2"),
        ("x**3", TASK, "from column 4 on, at '3': it does not list 3"),
        ("sin(x + sin(t))", TASK, "from column 9 on, at 'sin(t))': the formula breaks forbid_inside"),
        ("x*x*x*x*x*x", TASK, "from column 10 on, at '*x': the formula has 11 nodes"),
        ("x", Task(["x", "t"], ["+"], require_vars=True), "at its end: require_vars asks for t too"),
        ("t*sin(t)", Task(["x", "t"], ["+"], template="?(x)*sin(?)"), "from column 1 on"),
        ("x - x", Task(["x"], ["-"], simplified=True), "not simplified"),
        ("x +", TASK, "ends too early"),
        ("*".join("x" * 50), Task(["x"], ["*"]), "max_new_tokens is 128"),
        ("x", None, "pass task="),
        (3, TASK, "must be text"),
    ],
)
def test_a_forbidden_formula_gets_an_error_that_says_where(tiny, text, task, message):
    with pytest.raises(ExprgenError, match=re.escape(message)):
        tiny.log_prob(text, task)


def test_unique_and_simplified_leave_exactly_the_different_expressions(tiny):
    task = Task(["x"], ["-", "/"], max_nodes=3, simplified=True)
    with pytest.warns(exprgen.ShortfallWarning):
        samples = tiny.sample(task, 20, seed=0, unique=True, max_new_tokens=10, max_draws=2000)
    curves = [each.expr.evaluate({"x": [2.0, 7.0]}, [10] * each.expr.constant_count) for each in samples]
    # x, -x, C, x - C, C - x, x/C and C/x.
    assert len(samples) == len({tuple(curve) for curve in curves}) == 7
    with pytest.raises(ExprgenError, match="cannot enforce"):
        tiny.logits_processor(task)


@pytest.mark.parametrize("tasks", [1, 40])
def test_a_stream_yields_after_a_small_round_whatever_n_is(tiny, monkeypatch, tasks):
    drawn, draw = [], TreeSampler.draw
    monkeypatch.setattr(TreeSampler, "draw", lambda self, counts, bar: drawn.extend(counts) or draw(self, counts, bar))
    next(tiny.stream([TASK] * tasks, 1_000_000 if tasks == 1 else 20, unique=True, max_new_tokens=12))
    assert sum(drawn) <= 32
