"""The processor by hand and inside real generate() calls."""

import lark
import outlines
import pytest
import torch
from support import EOS, GPT2, PARENS, needs_cuda, parses, reachable, tiny_gpt2
from transformers import AutoTokenizer

from exprgen import GrammarLogitsProcessor
from exprgen.engine.sources import compile_grammar
from exprgen.errors import BudgetError, ModelError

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
    ],
    ids=range(11),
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
