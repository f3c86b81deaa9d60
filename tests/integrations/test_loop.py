"""`exprgen.generate` on our own loop, against `model.generate` with the processor and against exact chances."""

import gc
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from unittest import mock

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import chisquare
from support import needs_avx2, tiny_decoder
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from transformers import (
    GenerationConfig,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import exprgen
from exprgen.errors import ModelError, SettingError
from exprgen.integrations.through_loop import keeper_of

RECORD = r'start: "{\"name\": " /"[a-z ]{0,12}"/ ", \"kind\": " ("\"animal\"" | "\"vegetable\"") "}"'
WORDS = "start: /[a-z]+/"  # a wide mask
DIGITS = "start: /[0-3]+/"  # a narrow one
STEPS = {
    "repetition_penalty": RepetitionPenaltyLogitsProcessor,
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


@pytest.fixture
def model():
    return tiny_decoder("llama", initializer_range=0.6)


@pytest.fixture
def generate(model, tokenizer):
    return lambda *inputs, **options: exprgen.generate(
        model, tokenizer, *inputs, **{"on_budget": "close", "fast": True} | options
    )


def runner_of(model):
    return keeper_of(model)._runner


def details(outputs):
    return [(output, output.token_ids, output.closed) for output in outputs]


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 3.0}, {"repetition_penalty": 0.3}], ids=range(3))
@pytest.mark.parametrize(("grammar", "budget"), [(RECORD, 40), (RECORD, 15), (WORDS, 6), (DIGITS, 6)], ids=range(4))
def test_greedy_texts_equal_those_of_transformers(grammar, budget, options, generate):
    for prompt in ["the cat 1 2 0 ", "a dog", "{"]:  # one at a time: generate() penalizes its own padding
        (ours,), (theirs,) = (generate(prompt, grammar, budget, fast=fast, **options) for fast in (True, False))
        assert details([ours]) == details([theirs]) and ours.logprob == pytest.approx(theirs.logprob, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"top_k": 7, "temperature": 2.0}, {"top_p": 0.99}, {"min_p": 0.02, "repetition_penalty": 0.5}, {"top_k": 400}],
    ids=range(5),
)
@pytest.mark.parametrize("grammar", [DIGITS + ' | "#@#@"', WORDS + " | /[A-Z]+#@#@/"], ids=["narrow", "wide"])
@torch.no_grad()
def test_a_token_comes_as_often_as_transformers_would_draw_it(grammar, options, generate, model, tokenizer):
    """The budget of one token and EOS overrules some of the draws."""
    ids = torch.tensor([tokenizer.encode("a 1 0 the<|endoftext|>")])

    def chances(budget):
        steps = [step(options[name]) for name, step in STEPS.items() if name in options]
        steps.insert("repetition_penalty" in options, exprgen.GrammarLogitsProcessor(grammar, tokenizer, budget))
        scores = model(ids).logits[:, -1]
        for step in steps:
            scores = step(ids, scores)
        return scores.double().softmax(1)[0].numpy()

    exact, free, draws = chances(2), chances(None), 3000
    sampling = {"do_sample": True, "top_k": 0, "num_return_sequences": draws, "seed": 0} | options
    outputs = generate(tokenizer.decode(ids[0]), grammar, 2, **sampling)
    counts = np.bincount([output.token_ids[0] for output in outputs], minlength=len(exact))
    assert not counts[exact == 0].any()
    common = exact * draws > 5
    seen, expected = (np.append(each[common], each[~common].sum()) for each in (counts, exact * draws))
    assert common.sum() > 1 and chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3
    kept = Counter(output.token_ids[0] for output in outputs if not output.closed)
    assert kept.total() <= draws * np.minimum(exact, free).sum() + 4 * draws**0.5


@pytest.mark.parametrize("options", [{"top_k": 0}, {"top_k": 5, "top_p": 0.9}], ids=range(2))
def test_a_seeded_text_depends_on_nothing_but_its_seed(options, generate, model):
    def outputs(budget=40, seed=0):
        sampling = {"do_sample": True, "num_return_sequences": 4, "seed": seed} | options
        return generate(["one ", "one two three", "one "], RECORD, budget, **sampling)

    expected = outputs()
    assert outputs(seed=1) != expected and expected[:4] != expected[8:]
    runner = runner_of(model)
    for runner.pass_cost, runner.batch_tokens, runner.overlaps in ((0, 384, False), (1, 7, True), (64, 16, False)):
        assert details(outputs()) == details(expected)
    tight = outputs(budget=17)
    assert [each.closed for each in tight] == [a.token_ids != b.token_ids for a, b in zip(tight, expected, strict=True)]


