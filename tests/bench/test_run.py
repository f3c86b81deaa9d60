"""The protocol benchmark on a model that knows nothing, and the judge that it uses."""

import json
import subprocess
import sys

import pytest
from oracles import READERS, obeys
from support import ROOT, launch_two

from exprgen import Task
from exprgen.tasks.metrics import MEASURES


def test_two_processes_write_one_set_of_results(tiny_folder, tmp_path):
    options = "--notation infix --decoder llguidance -n 3 --temperature 2 --budget 12 --batch-size 6"
    printed = launch_two("bench/run.py", "--model", tiny_folder, "--out", tmp_path, *options.split())
    assert printed.count("Not measured here") == 1 and (tmp_path / "results.png").stat().st_size
    document = json.loads((tmp_path / "results.json").read_text())
    results = {row["decoder"]: row for row in document["results"]["measured"]}
    assert document["settings"]["temperature"] == 2 and document["versions"]["torch"] and document["hardware"]["cores"]
    assert [results["constrained"][name] for name in MEASURES[:4]] == [1, 1, 1, 0]
    assert results["constrained+finite"]["valid"] == 1 and results["constrained"]["closed_by_budget"] > 0
    assert results["unconstrained"]["parseable"] == 0 and results["llguidance"]["stopped"] < 1
    rows = [json.loads(line) for line in (tmp_path / "samples.jsonl").read_text().splitlines()]
    forced = [row for row in rows if row["decoder"] == "constrained"]
    assert (len(rows), len(forced)) == (60, 12)
    assert all(obeys(READERS["infix"](row["expr"]), Task(row["vars"], row["ops"])) for row in forced)


@pytest.mark.parametrize(("words", "cause"), [("--task x_1:frob", "frob"), ("-n 0", "n must be")])
def test_bad_input_gets_one_line(words, cause):
    done = subprocess.run([sys.executable, "bench/run.py", *words.split()], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and cause in done.stderr
