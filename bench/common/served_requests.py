"""Requests for a server: ordinary ones of every kind, each with a judge, and ones that should be refused."""

import json
import random
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lark import Lark, UnexpectedInput

from common.held_out import HELD_OUT
from common.schemas import is_valid_json
from common.vllm_clients import Request
from common.workloads import RECORD


class Case(NamedTuple):
    request: Request  # without its constraint
    ours: dict[str, Any]
    theirs: dict[str, Any]  # the same constraint, for vLLM's own back end
    is_valid: Callable[[str], bool]

    def for_exprgen(self) -> Request:
        return self.request | {"vllm_xargs": self.ours}

    def for_vllm(self) -> Request:
        return self.request | {"structured_outputs": self.theirs}


_FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "city": {"type": "string"},
    "role": {"enum": RECORD.words["role"]},
    "active": {"type": "boolean"},
    "hobbies": {"type": "array", "items": {"type": "string"}},
}
SLOW_MASKS = {"exprgen_regex": "(1;){20}(.*[a-m].{30})?"}  # its first tokens are cheap, so it passes its trial
_REGEXES = [r"[A-Z][a-z]+ [A-Z][a-z]+, [0-9]{1,3}\.", r"[a-z.]+@[a-z]+\.(com|org)", r"([A-Za-z]+ ){2,12}[a-z]+\."]


def mixed_cases(count: int, seed: int) -> list[Case]:
    """Each budget is enough for some valid text, and often not for the one that the model would like to write."""
    rng = random.Random(seed)
    people, queries = RECORD.requests(), HELD_OUT.requests()
    is_record, is_query = (partial(_parses, Lark(scenario.lark)) for scenario in (RECORD, HELD_OUT))

    def case(kind: str) -> Case:
        prompt, least = f"{rng.choice(people)}\nIn short:", 8
        source: Any
        if kind == "json":
            names = rng.sample(list(_FIELDS), rng.randint(2, 4))
            properties = {name: _FIELDS[name] for name in names}
            schema = {"type": "object", "properties": properties, "required": names, "additionalProperties": False}
            source, least = json.dumps(schema), 2 + 6 * len(names)
            theirs, is_valid = {"json": source}, partial(is_valid_json, schema)
        elif kind == "regex":
            source = rng.choice(_REGEXES)
            theirs, is_valid = {"regex": source}, partial(_matches, source)
        elif kind == "choice":
            source = rng.sample(RECORD.words["city"], 4)
            theirs, is_valid = {"choice": source}, partial(_matches, "|".join(source))
        elif kind == "cfg":
            prompt, source, least = f"{rng.choice(queries)}\nSQL: ", HELD_OUT.lark, 12
            theirs, is_valid = {"grammar": HELD_OUT.gbnf}, is_query
        else:
            source, least = RECORD.gbnf, 32
            theirs, is_valid = {"grammar": source}, is_record
        sampling: dict[str, Any] = rng.choice([{"temperature": 0}, {"temperature": 0.8}, {"temperature": 0.8, "n": 2}])
        request = {"prompt": prompt, "max_tokens": least + rng.randrange(12), **sampling}
        return Case(request, {f"exprgen_{kind}": source}, theirs, is_valid)

    kinds = "json", "regex", "choice", "cfg", "gbnf"
    return [case(kinds[number % len(kinds)]) for number in range(count)]


def bad_constraints() -> dict[str, dict[str, Any]]:
    deep: Any = {"type": "integer"}
    for _ in range(300):
        deep = {"type": "array", "items": deep}
    pigeons = [{"anyOf": [{"required": [f"{side}{number}"]} for side in "ab"]} for number in range(40)]
    terminals = "".join(f'T{number}: T{number + 1} T{number + 1} "{number}"\n' for number in range(40))
    return {
        "broken JSON": {"exprgen_json": '{"type": '},
        "unclosed group": {"exprgen_regex": "(a"},
        "no such rule": {"exprgen_gbnf": "root ::= other"},
        "import of a file": {"exprgen_cfg": "start: X\n%import .secret.X"},
        "misspelt name": {"exprgen_jsn": "{}"},
        "20 MB of regex": {"exprgen_regex": "a" * 20_000_000},
        "a billion repeats": {"exprgen_regex": "((a{1000}){1000}){1000}"},
        "deep schema": {"exprgen_json": json.dumps(deep).replace('"array"', '"array", "minItems": 2')},
        "2**40 alternatives": {"exprgen_json": json.dumps({"type": "object", "allOf": pigeons})},
        "doubling terminals": {"exprgen_cfg": f'start: T0\n{terminals}T40: "x"'},
        "2**30 lexer states": {"exprgen_cfg": "start: /(a|b)*a(a|b){30}/", "exprgen_parser": "lalr"},
        "60,000 rules": {"exprgen_cfg": "start: r0\n" + "".join(f"r{n}: r{n + 1}?\n" for n in range(60_000))},
    }


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text) is not None


def _parses(parser: Lark, text: str) -> bool:
    try:
        parser.parse(text)
    except UnexpectedInput:
        return False
    return True
