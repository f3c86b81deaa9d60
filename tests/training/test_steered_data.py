"""Training rows with numbers and users' operators, and the corpus of law-like formulas."""

import json
from dataclasses import replace
from itertools import islice

import pytest
from support import run_cli

from exprgen.expressions.operators import LISTABLE
from exprgen.tasks.envelopes import Format
from exprgen.tasks.law_corpus import law_corpus
from exprgen.training.data import training_rows
from exprgen.training.run import train
from exprgen.training.settings import TrainSettings

FORMULAS = "0.5*m*v^2\nsin(2*pi*t)*3\nerf(x/sqrt(2))\nhypot(x, 7*2)\n"
OWN = "scipy.special:erf,numpy:hypot"


def rows_of(path, **options):
    train, held_out = training_rows(TrainSettings(data=str(path), **options), lambda row: 0, 1024)
    return train + held_out


def test_chosen_numbers_are_kept_and_the_rest_become_constants(tmp_path):
    (path := tmp_path / "formulas.txt").write_text(FORMULAS)
    rows = rows_of(path, numbers="2,pi", own_ops=OWN)
    assert {str(row.expr) for row in rows} == {"C*x_1*x_2**2", "sin(2*pi*x_1)*C", "erf(x_1/sqrt(2))", "hypot(x_1, C)"}
    assert not any(row.task.unlisted(row.expr) for row in rows)


@pytest.mark.parametrize("envelope", ["json", "text"])
def test_written_records_are_read_back_as_they_were(tmp_path, capsys, envelope):
    path = tmp_path / "records.txt"
    run_cli(capsys, "corpus", "--corpus", "laws", "-n", 60, "--envelope", envelope, "--out", path)
    assert set(rows_of(path)) == set(islice(law_corpus(), 60))


def test_the_law_corpus_has_every_operator_and_rows_with_and_without_numbers():
    rows = list(islice(law_corpus(), 800))
    assert {name for row in rows for name in row.expr.operators} == set(LISTABLE)
    assert 300 < sum(bool(row.expr.numbers) for row in rows) < 600
    assert not {row.expr.key() for row in rows} & {row.expr.key() for row in islice(law_corpus(held_out=True), 20)}
    for format in (Format("json", "prefix"), Format("text", "infix")):
        for task, expr in rows[:100]:
            format.check_record(format.prompt(task) + format.completion(format.spell(expr)))


def test_an_adapter_trains_and_samples_with_them_from_the_shell(tmp_path, capsys, settings):
    (path := tmp_path / "formulas.txt").write_text(FORMULAS)
    train(replace(settings, data=str(path), numbers="2", own_ops=OWN, epochs=1, grammar_loss=True), tmp_path / "a")
    words = ["--vars", "x,t", "--ops", "*", "--own-ops", OWN, "--numbers", "2", "--template", "erf(?(x))*?"]
    out = tmp_path / "samples.jsonl"
    assert run_cli(capsys, "sample", "--model", tmp_path / "a", *words, "-n", 5, "--max-nodes", 8, "--out", out)[0] == 0
    assert all(json.loads(line)["expr"].startswith("erf(") for line in out.read_text().splitlines())
    assert run_cli(capsys, "check", out, "--own-ops", OWN)[0] == 0
    assert run_cli(capsys, "check", out)[0] == 1
    status, _, error = run_cli(capsys, "check", out, "--own-ops", "no_such_module:f")
    assert status == 2 and "cannot import the operator no_such_module:f" in error
