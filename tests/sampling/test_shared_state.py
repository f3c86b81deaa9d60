"""What lasts between calls stays right under changed weights, threads, interrupts and copies."""

import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from copy import copy as shallow_copy
from copy import deepcopy
from itertools import islice
from linecache import getline

import pytest
import torch
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from support import ROOT, tiny_gpt2, walk

from exprgen import Generator, Task, load
from exprgen.tasks.automata import task_automaton
from exprgen.tasks.envelopes import Format

TASK = Task(["x_1", "x_2"], ["*", "+", "sin"])
LIMITED = Task(["x_1", "x_2", "x_3"], ["*", "+", "sin"], require_vars=True)


def lora(**options):
    return LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True, **options)


def outcomes(samples):
    return [(sample.token_ids, sample.logprob, sample.closed) for sample in samples]


def assert_drawn_from_the_model(generator, samples):
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)


def fused_step(model):
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 0.3, fused=True)
    model(torch.tensor([[1, 2, 3]])).logits.square().mean().backward()
    optimizer.step()


def swap_rows_through_numpy(model):
    weight = model.transformer.h[0].mlp.c_fc.weight.detach().numpy()
    weight[[0, 1]] = weight[[1, 0]]


def rescale(model):
    model.transformer.h[0].attn.c_attn.set_scale("default", 3)


def switch_adapter(model, config):
    model.add_adapter("other", config)
    model.set_adapter("other")
    model.eval()


def steer(model):
    model.transformer.h[0].mlp.register_forward_hook(lambda module, inputs, output: -output)


def drop_block(model):
    del model.transformer.h[1]


@contextmanager
def merged_and_disabled(model):
    model.merge_adapter()
    with model.disable_adapter():
        yield


CHANGES = {
    "fused optimizer": fused_step,
    "data": lambda model: model.transformer.h[1].attn.c_proj.weight.data.neg_(),
    "numpy": swap_rows_through_numpy,
    "disabled": lambda model: model.disable_adapter(),
    "merged": lambda model: model.merge_adapter(),
    "merged and disabled": merged_and_disabled,
    "scale": rescale,
    "other adapter": lambda model: switch_adapter(model, lora(target_modules=["c_fc"])),
    "DoRA": lambda model: switch_adapter(model, lora(use_dora=True)),
    "LoRA on the embedding": lambda model: switch_adapter(model, lora(target_modules=["wpe"])),
    "train mode": lambda model: model.train(),
    "hook": steer,
    "fewer blocks": drop_block,
}


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("change", CHANGES)
def test_samples_come_from_what_the_model_now_computes(change, tokenizer):
    generator = Generator(get_peft_model(tiny_gpt2(), lora()).eval(), tokenizer, Format())
    generator.sample(TASK, max_new_tokens=8)
    cache = generator.runner()._cache
    result = CHANGES[change](generator.model)
    with result if hasattr(result, "__enter__") else nullcontext():
        assert_drawn_from_the_model(generator, generator.sample(TASK, 4, seed=0, max_new_tokens=10))
    assert_drawn_from_the_model(generator, generator.sample(TASK, 4, seed=0, max_new_tokens=10))
    if change not in ("DoRA", "LoRA on the embedding", "hook", "fewer blocks", "other adapter"):
        assert generator.runner()._cache is cache


@pytest.mark.filterwarnings("ignore:Position ids")
@pytest.mark.parametrize(
    "config",
    [
        IA3Config(task_type="CAUSAL_LM", init_ia3_weights=False, fan_in_fan_out=True),
        PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    ],
    ids=["IA3", "prompt tuning"],
)
def test_another_model_with_an_adapter_of_another_kind(config, tiny_model, tokenizer):
    generator = Generator(tiny_model, tokenizer, Format())
    assert_drawn_from_the_model(generator, generator.sample(TASK, max_new_tokens=10))
    generator.model = get_peft_model(tiny_gpt2(), config, "named")
    assert_drawn_from_the_model(generator, generator.sample(TASK, 4, seed=0, max_new_tokens=10))


