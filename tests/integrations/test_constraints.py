"""Each kind of constraint through each interface."""

import dataclasses
import json
import pickle
import re

import pytest
import torch
from common.schemas import is_valid_json
from support import EOS, GPT2, run_cli
from transformers import AutoTokenizer

import exprgen

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
}
GBNF = 'root ::= root "+" root | [0-9]'


@dataclasses.dataclass
class Point:
    x: int


KINDS = {
    "schema": (lambda: SCHEMA, lambda text: is_valid_json(SCHEMA, text)),
    "class": (lambda: Point, lambda text: list(json.loads(text)) == ["x"]),
    "regex": (lambda: exprgen.regex(r"\w+@(a|ab)"), re.compile(r"\w+@(a|ab)").fullmatch),
    "choice": (lambda: exprgen.choice(["yes", "no"]), {"yes", "no"}.__contains__),
    "gbnf": (lambda: exprgen.gbnf(GBNF), re.compile(r"\d(\+\d)*").fullmatch),
    "thinking": (
        lambda: exprgen.text("</think>", 3) + SCHEMA,
        lambda text: is_valid_json(SCHEMA, text.partition("</think>")[2]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_both_loops_the_processor_and_the_matcher_agree(kind, tiny_model, tokenizer):
    constraint, is_valid = KINDS[kind][0](), KINDS[kind][1]
    options = {"max_new_tokens": 20, "on_budget": "close"}
    fast, slow = (
        exprgen.generate(tiny_model, tokenizer, "Answer\n", constraint, fast=fast, **options)[0]
        for fast in (True, False)
    )
    assert (fast, fast.closed, fast.value) == (slow, slow.closed, slow.value) and is_valid(fast)
    drawn = exprgen.generate(
        tiny_model, tokenizer, ["Answer:", "a"], constraint, do_sample=True, num_return_sequences=3, seed=0, **options
    )
    assert all(map(is_valid, drawn))

    prompt, matcher = tokenizer("Answer\n", return_tensors="pt"), exprgen.Matcher(constraint, tokenizer, 20)
    processor = exprgen.GrammarLogitsProcessor(constraint, tokenizer, 20)
    row = tiny_model.generate(**prompt, max_new_tokens=20, logits_processor=[processor], pad_token_id=EOS)[0]
    ids = prompt["input_ids"][0].tolist()
    while not matcher.finished:
        allowed = matcher.allowed()
        ids.append(allowed[tiny_model(torch.tensor([ids])).logits[0, -1, allowed.tolist()].argmax()])
        matcher.advance(ids[-1])
    assert ids == row.tolist() and is_valid(matcher.text)


def test_each_prompt_gets_the_value_of_its_own_constraint(tiny_model, tokenizer):
    constraints = [Point, SCHEMA, exprgen.choice(["x"]), exprgen.text("\n", 2) + Point]
    outputs = exprgen.generate(
        tiny_model, tokenizer, ["a"] * 4, constraints, 16, on_budget="close", do_sample=True, num_return_sequences=2
    )
    assert [type(output.value) for output in pickle.loads(pickle.dumps(outputs))[::2]] == [Point, dict, str, Point]
    assert outputs[3].value == json.loads(outputs[3])


@pytest.mark.parametrize("fast", [True, False])
def test_thinking_ends_on_a_special_token_and_only_the_whole_budget_closes(fast, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(GPT2, extra_special_tokens=["Compar"])
    (delimiter,) = tokenizer.encode("Compar")
    constraint = exprgen.text("Compar", max_tokens=5) + exprgen.choice(["7"])
    ample, tight = (
        exprgen.generate(tiny_model, tokenizer, "a", constraint, budget, on_budget="close", fast=fast)[0]
        for budget in (30, 5)
    )
    assert ample.token_ids[5:] == tight.token_ids[2:] == [delimiter, *tokenizer.encode("7"), EOS]
    assert (ample.closed, tight.closed, ample.value) == (False, True, "7") and ample.endswith("Compar7")


def test_a_terminal_may_follow_itself_at_any_letter(tokenizer):
    allowed = exprgen.Matcher(exprgen.gbnf('root ::= ([a-z]+ | "(" root ")")*'), tokenizer, 64).allowed()
    assert {"the", "(", "()"} <= set(texts := tokenizer.batch_decode(allowed[:, None])) and ")" not in texts


def test_the_commands(tiny_folder, tmp_path, capsys):
    (schema := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (grammar := tmp_path / "sums.GBNF").write_text(GBNF)
    options = {
        "schema": ["--json-schema", schema],
        "regex": ["--regex", r"\w+@(a|ab)"],
        "choice": ["--choice", "yes", "--choice", "no"],
        "gbnf": ["--grammar", grammar],
    }
    for kind, words in options.items():
        common = ["--model", tiny_folder, "--max-new-tokens", 16, "--on-budget", "close", "--format", "jsonl"]
        status, out, _ = run_cli(capsys, "generate", *words, *common)
        assert not status and KINDS[kind][1](text := json.loads(out)["text"])
        assert run_cli(capsys, "check", *words, "--", text)[:2] == (0, "valid\n")
        assert run_cli(capsys, "check", *words, "?")[0] == 1
    (saved := tmp_path / "saved.json").write_bytes(b'{\r\n "name": "", "age": 1}\r\n')
    assert run_cli(capsys, "check", "--json-schema", json.dumps(SCHEMA), "--file", saved)[:2] == (0, "valid\n")
