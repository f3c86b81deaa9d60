"""Our forward pass against transformers' own, on a tiny random model of every family that it serves."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from support import DEVICES, EOS, tiny_decoder
from transformers import AutoModelForCausalLM, Gemma3Config

import exprgen
from exprgen import Generator, Task
from exprgen.errors import SettingError
from exprgen.integrations.through_loop import keeper_of
from exprgen.sampling.forward.eligibility import MODEL_TYPES
from exprgen.sampling.forward.runner import Runner
from exprgen.tasks.envelopes import Format

WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "gemma": {"head_dim": 4},
    "gemma2": WINDOWS | {"head_dim": 4, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 2.0},
    "gemma3": WINDOWS | {"head_dim": 4},
    "gemma3_text": WINDOWS | {"head_dim": 4, "final_logit_softcapping": 2.0},
    "gpt2": {"num_key_value_heads": 4, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"num_key_value_heads": 4},
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 7},
    "olmo2": {},
    "phi": {"qk_layernorm": True},
    "phi3": {"sliding_window": 6},
    "qwen2": WINDOWS | {"use_sliding_window": True},
    "qwen3": WINDOWS | {"use_sliding_window": True, "head_dim": 6},
    "smollm3": WINDOWS | {"use_sliding_window": True, "no_rope_layers": [1, 0]},
}
LISTS = 'start: "[" ITEM ("," ITEM)~0..4 "]"\nITEM: /[0-9]/ | "no"'
PROMPTS = ["One two three four five six seven eight nine:\n", "One two three:\n", "x\n"]


def family(name):
    if name != "gemma3":
        return tiny_decoder(name, **FAMILIES[name])
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=tiny_decoder("gemma3_text", **FAMILIES[name]).config, vision_config=vision)
    config.initializer_range = 0.3
    return AutoModelForCausalLM.from_config(config).eval()


def with_lora(model):
    return get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()


def test_every_family_is_tested():
    assert set(FAMILIES) == MODEL_TYPES


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_logits_match_in_every_kernel(name, device, monkeypatch):
    model, rng = with_lora(family(name)).to(device), np.random.default_rng(0)
    trunk = rng.integers(100, 900, 40).tolist()
    texts = [trunk[:shared] + rng.integers(100, 900, 9).tolist() for shared in (40, 33, 3, 0)]
    expected = torch.cat([model(input_ids=torch.tensor([text], device=device)).logits[0] for text in texts])
    for fixed_shapes, dense_call in ((False, 10**9), (False, 0), (True, 0)):
        monkeypatch.setattr("exprgen.sampling.forward.attention._DENSE_CALL", dense_call)
        monkeypatch.setattr("exprgen.sampling.forward.attention._SPARSE_CALL", 0)
        monkeypatch.setattr("exprgen.sampling.forward.attention._MIXING", 0)
        runner = Runner(model, torch.float32, fixed_shapes)
        hidden, rows = torch.cat(runner.read(texts)), np.arange(len(expected))
        assert (runner.logits(hidden, rows, None) - expected).abs().max() < 1e-3
        assert (runner.logits(hidden, rows, rows) - expected[:, rows]).abs().max() < 1e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_texts_match_after_rows_fork_and_finish(name, device, tokenizer):
    model = family(name).to(device)
    config, modules = deepcopy(model.config.to_dict()), list(model.modules())

    def outputs(**options):
        return exprgen.generate(model, tokenizer, PROMPTS, LISTS, 10, on_budget="close", **options)

    ours, theirs = outputs(fast=True), outputs(fast=False)
    assert [each.token_ids for each in ours] == [each.token_ids for each in theirs]
    assert [each.logprob for each in ours] == pytest.approx([each.logprob for each in theirs], abs=1e-3)
    drawn = outputs(fast=True, do_sample=True, top_k=0, num_return_sequences=6, seed=0)
    assert len({len(each.token_ids) for each in drawn}) > 1
    for output in drawn[:6]:
        ids, expected = tokenizer.encode(PROMPTS[0]), 0.0
        processor = exprgen.GrammarLogitsProcessor(LISTS, tokenizer, 10)
        logits = model(input_ids=torch.tensor([ids + output.token_ids[:-1]], device=device)).logits[0, len(ids) - 1 :]
        for token, scores in zip(output.token_ids, logits, strict=True):
            expected += float(processor(torch.tensor([ids]), scores[None]).log_softmax(1)[0, token])
            ids.append(token)
        assert output.logprob == pytest.approx(expected, abs=1e-3) and ids[-1] == EOS
    assert (model.config.to_dict(), list(model.modules())) == (config, modules)


@pytest.mark.parametrize("name", ["gemma2", "gpt2", "llama"])
def test_many_draws_after_one_long_opening(name, tokenizer, monkeypatch):
    model, options = family(name), {"do_sample": True, "num_return_sequences": 30, "seed": 0, "on_budget": "close"}
    scores = []
    for dense_call, sparse_call in ((10**9, 0), (0, 10**9)):
        monkeypatch.setattr("exprgen.sampling.forward.attention._DENSE_CALL", dense_call)
        monkeypatch.setattr("exprgen.sampling.forward.attention._SPARSE_CALL", sparse_call)
        scores.append(
            [each.logprob for each in exprgen.generate(model, tokenizer, PROMPTS[0] * 3, LISTS, 9, **options)]
        )
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_generator_samples_another_family_on_the_loop(tokenizer):
    generator = Generator(with_lora(family("qwen3")), tokenizer, Format())
    samples = generator.sample(Task(["x_1"], ["+", "sin"]), 20, seed=0, max_new_tokens=14)
    assert generator.runner().tokens_run > 50
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)


def test_a_pass_that_differs_from_the_model_is_not_used(tokenizer):
    model = family("llama")
    model.model.layers[0].mlp.act_fn = torch.nn.Softmax(1)  # it mixes the positions of a text
    with pytest.raises(SettingError, match="a trial gave other logits"):
        exprgen.generate(model, tokenizer, "a\n", LISTS, 20, fast=True)
    assert exprgen.generate(model, tokenizer, "a\n", LISTS, 20) and keeper_of(model)._runner is None


def test_rotary_positions_that_change_with_the_length_are_left_to_transformers(tokenizer):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 2, "long_factor": [9.0] * 2, "rope_theta": 100.0}
    model = tiny_decoder("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    assert exprgen.generate(model, tokenizer, "a\n", LISTS, 14, fast=True, on_budget="close")
    with pytest.raises(SettingError, match="change past 16"):
        exprgen.generate(model, tokenizer, "a\n", LISTS, 15, fast=True)
