"""The decoding loop against the transformers model, its own warpers and exact probabilities."""

import math
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from oracles import READERS, all_trees, obeys, value
from precision import divergence
from scipy.stats import chisquare
from support import EOS, needs_avx2, needs_cuda, reachable, tiny_gpt2
from transformers import LlamaConfig, LlamaForCausalLM, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import exprgen
from exprgen import Generator, ShortfallWarning, Task
from exprgen.errors import BudgetError, ExprgenError, ModelError
from exprgen.sampling.forward.runner import Runner
from exprgen.tasks.automata import task_automaton
from exprgen.tasks.envelopes import Format

TASK = Task(["x_1", "x_2"], ["*", "+", "sin"])
SMALL = Task(["x_1"], ["*", "-"])
WARPED = {"temperature": 0.7, "top_k": 4, "top_p": 0.9}


@torch.no_grad()
def exact_log_prob(generator, task, tokens, budget, temperature=1.0, top_k=None, top_p=None):
    """By the transformers model, the processor, and the warpers that generate() would use."""
    prompt = generator.tokenizer.encode(generator.prompt(task))
    ids = torch.tensor([prompt + list(tokens)], device=generator.model.device)
    steps = [generator.logits_processor(task, budget), TemperatureLogitsWarper(temperature)]
    steps += [TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)] if top_k else []
    logits, total = generator.model(ids, logits_to_keep=len(tokens) + 1).logits, 0.0
    for index, token in enumerate(tokens):
        scores = logits[:, index]
        for step in steps:
            scores = step(ids[:, : len(prompt) + index], scores)
        if (total := total + float(scores.log_softmax(1)[0, token])) == -math.inf:
            break
    return total


