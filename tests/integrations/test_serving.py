"""What keeps a client's constraint from harming a server. None of it needs vLLM."""

import gc
import re
import time

import psutil
import pytest

import exprgen
from exprgen.engine.vocabulary import BYTES
from exprgen.errors import ExprgenError, GrammarError
from exprgen.integrations.serving.client_constraint import client_constraint
from exprgen.integrations.serving.limits import Allowance, Clock, OutOfTime
from exprgen.integrations.serving.trials import Trials

DOUBLING = "start: T0\n" + "".join(f'T{n}: T{n + 1} T{n + 1} "{n}"\n' for n in range(40)) + 'T40: "x"'


@pytest.fixture(scope="module")
def trials():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXPRGEN_COMPILE_SECONDS", "0.7")
        return Trials(lambda: BYTES)


@pytest.mark.parametrize(
    "arguments, shortest",
    [
        ({"exprgen_json": {"type": "array", "minItems": 2}, "other": 1}, "[0,0]"),
        ({"exprgen_json": '{"const": null}'}, "null"),
        ({"exprgen_regex": "a{3,}"}, "aaa"),
        ({"exprgen_choice": ["yes", "no"]}, "no"),
        ({"exprgen_choice": '["maybe"]'}, "maybe"),
        ({"exprgen_cfg": 'a: INT "."\n%import common.INT', "exprgen_start": "a", "exprgen_parser": "earley"}, "1."),
        ({"exprgen_gbnf": 'root ::= "ab"+'}, "ab"),
    ],
)
def test_a_trial_finds_the_least_budget(arguments, shortest, trials):
    assert trials.result(client_constraint(arguments)).least_budget == len(shortest) + 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"exprgen_jsn": "{}"}, "exactly one of"),
        ({"exprgen_json": "{}", "exprgen_regex": "a"}, "exactly one of"),
        ({"exprgen_json": "{}", "exprgen_ticket": "a"}, "no option 'ticket'"),
        ({"exprgen_json": "{"}, "not JSON"),
        ({"exprgen_json": {"const": {1}}}, "not JSON"),
        ({"exprgen_regex": 5}, "must be a string"),
        ({"exprgen_regex": "a" * 1_000_001}, "the limit is 1,000,000"),
        ({"exprgen_choice": "yes"}, "list of strings"),
        ({"exprgen_choice": [1]}, "each choice is a str"),
        ({"exprgen_cfg": 'start: "a"', "exprgen_parser": "cyk"}, "parser must be"),
    ],
)
def test_a_bad_constraint_is_refused_with_its_cause(arguments, message, trials):
    with pytest.raises(ExprgenError, match=message):
        trials.result(client_constraint(arguments))


@pytest.mark.parametrize("line", ["%import .own.X", "%import own.X", "%import .common.INT -> X", "%import .own (X)"])
def test_an_import_reads_no_file(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("__main__.__file__", str(tmp_path / "main.py"), raising=False)
    for name in ("own", "common"):
        (tmp_path / f"{name}.lark").write_text('X: "secret"\nINT: "secret"')
    if "." in line.split()[1][0]:
        assert exprgen.Matcher(f"start: X\n{line}", BYTES).allowed().tolist() == [ord("s")]
    with pytest.raises(GrammarError, match="only Lark's own library"):
        client_constraint({"exprgen_cfg": f"start: X\n{line}"}).compile()


def test_a_costly_constraint_holds_up_no_other(trials):
    costly = client_constraint({"exprgen_cfg": DOUBLING})
    trial = trials.begin(costly)
    assert trials.result(client_constraint({"exprgen_regex": "other"})).least_budget == 6 and not trial.done()
    with pytest.raises(GrammarError, match="allows 0.7 s and 512 MiB"):
        trials.result(costly)
    assert trials.begin(costly) is trial


class Greedy:
    """Stands in for a constraint whose compile takes a gigabyte at once."""

    def digest(self):
        return b"greedy"

    def __reduce__(self):
        return bytes, (2**30,)


def test_a_trial_cannot_take_much_memory(trials):
    with pytest.raises(GrammarError, match="too costly"):
        trials.result(Greedy())


def test_trials_go_on_after_their_process_was_killed(trials):
    trials.result(client_constraint({"exprgen_regex": "before"}))
    trials._process.kill()
    trials._process.wait()
    assert trials.result(client_constraint({"exprgen_regex": "after"})).least_budget == 6


def test_the_process_ends_with_its_server():
    trials = Trials(lambda: BYTES)
    trials.result(client_constraint({"exprgen_regex": "a"}))
    process = psutil.Process(trials._process.pid)
    trials._control.close()
    assert process.wait(30) == 0


def test_slow_constraints_take_turns(monkeypatch):
    monkeypatch.setattr("exprgen.integrations.serving.trials._SLOW", 0)
    trials = Trials(lambda: BYTES)
    first, second = (trials.result(client_constraint({"exprgen_regex": pattern})) for pattern in "xy")
    assert second.due >= first.due + 4.9 * first.seconds > first.due


def test_the_clock_interrupts_work_and_leaves_others_their_allowance(monkeypatch):
    monkeypatch.setenv("EXPRGEN_COMPILE_SECONDS", "0.05")
    clock, spent, other = Clock(), Allowance(0.05), Allowance(0.05)
    with clock.running():
        with pytest.raises(OutOfTime):
            clock.charge(spent, lambda: re.fullmatch("(a|a)*b", "a" * 27))
        for allowance in (spent, Allowance()):  # the reserve is gone too
            with pytest.raises(OutOfTime):
                clock.charge(allowance, lambda: 1)
        assert clock.charge(other, lambda: time.sleep(0.2)) is None
    assert gc.isenabled() and spent.seconds == 0 < other.seconds
