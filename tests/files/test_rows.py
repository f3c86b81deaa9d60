"""No line under the header goes missing, and no valid CSV is refused."""

import csv
import io
import random

import pyarrow
import pyarrow.parquet
import pytest

from exprgen.errors import DataError
from exprgen.files.formulas import read_formulas
from exprgen.files.numbers import read_numbers


def outcomes(source, **options):
    return [f"{entry.place}!" if entry.fault else str(entry.expr) for entry in read_formulas(source, **options)]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "name,formula\na,x+1\nb,x*y\nequation,x/y,note\nd,x-y", ["x + 1", "x*y", "line 4!", "x - y"]),
        ("a.csv", "name,formula\nequation,x/y,note\nd,x-y", ["line 2!", "x - y"]),
        ("a.csv", "name,formula\na,x+1\nname,formula\nd,x-y", ["x + 1", "line 3!", "x - y"]),
        ("a.csv", ",Formula\n0,x+1\n,FORMULA\n0,x-y", ["x + 1", "line 3!", "x - y"]),
        ("a.csv", "name,formula\na,x+1\nid,equation\nd,x-y", ["x + 1", "line 3!", "x - y"]),
        ("a.csv", "eq\neq\n(eq)\n", ["line 2!", "eq"]),
        ("a.csv", "name,formula,\na,x+1,\nb,1,5*x\n", ["x + 1", "line 3!"]),
        ("a.txt", "eq\nx+1\n", ["line 1!", "x + 1"]),
        ("a.txt", "Formula\nx+1\nFormula\nx-y\n", ["x + 1", "line 3!", "x - y"]),
        ("a.txt", "x+1<|endoftext|>-y\n<|endoftext|><|startofex|>y<|endofex|><|endoftext|>\n", ["line 1!", "y"]),
        ("a.txt", '{"vars": ["x"], "ops": ["+"], "expr": "x", "expr": "x+x"}\n', ["line 1!"]),
        ("a.jsonl", '{"eq": "x+1"}\n{"eq": "x", "eq": "y"}\n{"note": "done"}\n', ["x + 1", "line 2!", "line 3!"]),
    ],
)
def test_each_line_gives_a_formula_or_a_fault(name, text, expected, saved):
    assert outcomes(saved(text, name)) == expected


@pytest.mark.parametrize("title", ["Kinematics", "Feynman - Bonus"])
def test_a_title_or_a_columns_name_may_parse_as_a_formula(title, saved):
    assert outcomes(saved(f"{title}\nname,formula,R^2\na,x*y,1")) == ["x*y"]