def tiny_llama(tokenizer):
    """With a hook, which leaves it to generate()."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=50304,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=EOS,
        initializer_range=0.3,
    )
    model = LlamaForCausalLM(config).eval()
    model.generation_config.update(repetition_penalty=1.5, do_sample=True, temperature=0.1)
    model.register_forward_hook(lambda *_: None)
    return Generator(model, tokenizer, Format())


@pytest.mark.parametrize("options", [{}, WARPED])
def test_frequencies_match_the_enumerated_distribution(tiny, options):
    sequences = [(*tokens, EOS) for tokens in reachable(tiny.automaton(SMALL), 6)]
    exact = {tokens: math.exp(exact_log_prob(tiny, SMALL, tokens, 6, **options)) for tokens in sequences}
    assert sum(exact.values()) == pytest.approx(1, abs=1e-4)
    samples = tiny.sample(SMALL, 20_000, seed=0, max_new_tokens=6, **options)
    for part in (samples, samples[:2000]):  # any slice is a fair sample too
        counts = Counter(tuple(sample.token_ids) for sample in part)
        assert all(exact[tokens] > 0 for tokens in counts)
        common = [tokens for tokens in sequences if exact[tokens] * len(part) > 5]
        seen, expected = np.array([(counts[tokens], exact[tokens]) for tokens in common]).T
        assert len(common) > 2 and chisquare(seen, expected * seen.sum() / expected.sum()).pvalue > 1e-3


@pytest.mark.parametrize("options", [{}, WARPED])
@pytest.mark.parametrize("kind", ["tree", "small cache", "blocks", "fixed shapes", "overlap", "llama"])
def test_scores_match_transformers_after_rows_fork_and_finish(kind, options, tiny_model, tokenizer):
    generator = (
        tiny_llama(tokenizer)
        if kind == "llama"
        else Generator(tiny_model, tokenizer, Format(), cuda_graphs=kind == "fixed shapes")
    )
    if kind == "small cache":
        generator.runner().capacity, generator.runner().batch_tokens = 200, 32
    if kind == "overlap":
        generator.runner().overlaps, generator.runner().pass_cost = True, 4
    if kind == "blocks":
        generator.runner().in_blocks = True
    tasks = [TASK, Task(["a", "b", "c"], ["/", "exp"], max_nodes=7), TASK]
    samples = generator.sample(tasks, 12 if kind == "llama" else 60, seed=1, max_new_tokens=20, **options)
    assert [sample.task for sample in samples] == [task for task in tasks for _ in range(len(samples) // 3)]
    scores = [sample.logprob for sample in samples]
    assert generator.log_prob(samples).tolist() == pytest.approx(scores, abs=1e-3)
    for sample in samples[:: len(samples) // 6]:
        assert sample.logprob == pytest.approx(
            exact_log_prob(generator, sample.task, sample.token_ids, 20, **options), abs=1e-3
        )


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.int8, marks=needs_avx2)], ids=str)
def test_a_damaged_weight_is_refused(dtype, tokenizer):
    model = tiny_gpt2().requires_grad_(False)
    model.transformer.h[0].mlp.c_fc.weight[1, 2] = torch.nan
    with pytest.raises(ModelError, match="not finite"):
        Generator(model, tokenizer, Format(), dtype).sample(TASK, max_new_tokens=8)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_bfloat16_stays_close_in_both_kinds_of_attention(cuda_graphs, tiny, tiny_model, tokenizer):
    halved = Generator(tiny_model, tokenizer, Format(), torch.bfloat16, cuda_graphs=cuda_graphs)
    assert 1e-7 < divergence(halved, tiny.sample(TASK, 3, seed=0, max_new_tokens=20)) < 1e-3


def test_the_cache_grows_past_its_first_size_and_runs_nothing_twice(tiny_model, tokenizer, monkeypatch):
    monkeypatch.setattr("exprgen.sampling.forward.cache._FIRST_LIMIT", 64)
    generator = Generator(tiny_model, tokenizer, Format())
    generator.runner().batch_tokens, generator.runner().pass_cost, generator.runner().tokens_run = 32, 0, 0
    samples = generator.sample(TASK, 100, seed=0, max_new_tokens=20)
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)
    prefixes = {tuple(sample.token_ids[:end]) for sample in samples for end in range(1, len(sample.token_ids))}
    assert generator.runner().tokens_run <= len(prefixes) + len(tokenizer.encode(generator.prompt(TASK)))


def test_the_callers_torch_settings_change_nothing(tiny):
    def scores():
        return [sample.logprob for sample in tiny.sample(TASK, 5, seed=0, max_new_tokens=12)]

    expected = scores()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.device("meta"):
            assert scores() == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_sampling_does_not_bring_back_the_callers_warnings(tiny):
    tiny.sample(TASK, max_new_tokens=8)
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(3):
            warnings.warn("once", stacklevel=1)
            tiny.sample(TASK, max_new_tokens=8)
    assert len(caught) == 1


def test_unique_in_a_cache_too_small_for_its_tree(tiny_model, tokenizer, monkeypatch):
    monkeypatch.setattr("exprgen.generator.DRAWS_PER_ROUND", 30)
    generator = Generator(tiny_model, tokenizer, Format())
    generator.runner().capacity, generator.runner().batch_tokens = 150, 32
    samples = generator.sample(TASK, 90, seed=0, max_new_tokens=16, unique=True)
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)


def test_a_full_automaton_does_not_change_a_seeded_run(tiny, monkeypatch):
    def run():
        task_automaton.cache_clear()
        return [tiny.sample(SMALL, 3, seed=seed, max_new_tokens=24) for seed in range(8)]

    expected = run()
    monkeypatch.setattr("exprgen.engine.automaton.MAX_CACHED_ENTRIES", 1)
    assert run() == expected


@pytest.mark.parametrize("kind", ["tree", "llama"])
def test_a_greedy_sample_is_closed_exactly_when_a_larger_budget_changes_it(kind, real, tokenizer):
    generator = tiny_llama(tokenizer) if kind == "llama" else real
    tasks = [Task([f"x_{index}"], ["*", "+"], max_nodes=1 + 2 * (index % 3)) for index in range(1, 10, 2)]
    free, flags = generator.sample(tasks, top_k=1, max_new_tokens=30), set()
    for budget in (4, 7, 12):
        for sample, own in zip(generator.sample(tasks, top_k=1, max_new_tokens=budget), free, strict=True):
            assert sample.closed == (sample.token_ids != own.token_ids) or own.closed and sample.closed
            flags.add(sample.closed)
    assert flags == {False, True}


@pytest.mark.parametrize("options", [{}, WARPED])
def test_samples_that_are_not_closed_come_as_often_as_under_a_budget_that_never_binds(options, tiny):
    draws = 20_000
    counts = Counter(
        tuple(sample.token_ids)
        for sample in tiny.sample(SMALL, draws, seed=0, max_new_tokens=6, **options)
        if not sample.closed
    )
    fitting = [(*tokens, EOS) for tokens in reachable(tiny.automaton(SMALL), 6)]
    chances = np.array([math.exp(exact_log_prob(tiny, SMALL, tokens, 500, **options)) for tokens in fitting])
    errors = np.array([counts[tokens] for tokens in fitting]) - draws * chances
    assert 0.001 < chances.sum() < 0.9 and (np.abs(errors) <= 4 * np.sqrt(draws * chances) + (chances > 0)).all()


def test_unique_samples_say_whether_they_were_closed(tiny, monkeypatch):
    monkeypatch.setattr("exprgen.generator.DRAWS_PER_ROUND", 5)
    samples = tiny.sample(TASK, 15, seed=0, max_new_tokens=10, top_k=3, unique=True)
    impossible = [each for each in samples if exact_log_prob(tiny, TASK, each.token_ids, 500, 1.0, 3, 1.0) == -math.inf]
    assert len(impossible) > 5 and all(sample.closed for sample in impossible)


@pytest.mark.parametrize(
    "own",
    [{"suppress_tokens": list(range(7, 90))}, {"max_time": 1e-9}, {"num_return_sequences": 2, "min_new_tokens": 9}],
    ids=range(3),
)
def test_a_models_own_generation_settings_have_no_effect(own, tokenizer):
    generator = tiny_llama(tokenizer)
    expected = generator.sample(TASK, 4, seed=0, max_new_tokens=12)
    generator.model.generation_config.update(**own)
    samples = generator.sample(TASK, 4, seed=0, max_new_tokens=12)
    assert [(each.text, each.logprob) for each in samples] == [(each.text, each.logprob) for each in expected]


@needs_avx2
def test_a_seed_repeats_exactly_in_int8_whatever_ran_before(tiny_model, tokenizer):
    generator, runs = Generator(tiny_model, tokenizer, Format(), torch.int8), []
    for other in (None, None, TASK, SMALL):
        if other:
            generator.sample(other, 3, max_new_tokens=20)
        before = generator.runner().tokens_run
        samples = generator.sample([TASK, SMALL], 9, seed=0, max_new_tokens=20)
        runs.append(([(each.token_ids, each.logprob) for each in samples], generator.runner().tokens_run - before))
    assert all(results == runs[0][0] for results, _ in runs)
    assert runs[1][1] < runs[0][1]  # the second call found its prompts in the cache


def test_the_seed_decides(tiny):
    first = tiny.sample(TASK, 50, seed=3, max_new_tokens=24)
    assert first != tiny.sample(TASK, 50, seed=4, max_new_tokens=24)
    assert first == tiny.sample(TASK, 50, seed=3, max_new_tokens=24)


@pytest.mark.parametrize("unique", [False, True])
def test_streams_can_be_interleaved(tiny, monkeypatch, unique):
    monkeypatch.setattr("exprgen.generator.DRAWS_PER_ROUND", 10)
    streams = [tiny.stream(task, 40, seed=0, max_new_tokens=16, unique=unique) for task in (TASK, SMALL)]
    samples = [sample for pair in zip(*streams, strict=True) for sample in pair]
    assert tiny.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)
    assert len(list(islice(tiny.stream(SMALL, 10**12, max_new_tokens=8), 25))) == 25


@pytest.mark.parametrize(
    "format", [Format(envelope, notation) for envelope in ("json", "text") for notation in READERS], ids=str
)
def test_every_feasible_budget_gives_valid_samples(format, tiny_model, tokenizer):
    generator, task = Generator(tiny_model, tokenizer, format), Task(["x_1", "x_10"], ["-", "**", "sqrt", "abs"])
    least = {"json": 4, "text": 2}[format.envelope]
    with pytest.raises(BudgetError, match=f"the least is {least}"):
        generator.stream(task, max_new_tokens=least - 1)
    for budget in range(least, 20):
        for sample in generator.sample(task, 15, seed=budget, temperature=2, max_new_tokens=budget):
            assert (
                len(sample.token_ids) <= budget
                and tokenizer.decode(sample.token_ids) == format.completion(sample.text) + "<|endoftext|>"
            )
            assert obeys(READERS[format.notation](sample.text), task)


def test_users_names(tiny):
    task = Task(["C", "x_1", "θ"], ["*"], require_vars=True)
    assert '["x_1", "x_2", "x_3"]' in tiny.prompt(task)
    for sample in tiny.sample(task, 20, seed=0, max_new_tokens=30):
        assert (
            set(sample.expr.variables) == set(task.vars) and exprgen.parse(sample.text, vars=task.vars) == sample.expr
        )


def test_finite_on(tiny):
    task, points = Task(["u"], ["log", "-", "/"], max_nodes=6), np.linspace(-1, 1, 5)
    samples = tiny.sample(task, 50, seed=0, max_new_tokens=20, finite_on={"u": points})
    assert len(samples) == 50 < sum(sample.draws for sample in samples)
    assert all(
        math.isfinite(value(READERS["infix"](sample.text), {"u": u, "C": 1.0}))
        for sample in samples
        for u in points.tolist()
    )


def test_unique_finds_all_there_are_and_says_so(tiny_model, tokenizer):
    generator = Generator(tiny_model, tokenizer, Format("json", "prefix"))
    with pytest.warns(ShortfallWarning, match="only 2 of 5.*no others exist"):
        generator.sample(Task(["x_1"], []), 5, seed=0, unique=True)
    task = Task(["x_1", "x_2"], ["+"], max_nodes=3)
    with pytest.warns(ShortfallWarning, match="only 9 of 100.*nothing new"):
        samples = generator.sample(task, 100, seed=0, unique=True)
    assert {tuple(sorted(sample.text.split())) for sample in samples} == {
        tuple(sorted([tree[0], *(child[0] for child in tree[1:])])) for tree in all_trees(task, 3)
    }


def test_unique_stops_at_its_limits(tiny, tokenizer):
    with pytest.warns(ShortfallWarning, match="only 2 of 5.*200 draws"):
        assert len(tiny.sample(Task(["x_1"], []), 5, seed=0, unique=True, max_draws=200)) == 2
    samples = tiny_llama(tokenizer).sample(TASK, 10, seed=0, unique=True, max_new_tokens=12)
    assert len({sample.expr.key() for sample in samples}) == 10


@pytest.mark.parametrize(
    "options",
    [
        {"n": 0},
        {"n": 1.5},
        {"temperature": 0},
        {"top_p": 2},
        {"top_k": -1},
        {"seed": -1},
        {"max_new_tokens": 1024},
        {"finite_on": {"x_1": [1]}},
    ],
)
def test_bad_settings_are_refused_before_any_work(tiny, options):
    with pytest.raises(ExprgenError, match=next(iter(options)).replace("max_new_tokens", "context")):
        tiny.stream(TASK, **options)


def test_real_gpt2_in_its_default_precision(real):
    task = Task(
        ["x_1", "x_2", "x_7"],
        ["+", "*", "sin", "cos"],
        max_nodes=15,
        max_constants=2,
        require_vars=True,
        forbid_inside={"sin": ["cos"]},
    )
    samples = real.sample(task, 15, seed=0, temperature=2)
    assert all(obeys(READERS["infix"](sample.text), task) for sample in samples)
    samples = real.sample(TASK, 60, seed=0)
    gaps = real.log_prob(samples).cpu() - torch.tensor([sample.logprob for sample in samples])
    assert gaps.abs().mean() < 0.13 and divergence(real, samples[:4]) < 0.0012


@torch.inference_mode()
def test_what_a_graph_captures_stays_on_the_device():
    """The meta device holds no values, so reading one on the host fails there, as it would in a capture."""
    runner = Runner(tiny_gpt2().to("meta"), torch.bfloat16, fixed_shapes=True)
    assert [(hidden.is_meta, hidden.shape) for hidden in runner.read([[1, 2, 3], [1, 2, 4, 5]])] == [
        (True, (3, 16)),
        (True, (4, 16)),
    ]


@needs_cuda
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_on_cuda(cuda_graphs, overlap, tokenizer):
    generator = Generator(tiny_gpt2().cuda(), tokenizer, Format(), cuda_graphs=cuda_graphs, overlap=overlap)
    assert generator.runner() is not None
    samples = generator.sample([TASK, SMALL], 300, seed=0, max_new_tokens=20)
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-2)
