"""Formula files that others published."""

import csv
import math
import os
import random
from pathlib import Path

import numpy as np
import pytest
from oracles import from_infix, symbols, value

from exprgen import parse
from exprgen.files.formulas import read_formulas


@pytest.mark.parametrize(
    ("name", "column"), [("FeynmanEquations", "Formula"), ("nesymres_nc", "eq"), ("dso_benchmarks", "expression")]
)
def test_public_formula_files(name, column):
    path = Path(os.environ.get("FORMULA_FILES", "unset"), f"{name}.csv")
    if not path.exists():
        pytest.skip("set FORMULA_FILES to a folder that holds the public files")
    with path.open(encoding="utf-8-sig") as file:
        texts = [row[column] for row in csv.DictReader(file) if row[column]]
    rng = random.Random(0)
    for text, entry in zip(texts, read_formulas(str(path), vars=["C"]), strict=True):
        if entry.fault:
            assert "harmonic" in text and "harmonic" in entry.fault
            continue
        tree = from_infix(text.replace("lambda", "lambd"))
        for _ in range(200):
            point = {name: rng.uniform(0.1, 4) for name in symbols(tree) if name != "pi"}
            if math.isfinite(expected := value(tree, point)):
                assert entry.expr.evaluate(point) == pytest.approx(expected, rel=1e-7), text
                assert parse(entry.expr.prefix(), "prefix", vars=["C"]).evaluate(point) == pytest.approx(
                    expected, rel=1e-7
                )
                break
        else:
            assert not np.isfinite(entry.expr.evaluate(point)), text