@pytest.mark.parametrize("fast", [True, False])
def test_a_seed_leaves_torchs_random_numbers_alone(fast, generate):
    before = torch.get_rng_state()
    first, second = (generate(["a"] * 5, WORDS, 3, do_sample=True, seed=7, fast=fast) for _ in range(2))
    assert first == second and torch.get_rng_state().equal(before)


def test_known_text_is_run_ahead(generate, model):
    grammar = 'start: "the quick brown fox jumps over the lazy dog"'
    (first,) = generate("a\n", grammar, 50)
    passes = runner_of(model).passes_run
    assert generate("a\n", grammar, 50) == [first] and runner_of(model).passes_run - passes < len(first.token_ids) / 3


def test_a_prompts_opening_runs_once_across_calls(generate, model):
    openings = [" ".join(map(str, range(first, first + 450))) for first in (0, 1)]
    for opening in openings:
        generate(opening + " a", DIGITS, 3)
    for opening in openings:
        before = runner_of(model).tokens_run
        (ours,), (theirs,) = (generate(opening + " b c", DIGITS, 3, fast=fast) for fast in (True, False))
        assert runner_of(model).tokens_run - before < 100 and ours.logprob == pytest.approx(theirs.logprob, abs=1e-3)


def test_more_prompts_than_the_cache_or_a_round_holds(generate, model, monkeypatch):
    monkeypatch.setitem(exprgen.sampling.forward.runner.MAX_CACHE_BYTES, "cpu", 1)
    monkeypatch.setattr("exprgen.integrations.through_loop._OUTPUTS_PER_ROUND", 50)
    prompts = [" ".join(map(str, range(first, 4 * first))) + "\n" for first in range(1, 70)]
    ours, theirs = (generate(prompts, DIGITS, 12, fast=fast) for fast in (True, False))
    assert details(ours) == details(theirs) and runner_of(model).capacity <= 1280


def test_changed_weights_are_noticed(generate, model):
    before = generate("one two three", WORDS, 4)
    model.model.layers[0].self_attn.v_proj.weight.data.neg_()
    assert generate("one two three", WORDS, 4) == generate("one two three", WORDS, 4, fast=False) != before


def test_the_packed_copy_goes_with_the_model(tokenizer):
    model = tiny_decoder("llama")
    exprgen.generate(model, tokenizer, "a", 'start: "x"', 3, fast=True)
    runner = weakref.ref(runner_of(model))
    del model
    gc.collect()
    assert runner() is None


@pytest.mark.parametrize("fast", [True, False])
def test_threads_on_one_model_get_what_they_would_alone(fast, generate):
    def work(seed):
        return details(generate(f"text {seed}", RECORD, 30, do_sample=True, seed=seed, fast=fast))

    alone = list(map(work, range(6)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == alone


def test_the_models_defaults_count_unless_they_are_overridden(generate, model):
    plain, penalized = (generate("0 1 2 3", DIGITS, 8, repetition_penalty=value) for value in (1.0, 0.01))
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=0.01)
    assert generate("0 1 2 3", DIGITS, 8) == penalized != plain
    assert generate("0 1 2 3", DIGITS, 8, generation_config=GenerationConfig(repetition_penalty=1.0)) == plain
    assert len(set(generate(["0 1 2 3"] * 9, DIGITS, 8, top_k=None, temperature=9.0, seed=0))) > 1


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 2}, {"no_repeat_ngram_size": 2}, {"logits_processor": [lambda _, scores: scores]}],
    ids=range(3),
)
def test_an_option_that_the_loop_lacks_is_left_to_transformers(options, generate):
    with pytest.raises(SettingError, match=next(iter(options))):
        generate("a", DIGITS, 6, **options)
    assert generate("a", DIGITS, 6, fast=None, **options) == generate("a", DIGITS, 6, fast=False, **options)


@pytest.mark.parametrize("options", [{"do_sample": True, "temperature": 0.0}, {"num_return_sequences": 2}])
def test_values_that_transformers_refuses_are_refused(options, generate):
    with pytest.raises(SettingError, match=list(options)[-1]):
        generate("a", DIGITS, 6, fast=None, **options)


