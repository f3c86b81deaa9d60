"""Which numbers a table holds, and which of its columns are data."""

import pandas
import pytest
from support import run_cli

from exprgen.errors import DataError
from exprgen.files import numbers
from exprgen.files.numbers import read_numbers

FRAME = pandas.DataFrame({"t": [3, 1, 8], "x": [0.5, 1.5, 2.5], "y": [2, 4, 7]})


def read(source, *wanted):
    table = read_numbers(str(source), ["y", *wanted], others_too=not wanted)
    return {name: column.tolist() for name, column in table.items()}


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n0,5;950,000\n1,5;1,200\n",
        "x,y\n1,950\n2,1.200\n",
        "x\ty\n1\t950.000\n2\t1.200\n",
    ],
)
def test_the_whole_file_shows_the_decimal_mark(text, saved):
    assert read(saved(text))["y"] == read(saved(text), "y")["y"] == [950, 1.2]


def test_only_a_column_that_is_used_vouches_for_a_decimal_point(saved):
    source = saved("version;y\n0.5;950\n1.5;1.200\n")
    assert read(source)["y"] == [950, 1.2]
    with pytest.raises(DataError, match="line 3.*thousands"):
        read(source, "y")


@pytest.mark.parametrize("wanted", [(), ("y",)])
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x;y\n0,5;950\n1,5;1.200", "line 3.*'1.200'.*'0,5' on line 2.*write 1200"),
        ("a.csv", 'x,y\n"0,5",950\n"1,5",1.200', "line 3.*'1.200'.*write 1200"),
        ("a.csv", 'x,y\n0.5,950\n1.5,"1,200"', "line 3.*'1,200'.*write 1200"),
        ("a.csv", "x;y\n0,5;950\n1,5;1,200", "line 3.*'1,200'.*write 1200 or 1,2000"),
        ("a.csv", "x;y\n1;950\n2;1.200", "line 3.*'1.200'.*write 1200 or 1.2000"),
        ("a.tsv", "x\ty\n1\t950\n2\t1.200", "line 3.*'1.200'.*write 1200"),
        ("a.csv", "x;y\n1;1.234,5", "line 2.*'1.234,5' has thousands separators"),
        ("a.csv", "x,y\n1,1_000", "line 2.*'1_000' has thousands separators"),
        ("a.csv", "x,y\n1,2021_03", "line 2.*'2021_03' is not"),
        ("a.jsonl", '{"y": 2}\n{"y": true}', "line 2.*'True' is not"),
        ("a.jsonl", f'{{"y": {10**400}}}', "line 1.*not a finite"),
    ],
    ids=lambda value: value[:30],
)
def test_a_doubtful_number_is_refused(name, text, cause, wanted, saved):
    with pytest.raises(DataError, match=cause):
        read(saved(text, name), *wanted)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n0,5;1\n2;1.25\n", "line 3.*'1.25' has a decimal point.*'0,5' on line 2"),
        ("x;y\n1 000;1\n2 000;2\n", "line 2, column 'x'.*thousands"),
        ("x,y\nn/a,1\n2,2\n", "line 2, column 'x'.*--columns"),
    ],
)
def test_a_column_with_some_numbers_is_never_left_out(text, cause, saved):
    with pytest.raises(DataError, match=cause):
        read(saved(text))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.parquet", lambda frame, path: frame.to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.rename_axis("run").to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.set_index(FRAME.t.values, append=True).to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.reset_index().to_parquet(path)),
        ("a.csv", lambda frame, path: frame.to_csv(path)),
        ("a.csv", lambda frame, path: frame.set_index(FRAME.t.values, append=True).to_csv(path)),
        ("a.csv", lambda frame, path: frame.to_csv(path) or pandas.read_csv(path).to_csv(path)),
        ("a.jsonl", lambda frame, path: frame.reset_index().to_json(path, orient="records", lines=True)),
    ],
)
def test_an_index_is_no_input(name, save, tmp_path):
    save(FRAME.set_index("t").rename_axis(None), tmp_path / name)
    assert read(tmp_path / name) == FRAME[["x", "y"]].to_dict("list")


@pytest.mark.parametrize("index", [pandas.Index([3, 1, 8], name="t"), pandas.RangeIndex(10, 16, 2, name="t")])
def test_an_index_asked_for_by_name_is_used(index, tmp_path):
    FRAME[["x", "y"]].set_index(index).to_parquet(path := tmp_path / "a.parquet")
    assert read(path, "t") == {"y": [2, 4, 7], "t": list(index)}
    assert list(read(path)) == ["y", "x"]


def test_an_index_of_refraction_is_data(saved):
    assert read(saved("index,y\n1,2\n1.33,3\n"))["index"] == [1, 1.33]


def test_one_column_cannot_serve_for_two_names(saved):
    with pytest.raises(DataError, match="both 'y' and 'Y'"):
        read(saved("x,y\n1,2\n"), "Y")


def test_fit_leaves_out_columns_without_numbers_and_says_so(saved, capsys):
    data = saved("x,note,day,ok,y\n" + "".join(f"{x},run {x},2024-01-{x},True,{3 * x}\n" for x in range(10, 30)))
    status, printed, error = run_cli(capsys, "fit", data, "--target", "y", "--ops", "*", "-n", 3, "--max-nodes", 3)
    assert status == 0 and printed.splitlines()[-2].endswith(" 3*x")
    assert error.count("\n") == 1 and all(word in error for word in ("left out", "'note'", "'day'", "'ok'"))
    status, _, error = run_cli(capsys, "fit", data, "--target", "y", "--columns", "x,note")
    assert status == 2 and "line 2, column 'note'" in error


@pytest.mark.parametrize(
    "top, row, last, is_regular",
    [
        ("x,note,Y\n", "{0}.25,a b,{0}\n", "", True),
        ("\ufeffA title\r\n\r\n;x;y\r\n", "{0};{0},5;-{0}\r\n", "\r\n", True),
        ("x;y\n", "{0};1\n", "1,5;2\n", False),
        ("x,y\n", "{0},1\n", ",\n", False),
        ("x,y,z\n", "{0},1,\n", "1,2,3\n", False),
        ("x,y\n", "{0},1\n", "x,y\n", False),
        ("x,y\n", "{0},1\n", "nan,1\n", False),
        ("x;y\n", "{0};1\n", "1.200;2\n", False),
        ("x,y,note\n", "{0},1,a\n", '1,2,"a\n3,4,b\n5,6,c,"\n', False),
    ],
)
def test_a_large_table_reads_as_a_small_one_does(top, row, last, is_regular, saved, monkeypatch):
    def outcome():
        try:
            return read(source)
        except DataError as error:
            return str(error)

    source = saved(top + "".join(map(row.format, range(30))) + last)
    careful = outcome()
    monkeypatch.setattr(numbers, "_LARGE_BYTES", 0)
    monkeypatch.setattr(numbers, "_FIRST_ROWS", 10)
    assert outcome() == careful and bool(numbers._read_large(str(source), ["y"], True)) == is_regular


def test_a_large_parquet_file_reads_as_a_small_one_does(tmp_path, monkeypatch):
    FRAME.set_index("t").to_parquet(source := str(tmp_path / "table.parquet"))
    careful = read(source)
    monkeypatch.setattr(numbers, "_LARGE_BYTES", 0)
    assert read(source) == careful and numbers._read_large(source, ["y"], True)
