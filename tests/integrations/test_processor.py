"""The processor by hand and inside real generate() calls."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import lark
import outlines
import pytest
import torch
from support import EOS, GPT2, PARENS, needs_cuda, parses, reachable, tiny_gpt2
from transformers import AutoTokenizer, pipeline

from exprgen import GrammarLogitsProcessor
from exprgen.constraints.sources import compile_grammar
from exprgen.errors import BudgetError, ModelError, SettingError

X, OPEN, CLOSE = 87, 7, 8
SUMS = 'start: term ("+" term)*\nterm: /[0-9x]/ | "(" start ")"'


def allowed_after(processor, *rows, width=50257):
    """Feeds the rows a token at a time, as generate() would, and returns what each may write next."""
    processor.reset()
    ids = torch.tensor([[100, *row] for row in rows])
    for length in range(1, ids.shape[1] + 1):
        scores = processor(ids[:, :length], torch.zeros(len(rows), width))
    return [set(row.isfinite().nonzero().flatten().tolist()) for row in scores]


def run(model, tokenizer, processor, prompts=("Sum:",), first=(), **options):
    inputs = tokenizer(list(prompts), return_tensors="pt", padding=len(prompts) > 1, padding_side="left").to(
        model.device
    )
    options = {"max_new_tokens": processor.max_new_tokens, "pad_token_id": EOS, **options}
    torch.manual_seed(0)
    rows = model.generate(**inputs, logits_processor=[*first, processor], **options)[
        :, inputs.input_ids.shape[1] :
    ].tolist()
    assert all(EOS in row for row in rows)
    return [tokenizer.decode(row[: row.index(EOS)]) for row in rows]


@pytest.fixture(scope="module")
def padding_tokenizer():
    return AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")


def test_the_budget_counts_real_tokens_and_eos(vocabulary, tokenizer):
    assert {vocabulary.text(tokens) for tokens in reachable(compile_grammar(PARENS, vocabulary), 4)} == {
        "x",
        "(x)",
        "((x))",
    }
    with pytest.raises(BudgetError, match="the least is 2"):
        GrammarLogitsProcessor(PARENS, tokenizer, 1)


@pytest.mark.parametrize(
    ("grammar", "favourite", "budget", "expected"),
    [
        ('start: "[" INT "]"\n%import common.INT', "0", 6, "[000]"),
        ('start: "x" "+" "y"\n%ignore /\\s+/', "\n", 8, "\n\n\n\nx+y"),
    ],
)
def test_endless_terminals_are_closed(grammar, favourite, budget, expected, tiny_model, tokenizer):
    def prefer(_, scores):
        scores = torch.zeros_like(scores)
        scores[:, tokenizer.encode(favourite)] = 9
        return scores

    assert run(tiny_model, tokenizer, GrammarLogitsProcessor(grammar, tokenizer, budget), first=[prefer]) == [expected]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 6, "temperature": 2.0},
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 4, "do_sample": True, "top_k": 5},
        {"prompts": ["a", "a much longer prompt"], "do_sample": True, "num_return_sequences": 3, "pad_token_id": 0},
        {"prompts": ["1+(2+x)+1+(2+"], "prompt_lookup_num_tokens": 4},
        {"prompts": ["1+(2+x)+1+(2+"], "prompt_lookup_num_tokens": 4, "do_sample": True},
        {"assistant_model": 1},
        {"assistant_model": 1, "do_sample": True},
        {"no_repeat_ngram_size": 1, "min_new_tokens": 12, "do_sample": True},
        {"suppress_tokens": list(range(20_000)), "forced_eos_token_id": EOS},
        {"remove_invalid_values": True, "min_new_tokens": 12, "do_sample": True, "temperature": 0.7},
        {"max_new_tokens": 3, "do_sample": True, "num_return_sequences": 8},
        {"max_new_tokens": 3, "assistant_model": 1},
    ],
    ids=range(14),
)
def test_every_mode_of_generate(options, tiny_model, padding_tokenizer):
    if "assistant_model" in options:
        options = {**options, "assistant_model": tiny_gpt2(seed=1)}
    for budget in (2, 5, 12):
        texts = run(tiny_model, padding_tokenizer, GrammarLogitsProcessor(SUMS, padding_tokenizer, budget), **options)
        assert all(parses(lark.Lark(SUMS, parser="lalr"), text) for text in texts), texts


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 4, "do_sample": True, "top_k": 5},
        {"min_new_tokens": 3},
        {"num_beams": 4, "num_return_sequences": 4},
    ],
)
def test_a_language_of_one_sentence(options, tiny_model, tokenizer):
    assert set(run(tiny_model, tokenizer, GrammarLogitsProcessor('start: "x"', tokenizer, 8), **options)) == {"x"}


def test_reuse_even_when_a_prompt_extends_the_last(tiny_model, tokenizer):
    processor = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8)
    for prompt in ("Sum", "Sum:", "Sum:", "Sum: (x)", "Something else, longer", "a", "a(x)<|endoftext|>", "b", "b((x"):
        assert run(tiny_model, tokenizer, processor, [prompt]) == ["(x)"], prompt


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 2}, {"assistant_model": 1}])
@pytest.mark.parametrize("budget", [None, 8])
def test_reuse_when_a_prompt_is_the_last_plus_part_of_a_valid_text(budget, options, tiny_model, tokenizer):
    options = {**options, "max_new_tokens": 8}
    if "assistant_model" in options:
        options["assistant_model"] = tiny_gpt2(seed=1)
    processor, prompt = GrammarLogitsProcessor('start: " yes" | " no"', tokenizer, budget), "Well?"
    for _ in range(3):
        (answer,) = run(tiny_model, tokenizer, processor, [prompt], **options)
        assert answer in (" yes", " no")
        prompt += answer
    processor = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, budget)
    for prompt in ("f", "f(", "f(x)<|endoftext|>"):
        assert run(tiny_model, tokenizer, processor, [prompt], **options) == ["(x)"]


@pytest.mark.parametrize("options", [{"num_beams": 3}, {"max_time": 1e-9}])
def test_output_ids_may_be_fed_back(options, tiny_model, tokenizer):
    processor = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8)
    first = tiny_model.generate(torch.tensor([[100]]), logits_processor=[processor], max_new_tokens=8, **options)
    assert processor.closed(first) == ["max_time" in options]
    beams = options.get("num_beams", 1)
    second = tiny_model.generate(first, logits_processor=[processor], max_new_tokens=8, num_beams=beams)
    assert tokenizer.decode(second[0, first.shape[1] :]) == "(x)<|endoftext|>"


def write_by_hand(processor, prompt):
    ids = list(prompt)
    while ids[-1] != EOS or len(ids) == len(prompt):
        ids.append(int(processor(torch.tensor([ids]), torch.zeros(1, 50257)).argmax()))
    return ids[len(prompt) :]


def test_in_a_loop_of_the_users_own_a_doubtful_prompt_raises(tokenizer):
    processor, text = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8), [OPEN, X, CLOSE, EOS]
    for prompt in ([100], [100], [100, 101], [100, *text], [200]):
        assert write_by_hand(processor, prompt) == text
    for prompt in ([200, OPEN], [200, OPEN, X, CLOSE]):
        with pytest.raises(SettingError, match="reset"):
            write_by_hand(processor, prompt)
    processor.reset()
    assert write_by_hand(processor, [200, OPEN]) == text


def test_two_loops_of_the_users_own_may_take_turns(tokenizer):
    processor, rows = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8), ([100], [200, 201])
    for _ in range(4):
        for ids in rows:
            ids.append(int(processor(torch.tensor([ids]), torch.zeros(1, 50257)).argmax()))
    assert [ids[-4:] for ids in rows] == [[OPEN, X, CLOSE, EOS]] * 2


def test_a_reset_in_another_thread_leaves_a_loop_alone(tokenizer):
    processor, ids = GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8), [100]
    with ThreadPoolExecutor(1) as other:
        for _ in range(4):
            ids.append(int(processor(torch.tensor([ids]), torch.zeros(1, 50257)).argmax()))
            assert other.submit(lambda: processor.reset() or write_by_hand(processor, ids)).result()[0] == OPEN
    assert ids[1:] == [OPEN, X, CLOSE, EOS]


def test_threads_may_share_a_processor(tiny_model, tokenizer):
    processor = GrammarLogitsProcessor(SUMS, tokenizer, 10)

    def write(prompt):
        output = tiny_model.generate(torch.tensor([prompt]), logits_processor=[processor], max_new_tokens=10)
        return output.tolist(), processor.closed(output)

    prompts = [[100, *[OPEN] * depth] for depth in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, prompts)) == list(map(write, prompts))


def test_a_pipelines_smaller_budget_is_kept(tiny_model, tokenizer):
    writer = pipeline("text-generation", tiny_model, tokenizer=deepcopy(tokenizer), device="cpu")
    options = {"max_new_tokens": 4, "num_return_sequences": 8, "do_sample": True, "return_full_text": False}
    rows = writer("Sum:", logits_processor=[GrammarLogitsProcessor(PARENS, tokenizer, 64)], **options)
    assert {row["generated_text"] for row in rows} <= {"x", "(x)", "((x))"}


def test_the_calls_own_eos_ids_end_a_text_and_never_cut_one(tiny_model, tokenizer):
    processor = GrammarLogitsProcessor('start: "(" "x" ")" | "(" "y" "z" ")"', tokenizer, 8)
    options = {"max_new_tokens": 8, "do_sample": True, "num_return_sequences": 20, "temperature": 9.0}
    torch.manual_seed(0)
    rows = tiny_model.generate(torch.tensor([[100]]), logits_processor=[processor], eos_token_id=[EOS, X], **options)
    assert {text[1:].removesuffix("x") for text in tokenizer.batch_decode(rows, skip_special_tokens=True)} >= {"(yz)"}
    assert X in rows[:, 4:] and X not in rows[:, :4] and not any(processor.closed(rows))


class Unmasked:
    def __init__(self, processor):
        self.processor, self.max_new_tokens = processor, processor.max_new_tokens

    def __call__(self, input_ids, scores):
        return self.processor(input_ids, scores).clamp(0, 0)


def test_what_would_defeat_the_processor_raises(tiny_model, tokenizer):
    processor = GrammarLogitsProcessor(PARENS, tokenizer, 8)
    with pytest.raises(BudgetError, match="budget of 1"):
        run(tiny_model, tokenizer, processor, max_new_tokens=1)
    other = {"assistant_model": tiny_gpt2(vocab_size=50304), "assistant_tokenizer": tokenizer}
    with pytest.raises(SettingError, match="assistant_tokenizer"):
        tiny_model.generate(torch.tensor([[100]]), logits_processor=[processor], tokenizer=tokenizer, **other)
    with pytest.raises(SettingError, match="undid the mask"):
        run(tiny_model, tokenizer, Unmasked(processor))
    with pytest.raises(SettingError, match="needs a token that generate"):
        run(tiny_model, tokenizer, processor, eos_token_id=X)
    with pytest.raises(SettingError, match="2 grammars for 1 prompts"):
        run(tiny_model, tokenizer, GrammarLogitsProcessor([PARENS, SUMS], tokenizer, 8), num_beams=2)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 2}])
@pytest.mark.parametrize("score", [0.0, -torch.inf])
def test_the_grammar_wins_over_a_later_processor(score, options, tiny_model, tokenizer):
    processors = [
        GrammarLogitsProcessor('start: "(" "x" ")"', tokenizer, 8),
        lambda _, row: torch.full_like(row, score),
    ]
    output = tiny_model.generate(torch.tensor([[100]]), logits_processor=processors, max_new_tokens=8, **options)
    assert tokenizer.decode(output[0, 1:]) == "(x)<|endoftext|>"


@pytest.mark.parametrize("options", [{"length_penalty": 0.0}, {"do_sample": True}])
def test_beams_that_would_be_filled_with_invalid_rows_raise(options, tiny_model, tokenizer):
    options = {**options, "num_beams": 4, "num_return_sequences": 4}
    with pytest.raises(SettingError, match="found 3 of the 4"):
        run(tiny_model, tokenizer, GrammarLogitsProcessor("start: /[xyz]/", tokenizer, 8), **options)
    texts = run(tiny_model, tokenizer, GrammarLogitsProcessor("start: /[wxyz]/", tokenizer, 8), **options)
    assert sorted(texts) == list("wxyz")


@pytest.mark.parametrize("copy", [deepcopy, lambda processor: pickle.loads(pickle.dumps(processor))])
def test_a_used_processor_can_be_copied(copy, tiny_model, tokenizer):
    processor = GrammarLogitsProcessor(SUMS, tokenizer, 6)
    texts = run(tiny_model, tokenizer, processor)
    assert run(tiny_model, tokenizer, copy(processor)) == texts


def test_masking_needs_no_operator_that_apples_gpus_lack(tokenizer):
    with torch.profiler.profile() as profile:
        processor = GrammarLogitsProcessor(["start: /[a-z ]+/", PARENS], tokenizer, 8)
        processor(torch.tensor([[X], [OPEN]]), torch.zeros(2, EOS + 1, dtype=torch.float16))  # not NumPy's path
    used = {event.name for event in profile.events()}
    assert "aten::minimum" in used and not used & {"aten::take", "aten::put_"}


def test_a_grammar_for_each_prompt(tiny_model, padding_tokenizer):
    processor = GrammarLogitsProcessor(['start: "x"', 'start: "y"'], padding_tokenizer, 4)
    assert run(tiny_model, padding_tokenizer, processor, ["a", "a"], do_sample=True, num_return_sequences=2) == list(
        "xxyy"
    )


def test_rows_may_swap_places(tokenizer):
    processor = GrammarLogitsProcessor('start: "a" "1" | "b" "2"', tokenizer, 8)
    a, b, one, two = tokenizer.convert_tokens_to_ids(list("ab12"))
    assert allowed_after(processor, [a], [b]) == [{one}, {two}]
    scores = processor(torch.tensor([[100, b, two], [100, a, one]]), torch.zeros(2, 50257))
    assert scores.isfinite().nonzero().tolist() == [[0, EOS], [1, EOS]]


def test_finished_and_dead_rows_allow_only_eos(tokenizer):
    processor = GrammarLogitsProcessor(PARENS, tokenizer, 8)
    assert allowed_after(processor, [X, EOS, 0], [OPEN, X, CLOSE], [CLOSE, X, X], [60_000, X, X]) == [{EOS}] * 4


def test_steps_may_be_skipped(tokenizer):
    processor = GrammarLogitsProcessor(PARENS, tokenizer, 8)
    allowed_after(processor, [])
    assert processor(torch.tensor([[100, 19510, X]]), torch.zeros(1, 50257))[0].isfinite().nonzero().tolist() == [
        [CLOSE],
        [4008],
    ]


def test_an_optional_stop(tokenizer):
    processor = GrammarLogitsProcessor('start: "x" "2"?', tokenizer, 8)
    assert allowed_after(processor, [X]) + allowed_after(processor, [X, 17]) == [{EOS, 17}, {EOS}]


def test_a_character_split_over_tokens(tokenizer):
    processor = GrammarLogitsProcessor('start: "∛" "x"', tokenizer, 8)
    for tokens in ([24861, 249, X, EOS], [158, 230, 249, X, EOS]):
        for length, token in enumerate(tokens):
            (allowed,) = allowed_after(processor, tokens[:length])
            assert token in allowed and (EOS in allowed) == (token == EOS)


def test_wide_logits_and_several_eos_ids(tokenizer):
    processor = GrammarLogitsProcessor('start: /"[^"]*"/', tokenizer, 8, eos_token_id=[EOS, 50255])
    inside, after = allowed_after(processor, [1, 64, 64], [1, 64, 1], width=50304)
    assert len(inside) > 40_000 and max(inside) < 50255 and after == {EOS, 50255}


def test_added_tokens_are_text_and_special_ones_are_not():
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens(["<e>"])
    tokenizer.add_special_tokens({"pad_token": "<p>"})
    processor = GrammarLogitsProcessor('start: ("<e>" | "<p>") "x"', tokenizer, 8)
    assert allowed_after(processor, [], width=50259) == [{27, 50257}]
    with pytest.raises(ModelError, match="resize"):
        allowed_after(processor, [])


def test_scores_are_kept_and_earlier_outputs_are_never_overwritten(tokenizer):
    processor = GrammarLogitsProcessor(["start: /[a-z ]+/", PARENS], tokenizer, 8)
    inputs = [torch.randn(16, 50257) for _ in range(4)]
    copies = [scores.clone() for scores in inputs]
    outputs = [processor(torch.full((16, 1), 100), scores)[4:12] for scores in inputs]
    for given, copy, output in zip(inputs, copies, outputs, strict=True):
        assert given.equal(copy) and output[output.isfinite()].equal(given[4:12][output.isfinite()])


def test_a_dense_row_that_was_emptied_is_rescued(tokenizer):
    scores = GrammarLogitsProcessor("start: /[a-z ]+/", tokenizer, 8)(
        torch.tensor([[100]]), torch.full((1, 50257), -torch.inf)
    )
    assert scores[0, X] == 0 and scores[0, OPEN] == -torch.inf


def test_inside_outlines(tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    generator = outlines.Generator(
        outlines.from_transformers(tiny_model, tokenizer), processor=GrammarLogitsProcessor(SUMS, tokenizer, 9)
    )
    texts = [generator("Sum:", max_new_tokens=9, do_sample=True), *generator.batch(["a", "b c"], max_new_tokens=9)]
    assert all(parses(lark.Lark(SUMS, parser="lalr"), text) for text in texts)


@needs_cuda
def test_on_cuda(tokenizer):
    texts = run(tiny_gpt2().cuda(), tokenizer, GrammarLogitsProcessor(SUMS, tokenizer, 9), do_sample=True)
    assert parses(lark.Lark(SUMS, parser="lalr"), texts[0])
