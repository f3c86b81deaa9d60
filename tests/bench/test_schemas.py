import json

import pytest
import schemas
from common.schema_engines import OURS, try_case
from common.schema_walks import bound_case, walk_case
from common.schemas import is_valid_json, read_cases
from support import GPT2

PAIR = {"properties": {"a": {"type": "integer"}, "b": {"const": 1}}, "required": ["a"], "type": "object"}


@pytest.fixture
def cases(tmp_path):
    def line(schema, valid, invalid):
        tests = [{"valid": each in valid, "data": each} for each in valid + invalid]
        return json.dumps({"name": "case", "schema": schema, "tests": tests})

    lines = [
        line(PAIR, [{"a": 1}], [{"a": "1"}]),
        line(PAIR, [{"b": 1, "a": 2}], []),  # in another order
        line(PAIR, [], [{"a": 3}]),  # wrongly labelled
        line({"$ref": "other.json"}, [1], []),
    ]
    (tmp_path / "cases.jsonl").write_text("\n".join(lines))
    return read_cases(tmp_path / "cases.jsonl")


@pytest.mark.parametrize("engine", [OURS, "llguidance"])
def test_each_way_to_fail_a_schema_is_counted(engine, cases):
    results = [try_case(engine, GPT2, case) for case in cases]
    assert list(map(schemas.passes, results)) == [True, False, False, False]
    assert (results[1]["lost"], results[2]["invalid accepted"], "refused" in results[3]) == (1, 1, True)
    assert len(results[0]["calls"]) == 6


def test_walks_and_bounds(cases):
    assert walk_case(GPT2, cases[0])["walks"] == [True] * 3
    assert bound_case(GPT2, cases[0]) == {"claimed": 6, "found": 6}  # {" a ": 0 } and EOS


def test_the_judge_refuses_a_repeated_key_and_a_bad_format():
    assert is_valid_json(PAIR, '{"a": 1}') and not is_valid_json(PAIR, '{"a": 1, "a": 1}')
    assert not is_valid_json({"format": "date"}, '"2023-02-29"')