def test_a_declared_variable_is_no_heading(saved):
    assert outcomes(saved("eq\nx+eq\n", "a.txt"), vars=["eq", "x"]) == ["eq", "x + eq"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,f\na,x+1\nequation,x/y\nd,x-y\n", "line 2.*looks like data"),
        ("name,formula\na,x+1\nformula,name\nx-y,d\n", "line 3.*second header"),
        ("Formula, Feynman\nname,formula\na,x+1\n", "line 2.*second header"),
        ('name,formula,note\na,x+1,"\nb,x*y,"\nc,y,\n', "line 2.*to line 3.*quote"),
        ('name,formula,note\na,x+1,"Smith, J\nb,x*y\nc,x/y,12"\n', "line 2.*to line 4.*quote"),
        ('formula,units,note\nx+1,m/s,"check\nx*y,kg,b\nsin(x),m,pipe 5"\nx*2,s,d', "line 2.*quote"),
        ('formula,note\nx+1,"a\ndist/time,b\nmass/vol,c"\nx*2,d', "line 2.*quote"),
        ('formula\n"x+y\n-x"\n', "line 2.*quote"),
    ],
)
def test_a_file_of_formulas_that_would_lose_rows_is_refused(text, cause, saved):
    with pytest.raises(DataError, match=cause):
        outcomes(saved(text))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x,y\n1,2\n2,4\n3,6\n\nx,y,z\n7,7,7\n8,8,8", "line 6"),
        ("a.csv", "y\n1\n2\nx;y\n7;7\n", "line 4"),
        ("a.csv", "x,y\n1,2\nx,y\n2,4\n", "line 3.*second header"),
        ("a.csv", "x,y,\n1,2,\n1,5,3\n", "line 3.*column 3, which has no name"),
        ("a.csv", "x,,y\n1,5,3\n", "line 2.*column 2, which has no name"),
        ("a.csv", 'x,y,"note\n1,2,5"\n2,4,\n', "line 1.*quote"),
        ("a.csv", 'x,y,note\n1,2,"about\n2,4\n3,6,5"\n', "line 2.*quote"),
        ("a.csv", 'x,y,run,note\n1,2,7,"check\n2,4,,a\n4,8,,pipe 5"\n5,10,8,c', "line 2.*quote"),
        ("a.csv", 'x,note,y\n1,"hot, dry,2\n2,a,4\n4,pipe 5",8\n5,c,10', "line 2.*quote"),
        ("a.csv", 'x,y,note\n1,2,"check\n2,4\n3,6\n5,10"\n6,12', "line 2.*quote"),
        ("a.csv", "x;y;day\n1;950;01.02\n2;1.200;02.02", "line 3.*thousands"),
        ("a.csv", 'note,x,y\n"a,1,2\nb",2,4\n', "line 2.*quote"),
        ("a.jsonl", '{"x": 1, "y": 2}\n{"x": 2, "y": 4, "z": 1}\n', "line 1, column 'z'"),
        ("a.jsonl", '{"x": 1, "Y": 2}\n{"x": 2, "Y": 4, "y": 1}\n', "'Y' in some rows"),
        ("a.jsonl", '{"x": 1, "y": 2, "y": 3}\n', "line 1.*'y' is given twice"),
    ],
)
def test_a_table_that_would_lose_rows_or_cells_is_refused(name, text, cause, saved):
    with pytest.raises(DataError, match=cause):
        read_numbers(saved(text, name), ["y"], others_too=True)


def test_a_row_of_numbers_equal_to_the_header_is_data(saved):
    assert read_numbers(saved("0,1\n0,1\n2,3\n"), ["1"])["1"].tolist() == [1, 3]


def test_parquet_columns_of_one_name_are_refused(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table([[1], [2]], names=["y", "y"]), path := tmp_path / "a.parquet")
    with pytest.raises(DataError, match="two columns named 'y'"):
        read_numbers(str(path), ["y"])


def written(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("source", ["Smith, 1990\nJones, 1991", "Smith\nJones, 1991", "long " * 40_000], ids=len)
def test_a_remark_may_be_long_or_have_lines(source, saved):
    assert outcomes(saved(written([["formula", "source"], ["x+y", source]]))) == ["x + y"]


def test_what_the_csv_module_writes_is_read_back(saved):
    rng = random.Random(0)
    pieces = ["Smith", "Jones, 1991", "see p. 3", ", ", ";", "\t", "|", '"', " ", "\n", "\r\n", "\n\n", "é"]
    for _ in range(300):
        names = ["formula", "x", "y", "note", "source,\n(book)"]
        rng.shuffle(names)
        rows = [
            {name: "".join(rng.choices(pieces, k=rng.randrange(7))) for name in names}
            | {"formula": rng.choice(["x + y", "sin(x)", "x"]), "x": rng.uniform(-9, 9), "y": rng.randrange(2000)}
            for _ in range(rng.randint(1, 4))
        ]
        text = written(
            [names, *([row[name] for name in names] for row in rows)],
            delimiter=rng.choice(",;\t|"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        )
        table = read_numbers(source := saved(text), ["y"], others_too=True)
        assert {name: column.tolist() for name, column in table.items()} == {
            name: [row[name] for row in rows] for name in "xy"
        }
        assert outcomes(source) == [row["formula"] for row in rows]