def test_a_shallow_copy_can_change_the_weights(tiny_adapter):
    generator = load(tiny_adapter, dtype="float32", device="cpu")
    generator.sample(TASK, max_new_tokens=8)
    shallow_copy(generator).model.transformer.h[0].mlp.c_fc.weight.data.neg_()
    assert_drawn_from_the_model(generator, generator.sample(TASK, 4, seed=0, max_new_tokens=10))


@pytest.mark.parametrize("unique", [False, True])
def test_a_streams_next_round_uses_changed_weights(unique, tiny_adapter, monkeypatch):
    monkeypatch.setattr("exprgen.generator.DRAWS_PER_ROUND", 5)
    generator = load(tiny_adapter, dtype="float32", device="cpu")
    stream = generator.stream(TASK, 20, seed=0, max_new_tokens=12, unique=unique)
    list(islice(stream, 1))
    generator.model.transformer.wpe.weight.data.mul_(2)
    assert_drawn_from_the_model(generator, list(stream)[5:])


@contextmanager
def eager_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def test_threads_on_one_generator_get_what_they_would_alone(tiny, monkeypatch):
    monkeypatch.setattr("exprgen.generator.DRAWS_PER_ROUND", 4)

    def work(seed):
        samples = tiny.sample([TASK, LIMITED][seed % 2], 12, seed=seed, max_new_tokens=18, unique=seed > 2)
        assert_drawn_from_the_model(tiny, samples)
        return outcomes(samples)

    alone = list(map(work, range(6)))
    task_automaton.cache_clear()
    with eager_thread_switches(), ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == alone


@pytest.mark.parametrize("cap", [400_000, 3000])
def test_threads_on_one_task_get_what_they_would_alone(cap, tiny, monkeypatch):
    def work(seed):
        automaton = tiny.automaton(LIMITED)
        automaton.check_budget(16 + seed % 4)
        return walk(automaton, 16 + seed % 4, random.Random(seed))

    alone = list(map(work, range(16)))
    monkeypatch.setattr("exprgen.engine.automaton.MAX_CACHED_ENTRIES", cap)
    task_automaton.cache_clear()
    tiny.automaton(LIMITED)
    with eager_thread_switches(), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == alone


def trace_lines(call, on_line):
    """Python delivers no signal between a `with` block and its exit, so those lines are left out."""

    def trace(frame, event, _):
        path = frame.f_code.co_filename
        if not path.startswith(str(ROOT / "exprgen")):
            return None
        if event == "line" and not getline(path, frame.f_lineno).lstrip().startswith("with "):
            on_line((path, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        return call()
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("task", [TASK, LIMITED], ids=["plain", "limited"])
def test_an_interrupt_at_any_point_leaves_every_cache_right(task, tiny_model, tokenizer):
    def from_scratch():
        task_automaton.cache_clear()
        generator = Generator(tiny_model, tokenizer, Format())
        generator.automaton(task)
        return lambda: outcomes(generator.sample(task, 3, seed=0, max_new_tokens=8 if task is TASK else 15))

    visits, rng = {}, random.Random(0)
    expected = from_scratch()()
    trace_lines(from_scratch(), lambda line: visits.update({line: visits.get(line, 0) + 1}))
    assert len(visits) > 400
    for _ in range(2):
        call = from_scratch()
        # Several interrupts build on one another's leavings. Each line is as likely as any, however hot.
        for line in rng.sample(sorted(visits), 8):
            countdown = iter(range(rng.randrange(min(visits[line], 50)), -(10**9), -1))

            def interrupt(reached, line=line, countdown=countdown):
                if reached == line and next(countdown) == 0:
                    raise KeyboardInterrupt

            with suppress(KeyboardInterrupt):
                trace_lines(call, interrupt)
        assert call() == expected


@pytest.mark.parametrize("copy", [deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_used_generator_and_its_processor_can_be_copied(copy, tiny):
    expected = outcomes(tiny.sample(LIMITED, 5, seed=0, max_new_tokens=18))
    assert outcomes(copy(tiny).sample(LIMITED, 5, seed=0, max_new_tokens=18)) == expected
    processor, inputs = tiny.logits_processor(LIMITED, 18), (torch.tensor([[100]]), torch.zeros(1, 50257))
    assert copy(processor)(*inputs).equal(processor(*inputs))
