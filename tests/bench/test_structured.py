import random

import lark
import pytest
import structured
from common.text_decoders import FLOAT32, LLAMA, LLGUIDANCE, PROCESSOR, VLLM, XGRAMMAR
from common.workloads import BATCH, DRAWS, RECORD, SINGLE, WARM_UP, Call, plan
from support import GPT2, parses, walk
from transformers import AutoTokenizer

from exprgen.constraints.sources import compile_grammar


@pytest.mark.parametrize("scenario", structured.SCENARIOS.values(), ids=structured.SCENARIOS)
def test_both_spellings_give_the_same_language(scenario, vocabulary):
    xgrammar = pytest.importorskip("xgrammar")
    pieces = [*map(chr, range(1, 128)), "é", "語", "<eos>"]
    info = xgrammar.TokenizerInfo(pieces, stop_token_ids=len(pieces) - 1)
    compiled = xgrammar.GrammarCompiler(info).compile_grammar(scenario.gbnf)
    automaton = compile_grammar(scenario.lark, vocabulary)
    parser, rng = lark.Lark(scenario.lark), random.Random(0)
    for _ in range(20):
        matcher = xgrammar.GrammarMatcher(compiled)
        assert matcher.accept_string(text := walk(automaton, scenario.budget, rng)), text
        assert matcher.accept_token(len(pieces) - 1), text

        matcher, text = xgrammar.GrammarMatcher(compiled), ""
        while not matcher.is_terminated():
            token = next(filter(matcher.accept_token, rng.sample(range(len(pieces)), len(pieces))))
            text += pieces[token]
        assert parses(parser, text.removesuffix("<eos>")), text


def test_a_small_run_is_valid_and_repeats_no_prompt(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(structured.SCENARIOS, "record", RECORD._replace(budget=30))
    tokenizer = AutoTokenizer.from_pretrained(GPT2, chat_template="{{ messages[-1].content }}\n\n")
    tokenizer.save_pretrained(tmp_path)
    tiny_model.save_pretrained(tmp_path)
    calls = plan(RECORD, tokenizer, {WARM_UP: 1, SINGLE: 1, BATCH: 3, DRAWS: 3})
    prompts = [prompt for work in calls.values() for call in work for prompt in call.prompts]
    assert len(set(prompts)) == len(prompts) == 7
    arguments = structured.command_line().parse(["--model", str(tmp_path), "--work", BATCH, DRAWS, "--device", "cpu"])
    rows = [row for name in (FLOAT32, PROCESSOR) for row in structured.measure(name, "record", calls, arguments)]
    structured.judge(rows, "record")
    assert [(len(row["texts"]), row["valid"], row.get("same")) for row in rows] == [(3, 1, 1), (3, 1, None)] * 2


def test_a_cut_text_is_invalid_and_differs():
    text = '{"name": "Al", "age": 3, "city": "", "role": "artist", "active": true}'
    rows = [
        {"work": BATCH, "decoder": name, "texts": [text, second]}
        for name, second in ((LLAMA, text[:-1]), (XGRAMMAR, text))
    ]
    structured.judge(rows, "record")
    assert [(row["valid"], row["same"]) for row in rows] == [(0.5, 0.5), (1, 1)]


def test_leads_are_over_the_fastest_of_each_group():
    rates = {FLOAT32: 12, PROCESSOR: 11, XGRAMMAR: 2, LLGUIDANCE: 3, LLAMA: 4, VLLM: 6}
    rows = [{"work": BATCH, "decoder": name, "rate": rate} for name, rate in rates.items()]
    rows.append({"work": DRAWS, "decoder": XGRAMMAR, "rate": 99})
    assert structured.leads(rows) == [[BATCH, FLOAT32, "4.00 (llguidance)", "3.00", "2.00 (vllm)"]]


def test_a_split_call_keeps_its_outputs_and_changes_its_seed():
    assert [(part.draws, part.seed) for part in Call(["a"], 5, {}).split(2)] == [(2, 0), (2, 2), (1, 4)]
    assert [part.prompts for part in Call(["a", "b", "c"], 1, {}).split(2)] == [["a", "b"], ["c"]]