def test_chats(model, tokenizer):
    def outputs(prompts, tokenizer):
        return details(exprgen.generate(model, tokenizer, prompts, WORDS, 3, on_budget="close"))

    chatty, question = deepcopy(tokenizer), {"role": "user", "content": "Hi"}
    chatty.chat_template = (
        "{% for each in messages %}{{ each.role }}: {{ each.content }}.{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    assert outputs([question], chatty) == outputs("user: Hi.assistant:", chatty)
    begun = [question, {"role": "assistant", "content": "Oh"}]
    assert outputs([begun, "x"], chatty) == outputs(["user: Hi.assistant: Oh", "x"], chatty)
    with pytest.raises(SettingError, match="chat template"):
        outputs([question], tokenizer)
    with pytest.raises(SettingError, match="a prompt is a str"):
        outputs([[1, 2]], chatty)


def test_a_stream_gets_tokens_before_the_text_has_ended(generate, model):
    passes, streamer = [], mock.Mock()
    streamer.put.side_effect = lambda _: passes.append(runner_of(model).passes_run)
    (output,) = generate("a\n", WORDS, 9, streamer=streamer)
    assert [int(call.args[0]) for call in streamer.put.call_args_list[1:]] == output.token_ids
    assert passes[1] < passes[-1] and streamer.end.call_count == 1


@needs_avx2
def test_torchs_seed_decides_the_calls_after_it_in_int8(generate):
    def calls():
        torch.manual_seed(0)
        prompts = ["one two three four", "one two three five six"]
        return [generate(prompt, RECORD, 30, do_sample=True, dtype="int8")[0].logprob for prompt in prompts]

    assert calls() == calls() == calls()


def test_a_text_that_overflows_does_not_spoil_the_next(generate, model, tokenizer):
    model.model.embed_tokens.weight.data[tokenizer.encode(" zebra")[0]] = torch.nan
    with pytest.raises(ModelError, match="not finite"):
        generate("one two three zebra four:", DIGITS, 4)
    assert generate(["one two three:", "a"], DIGITS, 4) == generate(["one two three:", "a"], DIGITS, 4, fast=False)


def test_weights_that_moved_are_not_read_where_they_were(generate, model):
    weights = parameters_to_vector(model.parameters()).detach()
    vector_to_parameters(weights, model.parameters())
    expected = generate("a b", WORDS, 4)
    vector_to_parameters(weights.clone(), model.parameters())
    weights.neg_()
    assert generate("a b", WORDS, 4) == expected


def test_what_the_pass_would_not_follow_is_left_to_transformers(generate, model):
    hook = torch.nn.modules.module.register_module_forward_hook(lambda *_: None)
    with hook, pytest.raises(SettingError, match="hook"):
        generate("a", DIGITS, 4)
    model.config.sliding_window = 4
    with pytest.raises(SettingError, match="past 4"):
        generate("a b c", DIGITS, 4)
    model.config.sliding_window, model.config._attn_implementation = None, "mine"
    with pytest.raises(SettingError, match="attention is mine"):
        generate("a", DIGITS, 4)


@pytest.mark.parametrize(
    "options",
    [{"num_return_sequences": 0}, {"num_beams": "2"}, {"fast": 0}, {"generation_config": {}}, {"streamer": print}]
    + [{"eos_token_id": "x"}, {"seed": -1}, {"dtype": "int4"}],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_named(options, generate):
    with pytest.raises(SettingError, match=next(iter(options))):
        generate("a", DIGITS, 4, **options)


@pytest.mark.parametrize("prompts", [None, [5], "a\udc80"])
def test_a_bad_prompt_is_refused(prompts, generate):
    with pytest.raises(SettingError, match="a prompt is"):
        generate(prompts, DIGITS, 4)


def test_an_option_that_is_no_number_is_refused_by_name(generate):
    with pytest.raises(SettingError, match="min_p must be a number"):
        generate("a", DIGITS, 4, do_sample=True, min_p="a", fast=None)


@pytest.mark.filterwarnings("ignore:.*tie")
def test_a_merged_adapter_on_tied_weights_can_be_disabled(tokenizer):
    outputs = []
    for fast in (None, False):
        base = tiny_decoder("llama", tie_word_embeddings=True)
        model = get_peft_model(base, LoraConfig(target_modules=["lm_head"], init_lora_weights=False, lora_alpha=64))
        model.merge_adapter()
        with model.disable_adapter():
            outputs += exprgen.generate(model, tokenizer, "a b", WORDS, 6, on_budget="close", fast=fast)
    assert outputs[0].logprob == pytest.approx(outputs[1].logprob, abs=1e-3)
