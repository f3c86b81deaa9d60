"""Files as people save them."""

import json
from unittest import mock

import datasets
import pandas
import pytest

from exprgen.errors import DataError
from exprgen.files.formulas import read_formulas
from exprgen.files.numbers import read_numbers
from exprgen.files.output import check_output, replacing

FORMULAS = ["x + y", "x**2"]
RECORD = {"vars": ["x", "y"], "ops": ["+", "**", "SIN"], "cons": "C"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "x+y\npow(x,2)"),
        ("a.txt", "\ufeffFormula\r\n\r\nx + y\r\n  x^2  \r\n\r\n"),
        ("a.csv", 'name,formula\na,x+y\nb,"pow(x,2)"\n'),
        ("a.CSV", "\ufeffMy formulas;;\r\n;;\r\nName;FORMULA;\r\na;x+y;\r\n;;\r\nb;pow(x,2);\r\n"),
        ("a.csv", "Formula\nname,formula\na,x+y\nb,x^2\n"),
        ("a.csv", "Column,formula\n\nname,formula,note\na,x+y\nb,x^2\n"),
        ("a.csv", '"Feynman-set\nSaved,2024-01-31\nname,formula\na,x+y\nb,x^2\n'),
        ("a.csv", "sep=;\nname;formula\na;x+y\nb;x^2\n"),
        ("a.csv", ",formula,kind\n0,x+y,equation\n1,x^2,equation\n"),
        ("a.csv", 'expr,n\n"vars: x, y\noper: +, **\nexpr: x+y",1\nx^2,2\n'),
        ("a.csv", "expr\nx+y\npow(x,2)\n"),
        ("a.tsv", "name\tequation\na\tx+y\nb\tpow(x, 2)\n"),
        ("a.jsonl", '\ufeff{"Formula": "x+y"}\r\n\r\n{"Formula": "x^2"}\r\n'),
        ("a.txt", "".join(json.dumps({**RECORD, "expr": expr}) + "\n" for expr in FORMULAS)),
        ("a.txt", "".join(f"vars: x, y\noper: +, **\ncons: C\nexpr: {expr}<|endoftext|>\n" for expr in FORMULAS)),
    ],
)
def test_every_way_of_saving_gives_the_same_formulas(name, text, saved):
    assert [str(entry.expr) for entry in read_formulas(saved(text, name))] == FORMULAS


def test_parquet_and_hub_data_sets(tmp_path):
    table = {"i_prompt_n": [f"vars: x, y\noper: +, **\ncons: C\nexpr: {expr}" for expr in FORMULAS], "other": [1, 2]}
    pandas.DataFrame(table).to_parquet(path := tmp_path / "a.parquet")
    with mock.patch("datasets.load_dataset", return_value=datasets.Dataset.from_dict(table)):
        for source in (str(path), "owner/name"):
            assert [str(entry.expr) for entry in read_formulas(source, "i_prompt_n")] == FORMULAS


def test_each_bad_row_comes_back_with_its_line(saved):
    text = 'title\nname,formula\n"two\nlines",x\nb,\nc,pow(x,2)\nd,__import__(x)\n'
    entries = list(read_formulas(saved(text)))
    assert [(entry.place, entry.expr is None) for entry in entries] == [
        ("line 3", False),
        ("line 5", True),
        ("line 6", True),
        ("line 7", True),
    ]
    assert "3 cells under 2 columns" in entries[2].fault and "__import__" in entries[3].fault


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,2\n-3,4e2\n",
        "\ufeffRun 7, y against x\r\n\r\nx;Y\r\n1,5;2\r\n;\r\n-3;400\r\n",
        'x\ty\n"1.5"\t 2 \n−3\t400\n\n',
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(text, saved):
    table = read_numbers(saved(text), ["y"], others_too=True)
    assert {name: column.tolist() for name, column in table.items()} == {"y": [2, 400], "x": [1.5, -3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n,3\n", "line 3, column 'x': the cell is empty"),
        ("x,y\n1,two\n", "line 2, column 'y': 'two' is not"),
        ("x,y\n1,nan\n", "not a finite number"),
        ("x;y\n1,500;2\n", "decimal comma or a thousands separator"),
        ("x,x,y\n1,2,3\n", "two columns named 'x'"),
        ("a,b\n1,2\n", "no column named y"),
        ('x,y\n1,2\n2,"3\n3,4\n', "line 3.*quote"),
        ('x\ty\tnote\n1\t2\t"\n2\t3\tok\n3\t4\t"\n', "line 2.*whole rows"),
        ("x,y\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_bad_table_names_its_cause(text, cause, saved):
    with pytest.raises(DataError, match=cause):
        read_numbers(saved(text), ["y"], others_too=True)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(DataError, match="--overwrite"):
        check_output(path, overwrite=False)
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
