"""Tasks and their limits, through the masks, against enumeration."""

import pickle
import random
from copy import deepcopy
from dataclasses import replace

import pytest
from oracles import READERS, all_trees, obeys
from support import reachable, walk

from exprgen import Task
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, TaskError
from exprgen.tasks.automata import task_automaton
from exprgen.tasks.envelopes import Format

TWO = ["x_1", "x_2"]
LIMITED = [
    Task(TWO, ["+", "sin"], max_nodes=4),
    Task(TWO, ["*", "-"], max_constants=1),
    Task(TWO, ["+", "sin"], require_vars=True),
    Task(["x_1"], ["+", "sin", "cos"], forbid_inside={"sin": ["sin", "+"]}),
    Task(["x_1"], ["+", "*", "**"], forbid_inside={"**": ["**", "+"], "+": ["*"]}, max_constants=0),
    Task(["x_1"], ["sqrt", "-", "**"], forbid_inside={"sqrt": ["-"], "-": ["**"], "**": ["sqrt"]}, max_nodes=4),
    Task(TWO, ["sqrt", "-"], False, require_vars=True, max_nodes=4, forbid_inside={"sqrt": ["sqrt"]}),
    Task(TWO, ["*", "/", "sin"], max_nodes=5, max_constants=1, require_vars=True, forbid_inside={"/": ["sin"]}),
]


def words(task, notation):
    """A vocabulary with a token for each word, so that every sequence within a budget can be listed."""
    names = [*task.vars, "C", *(name for name in task.ops if name.isalpha())]
    if notation == "prefix":
        return [f" {word}".encode() for word in [*names, "+", "-", "*", "/", "**", "-1", "0.5"]]
    return [word.encode() for word in [" ", *names, " + ", " - ", "-", "*", "/", "**", "(", ")"]]


@pytest.mark.parametrize("notation", ["infix", "prefix"])
@pytest.mark.parametrize("task", LIMITED, ids=range(len(LIMITED)))
def test_masks_equal_the_plain_task_filtered_by_the_limits(task, notation):
    pieces = words(task, notation)
    vocabulary, format = Vocabulary([*pieces, b""], [len(pieces)]), Format("text", notation)
    plain = task_automaton(Task(task.vars, task.ops, task.constant), format, vocabulary)
    largest = 10 if notation == "infix" else 7
    expected = {
        tokens for tokens in reachable(plain, largest) if obeys(READERS[notation](vocabulary.text(tokens)[1:]), task)
    }
    for budget in range(min(map(len, expected)) + 1, largest + 1):
        fitting = {tokens for tokens in expected if len(tokens) < budget}
        assert reachable(task_automaton(task, format, vocabulary), budget) == fitting, budget


@pytest.mark.parametrize("notation", ["infix", "prefix"])
@pytest.mark.parametrize(
    "task", [*LIMITED, Task(TWO, ["-", "sqrt"], False), Task(["x_1"], [])], ids=range(len(LIMITED) + 2)
)
def test_exactly_the_enumerated_trees_can_be_written(task, notation, vocabulary):
    def write(tree):
        name, *parts = tree[0], *map(write, tree[1:])
        if notation == "prefix":
            return " ".join(["* -1" if (name, len(parts)) == ("-", 1) else name, *parts])
        if len(parts) == 2:
            return "(" + (f" {name} " if name in "+-" else name).join(parts) + ")"
        return name if not parts else f"(-{parts[0]})" if name == "-" else f"{name}({parts[0]})"

    automaton = task_automaton(task, Format("text", notation), vocabulary)
    wider = Task(task.vars, [*task.ops, "*"])
    for tree in all_trees(wider, 5):
        assert automaton.accepts(automaton.read(automaton.start, b" " + write(tree).encode())) == obeys(tree, task), (
            tree
        )


def random_task(rng):
    ops = rng.sample(["+", "-", "*", "/", "**", "sin", "sqrt", "exp", "sinh"], rng.randint(1, 6))
    return Task(
        [f"x_{index}" for index in rng.sample(range(1, 13), rng.randint(1, 5))],
        ops,
        rng.random() < 0.8,
        max_nodes=rng.choice([None, 5, 9, 15]),
        max_constants=rng.choice([None, 0, 2]),
        require_vars=rng.random() < 0.6,
        forbid_inside={
            key: rng.sample(ops, min(2, len(ops))) for key in rng.sample(ops, min(len(ops), rng.randint(0, 2)))
        },
    )


@pytest.mark.parametrize(
    "format", [Format(envelope, notation) for envelope in ("json", "text") for notation in READERS], ids=str
)
def test_hostile_walks_obey_random_limits_at_every_budget(format, vocabulary):
    rng, walked = random.Random(str(format)), 0
    for _ in range(14):
        try:
            task = random_task(rng)
        except TaskError:
            continue
        automaton = task_automaton(task, format, vocabulary)
        for budget in [*range(1, 26, 2), 60]:
            try:
                automaton.check_budget(budget)
            except BudgetError:
                continue
            text = format.expression(walk(automaton, budget, rng, stubborn=True))
            assert obeys(READERS[format.notation](text), task), (task, text)
            walked += 1
    assert walked > 50


@pytest.mark.parametrize(("notation", "opening"), [("infix", 1), ("prefix", 0)])  # the quote merges with a +
def test_many_required_variables_need_no_exponential_search(notation, opening, vocabulary):
    task = Task(
        [f"x_{index + 1}" for index in range(20)],
        ["+", "-", "*", "/", "**"],
        require_vars=True,
        forbid_inside={"**": ["**"]},
    )
    automaton = task_automaton(task, Format("json", notation), vocabulary)
    with pytest.raises(BudgetError, match=f"the least is {opening + 20 * 3 + 19 + 2}"):
        automaton.check_budget(80)
    assert automaton.cached_entries < 10_000


def test_an_ending_that_needs_brackets_is_found(vocabulary):
    task = Task(
        [f"x_{index}" for index in range(1, 5)],
        ["+", "*"],
        require_vars=True,
        forbid_inside={"+": ["+", "*"], "*": ["*"]},
    )
    text = walk(task_automaton(task, Format("text"), vocabulary), 30, random.Random(0))
    assert obeys(READERS["infix"](text.strip()), task)


@pytest.mark.parametrize(
    ("options", "clash"),
    [
        ({"ops": ["sin"]}, "require_vars needs a binary operator"),
        ({"ops": ["+"], "max_nodes": 4}, "needs 5 nodes, but max_nodes is 4"),
        ({"ops": ["+"], "forbid_inside": {"+": ["+"]}}, "forbid_inside.*require_vars"),
    ],
)
def test_a_clash_is_named_up_front(options, clash):
    with pytest.raises(TaskError, match=clash):
        Task(["a", "b", "c"], require_vars=True, **options)


@pytest.mark.parametrize("task", LIMITED)
def test_a_task_can_be_replaced_pickled_and_copied(task):
    assert replace(task) == pickle.loads(pickle.dumps(task)) == deepcopy(task) == task
    wider = replace(task, max_nodes=9)
    assert (wider.max_nodes, wider.forbid_inside) == (9, task.forbid_inside)


@pytest.mark.parametrize("bans", [("sin", "cos"), ["sin"], "sin", (("sin", "cos"),)])
def test_bans_of_another_shape_are_refused(bans):
    with pytest.raises(TaskError, match="list"):
        Task(TWO, ["sin", "cos"], forbid_inside=bans)
