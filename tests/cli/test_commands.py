"""The commands as a user runs them, with good input and bad."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from oracles import READERS, obeys
from support import PARENS, ROOT, launch_two, run_cli

import exprgen

TASK = ["--vars", "x_1,x_2", "--ops", "-,*,sin"]


def start(*words, **environment):
    command = [sys.executable, "-m", "exprgen", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background ignores Ctrl-C, and its children would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, text=True, preexec_fn=heed_ctrl_c, **pipes)


@pytest.fixture
def sample(tiny_folder):
    return ["sample", "--model", tiny_folder, "--notation", "infix", "--max-new-tokens", 24, "--seed", 0, *TASK]


def test_sample_with_every_limit(sample, capsys, tmp_path):
    (points := tmp_path / "points.csv").write_text("x_1,x_2\n0,1\n-1,2\n")
    limits = "--max-nodes 7 --max-constants 1 --require-vars --forbid-inside sin:sin,- --unique -n 20"
    out = tmp_path / "samples.jsonl"
    assert run_cli(capsys, *sample, *limits.split(), "--finite-on", points, "--out", out) == (0, "", "")
    task = exprgen.Task(
        ["x_1", "x_2"],
        ["-", "*", "sin"],
        max_nodes=7,
        max_constants=1,
        require_vars=True,
        forbid_inside={"sin": ["sin", "-"]},
    )
    texts = [json.loads(line)["expr"] for line in out.read_text().splitlines()]
    assert len(set(texts)) == 20 and all(obeys(READERS["infix"](text), task) for text in texts)
    assert run_cli(capsys, *sample, *limits.split())[1].splitlines() == texts
    assert run_cli(capsys, "check", out)[0] == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--ops +,frob", "unknown operator 'frob'"),
        ("--vars ,", "at least one variable"),
        ("--max-new-tokens 2", "too small"),
        ("--max-new-tokens 1024", "context"),
        ("--model missing", "no model 'missing'"),
        ("-n 0", "n must be"),
        ("-n many", "invalid int"),
        ("--device nowhere", "cannot use device"),
        ("--out missing/samples.txt", "no folder missing"),
        ("--out /dev/full", "No space left"),
        ("--out pyproject.toml", "--overwrite"),
        ("--out samples.csv", "spreadsheet"),
        ("--require-vars --max-nodes 2", "max_nodes"),
    ],
)
def test_bad_input_gets_one_line(words, cause, sample, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    status, printed, error = run_cli(capsys, *sample, *words.split())
    assert (status, printed, error.count("\n")) == (2, "", 1) and cause in error


def test_an_interrupt_leaves_whole_lines_and_a_quiet_run(sample, tmp_path):
    out = tmp_path / "samples.jsonl"
    with start(*sample, "--max-new-tokens", 8, "-n", 10**9, "--out", out) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "exprgen: interrupted\n") and process.returncode == 130
    assert out.read_text().endswith("\n") and all(json.loads(line)["expr"] for line in out.read_text().splitlines())


def test_a_closed_pipe():
    with start("corpus") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read().count("\n") == 1 and process.wait() == 141


def test_no_network_and_no_cached_model(tmp_path):
    with start("sample", *TASK, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path)) as process:
        printed, error = process.communicate()
    assert (process.returncode, printed, error.count("\n")) == (2, "", 1) and "openai-community/gpt2" in error


def test_two_processes_share_one_output(sample):
    lines = launch_two("-m", "exprgen", *sample, "-n", 41).splitlines()
    assert len(lines) == 41 and len(set(lines[:20]) & set(lines[20:])) < 10
    assert all(obeys(READERS["infix"](line), exprgen.Task(["x_1", "x_2"], ["-", "*", "sin"])) for line in lines)


def test_generate_and_check(tiny_folder, capsys, tmp_path):
    (grammar := tmp_path / "parens.lark").write_text("\ufeff" + PARENS + "\r\n")
    command = ["generate", "--grammar", grammar, "--model", tiny_folder, "-n", 5, "--max-new-tokens", 9]
    status, printed, _ = run_cli(capsys, *command, "--on-budget", "close")
    assert status == 0 and run_cli(capsys, "check", "--grammar", grammar, *printed.split())[:2] == (0, "valid\n" * 5)
    status, printed, _ = run_cli(capsys, "check", "--grammar", grammar, "((x]")
    assert status == 1 and "column 4" in printed and "')'" in printed


def test_generate_prints_a_closed_text_only_when_asked(tiny_folder, capsys, tmp_path):
    (grammar := tmp_path / "parens.lark").write_text(PARENS)
    command = ["generate", "--grammar", grammar, "--model", tiny_folder, "-n", 20, "--max-new-tokens", 4, "--seed", 0]
    status, printed, _ = run_cli(capsys, *command, "--on-budget", "close", "--format", "jsonl")
    whole = [row["text"] for row in map(json.loads, printed.splitlines()) if not row["closed"]]
    assert status == 0 and 0 < len(whole) < 20 == len(printed.splitlines())
    status, printed, error = run_cli(capsys, *command)
    assert (status, printed.split(), error.count("\n")) == (2, whole, 1)
    assert all(part in error for part in (f"{20 - len(whole)} of 20", "--max-new-tokens", "--on-budget close"))


@pytest.mark.parametrize("envelope", ["json", "text"])
def test_the_corpus_passes_the_check(envelope, capsys, tmp_path):
    out = tmp_path / "corpus.txt"
    assert run_cli(capsys, "corpus", "-n", 50, "--envelope", envelope, "--notation", "prefix", "--out", out)[0] == 0
    status, printed, _ = run_cli(capsys, "check", out, "--notation", "prefix")
    assert status == 0 and "correct symbols 50 100.0%" in " ".join(printed.split())
    assert run_cli(capsys, "check", out, "--notation", "prefix", "--ops", "+")[0] == 1


def test_fit_names_the_users_columns(capsys, tmp_path):
    mass, speed = np.random.default_rng(0).uniform(1, 3, (2, 40))
    rows = np.c_[mass, speed, 2.5 * mass * speed]
    np.savetxt(data := tmp_path / "data.csv", rows, delimiter=",", header="mass (kg),speed,p", comments="")
    outputs = "--plot", tmp_path / "front.png", "--out", tmp_path / "front.json"
    status, printed, error = run_cli(capsys, "fit", data, "--target", "p", "--ops", "*", "--max-nodes", 5, *outputs)
    mark, size, held_out, *_, formula = printed.splitlines()[-2].split(maxsplit=6)
    assert (status, error, mark, size, held_out, formula) == (0, "", "*", "5", "1", "2.5*`mass (kg)`*speed")
    document = json.loads((tmp_path / "front.json").read_text())
    assert document["format_version"] == 1 and document["front"][-1]["formula"] == formula
    assert (tmp_path / "front.png").stat().st_size


def test_fit_takes_weights_and_a_model_and_can_find_nothing(capsys, tmp_path, tiny_folder):
    x, noise = np.random.default_rng(0).uniform(1, 3, (2, 40))
    rows = np.c_[x, x < 2, np.where(x < 2, 4 * x, 0), noise]
    np.savetxt(data := tmp_path / "data.csv", rows, delimiter=",", header="x,w,y,z", comments="")
    assert " 4*x\n" in run_cli(capsys, "fit", data, "--target", "y", "--weights", "w")[1]
    assert "above 0" in run_cli(capsys, "fit", data, "--target", "y", "--error-bars", "w")[2]
    model = "--model", tiny_folder, "--notation", "infix"
    status, printed, _ = run_cli(capsys, "fit", data, "--target", "z", "-n", 20, "--max-nodes", 7, *model)
    assert status == 0 and printed.startswith("Found nothing")


@pytest.mark.parametrize(("rows", "cause"), [(["1,2"] * 20, "constant"), (["1,2", "2,3"], "too few"), (["1,a"], "'a'")])
def test_fit_refuses_a_table_with_nothing_to_fit(rows, cause, capsys, tmp_path):
    (data := tmp_path / "data.csv").write_text("\n".join(["x,y", *rows]))
    status, _, error = run_cli(capsys, "fit", data, "--target", "y")
    assert status == 2 and cause in error and error.count("\n") == 1
