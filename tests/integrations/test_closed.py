"""`closed` against its definition: the same call with a budget that never binds."""

import pickle

import pytest
import torch
from support import EOS, tiny_gpt2

import exprgen
from exprgen import BudgetExceeded, GrammarLogitsProcessor
from exprgen.errors import SettingError

LISTS = 'start: "[" ITEM ("," ITEM)~0..4 "]"\nITEM: /[0-9]{1,2}/ | "no"'
AMPLE = 40  # more than the longest text has bytes
PROMPTS = ["a", "List: ", "x = [1,2]", "f(", "no", " the", "7", "<|endoftext|>"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repetition_penalty": 1.5},
        {"do_sample": True, "top_k": 0},
        {"do_sample": True, "temperature": 0.7, "top_k": 3, "top_p": 0.9},
    ],
    ids=range(4),
)
def test_an_output_is_closed_exactly_when_a_larger_budget_changes_it(options, tiny_model, tokenizer):
    def outputs(budget):
        torch.manual_seed(0)
        return exprgen.generate(tiny_model, tokenizer, PROMPTS, LISTS, budget, on_budget="close", **options)

    free, flags = outputs(AMPLE), set()
    assert not any(output.closed for output in free)
    for budget in (4, 6, 9):
        for output, own in zip(outputs(budget), free, strict=True):
            assert output.closed == (output.token_ids != own.token_ids) and len(output.token_ids) <= budget
            flags.add(output.closed)
    assert flags == {False, True}


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"prompt_lookup_num_tokens": 3},
        {"assistant_model": tiny_gpt2(seed=1)},
        {"forced_eos_token_id": EOS},
    ],
    ids=range(4),
)
@pytest.mark.parametrize("grammar", [LISTS, 'start: "7"~1..6'], ids=["lists", "digits"])
def test_in_other_modes_an_output_that_is_not_closed_is_the_models_own(grammar, options, tiny_model, tokenizer):
    def output(prompt, budget):
        return exprgen.generate(tiny_model, tokenizer, prompt, grammar, budget, on_budget="close", **options)[0]

    for prompt in PROMPTS[:3]:
        own = output(prompt, AMPLE)
        assert not own.closed
        for budget in (4, 7):
            assert (tight := output(prompt, budget)).closed or tight.token_ids == own.token_ids


def test_the_budget_cannot_switch_healing_off_unnoticed(tiny_model, tokenizer):
    def prefer_paris(_, scores):
        return scores.index_fill(1, torch.tensor(tokenizer.encode(" Paris")), 99)

    options = {"logits_processor": [prefer_paris], "on_budget": "close"}
    outputs = [
        exprgen.generate(tiny_model, tokenizer, "In Par", 'start: "is#@#@" | "0"', budget, **options)[0]
        for budget in (2, 12)
    ]
    assert [(output, output.closed) for output in outputs] == [("0", True), ("is#@#@", False)]


def test_by_default_a_closed_output_raises_and_no_work_is_lost(tiny_model, tokenizer):
    expected = exprgen.generate(tiny_model, tokenizer, PROMPTS, LISTS, 6, on_budget="close")
    with pytest.raises(BudgetExceeded, match='raise max_new_tokens.*on_budget="close"') as caught:
        exprgen.generate(tiny_model, tokenizer, PROMPTS, LISTS, 6)
    outputs = pickle.loads(pickle.dumps(caught.value)).outputs
    assert outputs == expected
    for output, twin in zip(outputs, expected, strict=True):
        assert vars(output) == vars(twin) | {"logprob": pytest.approx(twin.logprob, abs=1e-4)}
    with pytest.raises(SettingError, match="on_budget"):
        exprgen.generate(tiny_model, tokenizer, "a", LISTS, 6, on_budget="ignore")


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "num_return_sequences": 3}])
def test_the_processor_says_which_sequences_it_closed(options, tiny_model, tokenizer):
    def write(processor, limit):
        torch.manual_seed(0)
        prompts = torch.arange(100, 108)[:, None]
        rows = tiny_model.generate(prompts, logits_processor=[processor], max_new_tokens=limit, **options)
        return [[token for token in row if token != EOS] for row in rows.tolist()], processor.closed(rows)

    plain = GrammarLogitsProcessor(LISTS, tokenizer)
    free, flags = write(plain, AMPLE)
    assert not any(flags)
    rows, flags = write(GrammarLogitsProcessor(LISTS, tokenizer, 7), AMPLE)
    assert flags == [row != own for row, own in zip(rows, free, strict=True)] and len(set(flags)) == 2
    rows, flags = write(plain, 4)  # a plain mask steers nothing, and generate() cuts the text off
    assert rows == [own[:5] for own in free] and flags == [len(own) > 4 for own in free]
    with pytest.raises(SettingError, match="last call"):
        plain.closed(torch.tensor([[5, 6]]))


def test_a_processor_that_cannot_know_errs_toward_closed(tiny_model, tokenizer):
    processor = GrammarLogitsProcessor('start: "x" | "y#@#@"', tokenizer, 2)
    inputs = {"inputs": torch.tensor([[100]]), "max_new_tokens": 2, "sequence_bias": [[[87], 99.0]]}
    for after, closed in (([], False), ([lambda _, scores: scores], True)):
        assert processor.closed(tiny_model.generate(**inputs, logits_processor=[processor, *after])) == [closed]


@pytest.mark.parametrize("budget", [None, 12])
def test_an_eos_that_the_model_did_not_choose_closes_its_row(budget, tiny_model, tokenizer):
    def stop_first_row(input_ids, scores):
        return torch.tensor([input_ids.shape[1] > 2, False])

    processor = GrammarLogitsProcessor('start: "7"~1..4', tokenizer, budget)
    options = {"logits_processor": [processor], "pad_token_id": EOS, "sequence_bias": [[[22], 99.0]]}
    prompts = torch.tensor([[100], [101]])
    rows = tiny_model.generate(prompts, max_new_tokens=12, stopping_criteria=[stop_first_row], **options)
    assert tokenizer.batch_decode(rows[:, 1:], skip_special_tokens=True) == ["77", "7777"]
    assert processor.closed(rows) == [True, False]
    for limit, closed in ((4, True), (5, False)):
        rows = tiny_model.generate(prompts, max_new_tokens=limit, forced_eos_token_id=EOS, **options)
        assert processor.closed(rows) == [closed] * 2
