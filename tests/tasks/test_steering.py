"""Numbers, users' operators and templates, through the masks, against trees that exprgen's code never touches."""

import ast
import pickle
import random
import re
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import from_infix, from_prefix, obeys
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from support import reachable, walk

from exprgen import Operator, Task
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, TaskError
from exprgen.tasks.automata import task_automaton
from exprgen.tasks.envelopes import Format

CUBE, HYPOT = Operator("cube", lambda x: x**3), Operator("hypot", np.hypot)
TWO, THREE = ["x_1", "x_2"], ["x_1", "x_2", "x_3"]
STEERED = [
    Task(["x_1"], ["**", "sqrt", "-"], False, numbers=[2, 0.5]),
    Task(["x_1"], ["*", "**", "sqrt"], numbers=[2], max_nodes=4, max_constants=1),
    Task(["x_1"], ["**"], False, numbers=[0.5], max_nodes=5),
    Task(["x_1"], [CUBE, HYPOT], False),
    Task(TWO, ["+", CUBE, HYPOT], False, require_vars=True, forbid_inside={HYPOT: ["+"], "+": ["cube"]}),
    Task(TWO, ["*", "+"], False, template="?(x_1)*sin(?(x_2))"),
    Task(TWO, ["-", "*"], template="? - ?(x_2)", max_constants=1),
    Task(TWO, ["+"], False, template="?**2", require_vars=True),
    Task(TWO, ["-", "**", "sqrt"], False, template="-?(x_1)**?"),
    Task(THREE, ["/", "sin"], template="C/?(x_1, x_2) + ?(x_2, x_3)", require_vars=True, max_nodes=7),
    Task(TWO, ["+", "*"], False, template="sqrt(?)*x_1", forbid_inside={"*": ["+"]}),
    Task(TWO, ["+", HYPOT], False, template="hypot(?(x_1), ?)", require_vars=True),
]


def tree_of(text, notation, task):
    """With every symbol as a string."""

    def spelt(tree):
        return str(tree[0]), *map(spelt, tree[1:])

    half_is_number = 0.5 in task.numbers or "0.5" in (task.template or "")
    return spelt(from_infix(text) if notation == "infix" else from_prefix(text, half_is_number))


def allows(task, tree):
    numbers = [str(number) for number in task.numbers]

    def fits(frame, tree):
        if frame[0] == "hole":
            variables = [name for (name,) in frame[1:]] or task.vars
            plain = {"max_nodes": None, "max_constants": None, "require_vars": False, "forbid_inside": ()}
            return obeys(
                tree, SimpleNamespace(vars=variables, ops=[*task.ops, *numbers], constant=task.constant, **plain)
            )
        return frame[0] == tree[0] and len(frame) == len(tree) and all(map(fits, frame[1:], tree[1:]))

    whole = SimpleNamespace(**{name: getattr(task, name) for name in task.__slots__})
    whole.ops = [*task.ops, *numbers, *re.findall(r"\*\*|[-+*/]|[\w.]+", task.template or "")]
    return fits(frame_of(task), tree) and obeys(tree, whole)


def words(task, notation):
    names = [*task.vars, "C", *task.all_numbers, *(name for name in task.all_ops if name.isalpha())]
    if notation == "prefix":
        return [f" {word}".encode() for word in dict.fromkeys([*names, "+", "-", "*", "/", "**", "-1", "0.5"])]
    return [word.encode() for word in [" ", *names, " + ", " - ", "-", "*", "/", "**", "(", ")", ", "]]


@pytest.mark.parametrize("notation", ["infix", "prefix"])
@pytest.mark.parametrize("task", STEERED, ids=range(len(STEERED)))
def test_masks_equal_a_plain_task_filtered_by_the_oracle(task, notation):
    pieces = words(task, notation)
    vocabulary, format = Vocabulary([*pieces, b""], [len(pieces)]), Format("text", notation)
    plain = Task(task.vars, task.all_ops, task.constant, numbers=task.all_numbers)
    automaton = task_automaton(task, format, vocabulary)
    largest = (9 if len(pieces) > 14 else 10) if notation == "infix" else 7
    largest = max(largest, automaton.least_budget())
    expected = set()
    for tokens in reachable(task_automaton(plain, format, vocabulary), largest):
        text = vocabulary.text(tokens)[1:]
        if allows(task, tree_of(text, notation, task)) and has_fixed_spelling(text, task, notation):
            expected.add(tokens)
    assert expected
    for budget in range(min(map(len, expected)) + 1, largest + 1):
        assert reachable(automaton, budget) == {tokens for tokens in expected if len(tokens) < budget}, budget


