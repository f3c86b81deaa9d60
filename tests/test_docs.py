"""Every code block of the manual runs, and prints what the page shows.

Only what would take minutes gets the tiny model.
"""

import re
import runpy
import shlex
import sys
from unittest import mock

import pytest
from manual import examples
from oracles import READERS, obeys
from support import ROOT

import exprgen

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
POLICY_PAGE = ROOT / "docs" / "policy-gradient.md"
SERVING_PAGE = ROOT / "docs" / "serving.md"  # tests/integrations runs its blocks, where their programs are installed


def run_line(line, tiny_folder):
    *setup, words = map(shlex.split, line.split(" && "))
    if words == ["pytest"]:  # this very run, after the same installation as in CI
        assert setup[-2][-1] in (ROOT / ".ci" / "run").read_text()
        return
    script, *arguments = words[1:] if words[0] == "python" else ["exprgen/__main__.py", *words[1:]]
    if script == "bench/run.py":
        arguments += ["--model", str(tiny_folder), "--notation", "infix", "-n", "1", "--budget", "8"]
    elif script == "train.py" or arguments[0] == "train":
        arguments += ["--base-model", str(tiny_folder), "--rows", "4", "--epochs", "1", "--eval-samples", "0"]
    with mock.patch.object(sys, "argv", [script, *arguments]), pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / script), run_name="__main__")
    assert stop.value.code == 0, line


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in (POLICY_PAGE, SERVING_PAGE)],
    ids=lambda page: page.stem,
)
def test_code_blocks_run(page, tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grammars").symlink_to(ROOT / "grammars")
    (tmp_path / "formulas.csv").write_text("name,formula\nenergy,m*v^2/2\nwave,A*sin(k*x)\n")
    (tmp_path / "data.csv").write_text("x,y\n" + "".join(f"{x},{3 * x * x}\n" for x in range(20)))
    names, printed = {}, []
    for language, code, output in examples(page):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_line(line, tiny_folder)
        printed.append(capsys.readouterr().out)
        if output is not None:
            assert printed[-1] == output, code
    assert any(printed)


def test_the_policy_gradient_loop_raises_its_reward(tiny_adapter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, drawn, names = exprgen.load(tiny_adapter, trainable=True), [], {}
    sample = generator.sample
    generator.sample = lambda *task, **options: drawn.append(sample(*task, **options)) or drawn[-1]
    (example,) = examples(POLICY_PAGE)
    with mock.patch("exprgen.load", return_value=generator):
        exec(example.code.replace("lr=1e-3", "lr=2e-2"), names)  # the tiny model's adapter has far less to move
    untuned = exprgen.load(tiny_adapter).sample(names["task"], 5 * 32, seed=0, max_new_tokens=24)
    assert sum(names["history"][-5:]) > sum(map(names["reward"], untuned)) / 32 + 0.5
    assert all(obeys(READERS["infix"](each.text), names["task"]) for step in drawn for each in step)
    assert exprgen.load("tuned", notation="infix").sample(names["task"], max_new_tokens=24)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], heading