def has_fixed_spelling(text, task, notation):
    """The fixed part has one spelling: no brackets round it that it does not need, and a root as sqrt."""
    if task.template is None:
        return True
    if notation == "prefix":
        return "sqrt" not in task.template or "sqrt" in text
    pattern = ".+".join(map(re.escape, re.split(r"\?(?:\([^)]*\))?", task.template)))
    return bool(re.fullmatch(pattern, text)) and bare_frame(frame_of(task), ast.parse(text, mode="eval").body, text)


def frame_of(task):
    """The template's holes become calls of `hole`, which Python's parser can read."""
    return tree_of(re.sub(r"\?(?!\()", "?()", task.template or "?").replace("?", "hole"), "infix", task)


def bare_frame(frame, node, text):
    """None of these templates needs brackets, besides those of its functions."""
    if frame[0] == "hole":
        return True
    if text[: node.col_offset].endswith("(") and text[node.end_col_offset :].startswith(")") and frame[1:]:
        return False
    children = (
        node.args
        if isinstance(node, ast.Call)
        else [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    )
    return all(bare_frame(part, child, text) for part, child in zip(frame[1:], children, strict=True))


def random_task(rng):
    variables = [f"x_{index}" for index in rng.sample(range(1, 13), rng.randint(1, 6))]
    ops = rng.sample(["+", "-", "*", "/", "**", "sin", "sqrt", CUBE, HYPOT], rng.randint(1, 6))
    frame = rng.choice([None, "?*sin(?)", "C*?**2 - ?", "-?/(1 + exp(?))", "?**?", "sqrt(? + ?)*?", "?", "?**0.5"])

    def hole(_):
        return rng.choice(["?", f"?({', '.join(rng.sample(variables, rng.randint(1, len(variables))))})"])

    return Task(
        variables,
        ops,
        rng.random() < 0.8,
        numbers=rng.sample([1, 2, 0.5, 10, 1e-05, 2.5], rng.randint(0, 3)),
        max_nodes=rng.choice([None, 9, 15]),
        max_constants=rng.choice([None, 1, 2]),
        require_vars=rng.random() < 0.6,
        forbid_inside={key: rng.sample(ops, 1) for key in rng.sample(ops, min(len(ops), rng.randint(0, 2)))},
        template=frame and re.sub(r"\?", hole, frame),
    )


@pytest.mark.parametrize("format", [Format("json", "infix"), Format("text", "prefix")], ids=str)
def test_hostile_walks_obey_random_tasks_at_every_budget(format, vocabulary, tasks=25, seed=0):
    rng, walked = random.Random(seed), 0
    for _ in range(tasks):
        try:
            task = random_task(rng)
        except TaskError:
            continue
        automaton = task_automaton(task, format, vocabulary)
        least = automaton.least_budget()
        with pytest.raises(BudgetError):
            automaton.check_budget(least - 1)
        for budget in (least, least + 1, least + 4, least + 12, least + 40):
            text = format.expression(walk(automaton, budget, rng, stubborn=True))
            assert allows(task, tree_of(text, format.notation, task)), (task, text)
            assert task.parse(text, format.notation).size == len(flat(tree_of(text, format.notation, task)))
            walked += 1
    assert walked > 50


def flat(tree):
    return [tree[0], *(each for child in tree[1:] for each in flat(child))]


@pytest.mark.parametrize("notation", ["infix", "prefix"])
def test_a_template_is_refused_only_if_nothing_fits_it(notation, vocabulary):
    holes = ["?(x_1)", "?(x_1, x_2)", "?(x_2, x_3)", "?"]
    for first, second, ops, max_nodes in product(holes, holes, (["sin"], ["+"]), (3, 5)):
        offered = [set(re.findall(r"x_\d", hole) or THREE) for hole in (first, second)]
        can_be_met = set.union(*offered) == set(THREE) and ops == ["+"] and max_nodes == 5
        options = {"template": f"{first}**{second}", "require_vars": True, "max_nodes": max_nodes}
        if not can_be_met:
            with pytest.raises(TaskError, match="require_vars"):
                Task(THREE, ops, **options)
            continue
        task = Task(THREE, ops, **options)
        text = walk(task_automaton(task, Format("text", notation), vocabulary), 40, random.Random(0))
        assert allows(task, tree_of(text.strip(), notation, task))


@pytest.mark.parametrize("notation", ["infix", "prefix"])
def test_many_required_variables_share_their_endings(notation, vocabulary):
    task = Task([f"x_{index + 1}" for index in range(30)], ["+", "*", "**", "sin"], require_vars=True, max_nodes=70)
    automaton = task_automaton(task, Format("text", notation), vocabulary)
    text = walk(automaton, 140, random.Random(0), stubborn=True)
    assert allows(task, tree_of(text.strip(), notation, task)) and automaton.cached_entries < 60_000


@pytest.mark.parametrize("notation", ["infix", "prefix"])
@pytest.mark.parametrize("count", [6, 9, 20])
def test_required_variables_are_matched_to_overlapping_holes(count, notation, vocabulary, seed=0):
    rng, names = random.Random(seed), np.array([f"x_{index + 1}" for index in range(count)])
    takes = np.array([[rng.random() < 0.3 for _ in names] for _ in range(8)])
    takes[[rng.randrange(8) for _ in names], range(count)] = True
    takes[~takes.any(1), 0] = True
    unmatched_holes = int(np.sum(maximum_bipartite_matching(csr_array(takes), perm_type="column") < 0))
    least_nodes = 2 * (count + unmatched_holes) - 1
    template = " + ".join(f"?({', '.join(names[row])})" for row in takes)
    task = Task(names.tolist(), ["+", "*"], template=template, require_vars=True, max_nodes=least_nodes)
    with pytest.raises(TaskError):
        replace(task, max_nodes=least_nodes - 1)
    automaton = task_automaton(task, Format("text", notation), vocabulary)
    text = walk(automaton, automaton.least_budget() + seed % 3, rng, stubborn=True)
    assert obeys(tree_of(text.strip(), notation, task), task) and automaton.cached_entries < 60_000


def test_variables_are_not_alike_where_a_token_joins_a_digit_to_its_neighbour():
    pieces = [b" ", b"x_", b"1", b"2", b"3", b"*", b"*x_3", b""]
    automaton = task_automaton(Task(THREE, ["*"], False, require_vars=True), Format("text"), Vocabulary(pieces, [7]))
    assert automaton.least_budget() == len([b" ", b"x_", b"1", b"*", b"x_", b"2", b"*x_3", b"EOS"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"numbers": [-2]}, "list 2 and the operator -"),
        ({"numbers": [float("nan")]}, "finite"),
        ({"numbers": ["two"]}, "finite numbers or 'pi', not 'two'"),
        ({"numbers": 2}, "must be a list"),
        ({"numbers": range(101)}, "at most 100"),
        ({"vars": ["pi"], "numbers": ["pi"]}, "both a variable and the number"),
        ({"ops": ["cube"]}, "unknown operator 'cube'"),
        ({"ops": [CUBE, Operator("cube", np.cbrt)]}, "two different operators"),
        ({"vars": ["cube"], "ops": [CUBE]}, "both a variable and an operator"),
        ({"template": "x*y"}, "1 to 8 holes"),
        ({"template": "?*"}, "cannot be read.*ends too early"),
        ({"template": "?(z)"}, "uses 'z', but the variables are x, y"),
        ({"template": "?(x + y)"}, "uses 'x \\+ y'"),
        ({"template": "?()"}, "write a plain"),
        ({"template": "erf(?)"}, "unknown function 'erf'"),
        ({"template": ["?"]}, "must be text"),
        ({"template": "C*?", "constant": False}, "1 constant.s., but the task allows 0"),
        ({"template": "?*sin(?)", "max_nodes": 3}, "has 4 nodes"),
        ({"template": "sin(sin(?))", "forbid_inside": {"sin": ["sin"]}}, "breaks forbid_inside"),
        ({"template": "?(x)", "require_vars": True}, "no place for it"),
    ],
)
def test_a_bad_task_is_refused_with_its_cause(options, cause):
    with pytest.raises(TaskError, match=cause):
        Task(**{"vars": ["x", "y"], "ops": ["+"], **options})


def test_a_steered_task_can_be_replaced_and_pickled():
    task = Task(["x", "t"], ["*", HYPOT], numbers=["pi", 2.0, 0.5], template="?(x)*sin(?(t))", simplified=True)
    assert replace(task) == pickle.loads(pickle.dumps(task)) == task and task.numbers[:2] == (0.5, 2)
    assert task != replace(task, ops=["*", Operator("hypot", np.maximum)])
