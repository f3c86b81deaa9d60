import json
from unittest import mock

import pytest
import torch
from precision import chat_divergence
from support import EOS, PARENS, needs_avx2, tiny_gpt2
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedTokenizerFast,
    TextIteratorStreamer,
)

import exprgen
from exprgen.errors import BudgetError, ModelError, SettingError
from exprgen.models.loading import load_model, load_tokenizer
from exprgen.models.vocabularies import vocabulary_of

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_only_texts_within_the_budget_come_back(tiny_model, tokenizer):
    torch.manual_seed(0)
    prompts = ["f(", "", "word", "a ", "<|endoftext|>"]
    options = {"do_sample": True, "temperature": 9.0, "num_return_sequences": 12, "on_budget": "close"}
    texts = exprgen.generate(tiny_model, tokenizer, prompts, PARENS, 4, **options)
    assert len(texts) == 60 and set(texts) == {"x", "(x)", "((x))"}


def test_a_prompt_that_ends_inside_a_token_is_healed(real):
    # After a lone space token GPT-2 has never seen a word begin.
    prompt = "The president of the United States of "
    assert exprgen.generate(real.model, real.tokenizer, prompt, "start: /[A-Za-z]+/", 2) == ["America"]


def test_grammars_stay_with_their_prompts(tiny_model, tokenizer):
    grammars = ['start: "x"', 'start: "y"', 'start: "z"']
    texts = exprgen.generate(
        tiny_model, tokenizer, ["a ", "hello", "b "], grammars, 4, do_sample=True, num_return_sequences=2
    )
    assert texts == list("xxyyzz")


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 4, "num_return_sequences": 4, "length_penalty": 0.0},
        {"num_beams": 4, "num_return_sequences": 4, "do_sample": True},
        {"generation_config": GenerationConfig(num_beams=4, num_return_sequences=4, max_new_tokens=1)},
        {"prompt_lookup_num_tokens": 3},
        {"min_new_tokens": 5, "return_dict_in_generate": True},
    ],
)
@pytest.mark.parametrize("prompt", ["x y x y ", "word"])
def test_filler_beams_and_other_modes_give_valid_texts(options, prompt, tiny_model, tokenizer):
    texts = exprgen.generate(tiny_model, tokenizer, prompt, 'start: "x" | "y"', 6, **options)
    assert texts and set(texts) <= {"x", "y"}


@pytest.mark.parametrize(
    "options",
    [
        {"cache_implementation": "paged"},
        {"max_time": 1},
        {"stop_strings": ["x"]},
        {"max_length": 5},
        {"custom_generate": print},
        {"typo": 1},
    ],
)
def test_modes_that_would_break_the_guarantee_are_refused(options, tiny_model, tokenizer):
    with pytest.raises(SettingError, match=next(iter(options))):
        exprgen.generate(tiny_model, tokenizer, "a", PARENS, 6, **options)


@pytest.mark.parametrize("options", [{"eos_token_id": 0}, {"generation_config": GenerationConfig(eos_token_id=[0])}])
def test_the_eos_that_is_given_is_used(options, tiny_model, tokenizer):
    (output,) = exprgen.generate(tiny_model, tokenizer, "a", 'start: "x"', 4, **options)
    assert (output, output.token_ids[-1]) == ("x", 0)


def test_none_turns_a_models_default_off(tokenizer):
    model = tiny_gpt2()
    model.generation_config.update(do_sample=True, top_k=1, max_time=1e-9)
    torch.manual_seed(0)
    assert (
        len(set(exprgen.generate(model, tokenizer, ["a"] * 8, "start: /[0-9]{2}/", 4, top_k=None, max_time=None))) > 1
    )


def test_healing_does_not_count_toward_the_least_length(tiny_model, tokenizer):
    options = {"min_new_tokens": 3, "sequence_bias": [[[EOS], 99.0], [[220], 50.0]]}
    outputs = exprgen.generate(tiny_model, tokenizer, ["a", "a "], "start: /[0-9]+/", 9, **options)
    assert [len(output.token_ids) for output in outputs] == [4, 4]


def test_our_own_errors_keep_their_kind(tokenizer):
    with pytest.raises(ModelError, match=r"\Athe grammar allows token"):
        exprgen.generate(tiny_gpt2(vocab_size=100), tokenizer, "a=0", PARENS, 6)


@pytest.mark.parametrize("options", [{}, {"prompt_lookup_num_tokens": 2}])
@pytest.mark.parametrize("prompt", ["The capital of France is Par", "The capital of France is"])
def test_a_stream_shows_the_text_that_is_returned(prompt, options, real):
    streamer = TextIteratorStreamer(real.tokenizer, skip_special_tokens=True)
    (output,) = exprgen.generate(
        real.model, real.tokenizer, prompt, 'start: "is" | "ma"', 4, streamer=streamer, **options
    )
    assert "".join(streamer) == prompt + output


def test_a_batch_is_streamed_once_whichever_prompts_are_healed(tiny_model, tokenizer):
    streamer, prompts = mock.Mock(), ["a ", "<|endoftext|>", "un", "x y"]
    options = {"streamer": streamer, "do_sample": True, "num_return_sequences": 3, "on_budget": "close"}
    torch.manual_seed(0)
    outputs = exprgen.generate(tiny_model, tokenizer, prompts, "start: /[a-z]+/", 3, **options)
    shown_prompts, *columns = (call.args[0] for call in streamer.put.call_args_list)
    assert tokenizer.batch_decode(shown_prompts[::3], skip_special_tokens=True) == ["a ", "", "un", "x y"]
    assert tokenizer.batch_decode(torch.stack(columns, 1), skip_special_tokens=True) == outputs
    assert streamer.end.call_count == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "temperature": 0.5, "top_k": 3, "num_return_sequences": 4},
        {"num_beams": 3, "num_return_sequences": 3},
        {"prompt_lookup_num_tokens": 3},
        {"assistant_model": tiny_gpt2(seed=1), "do_sample": True, "top_k": 0},
    ],
    ids=range(5),
)
@torch.no_grad()
def test_an_output_carries_its_tokens_and_their_log_probability(options, tiny_model, tokenizer):
    prompt = "((x))((<|endoftext|>"
    for output in exprgen.generate(tiny_model, tokenizer, prompt, PARENS, 7, on_budget="close", **options):
        assert tokenizer.decode(output.token_ids[:-1]) == output and output.token_ids[-1] == EOS
        ids, processor = tokenizer.encode(prompt), exprgen.GrammarLogitsProcessor(PARENS, tokenizer, 7)
        expected = 0.0
        for token in output.token_ids:
            scores = processor(torch.tensor([ids]), tiny_model(torch.tensor([ids])).logits[:, -1])[0]
            scores[scores < scores.topk(options.get("top_k") or len(scores)).values[-1]] = -torch.inf
            expected += float((scores / options.get("temperature", 1)).log_softmax(0)[token])
            ids.append(token)
        assert output.logprob == pytest.approx(expected, abs=1e-4)


def test_a_budget_past_the_context_is_refused(tiny_model, tokenizer):
    with pytest.raises(BudgetError, match="context of 1024"):
        exprgen.generate(tiny_model, tokenizer, "a", PARENS, 1024)


def test_sentencepiece_spaces_and_byte_fallback():
    pieces = ["</s>", "▁", "s", "i", "n", "a", "si", "sin", "▁sin", *(f"<0x{byte:02X}>" for byte in "∛".encode())]
    merges = [("s", "i"), ("si", "n"), ("▁", "sin")]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges, byte_fallback=True))
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    model = tiny_gpt2(vocab_size=16, eos_token_id=0, bos_token_id=0)
    for text in ("sin", " sin", "∛ sin"):
        for prompt in ("a", "a "):
            assert set(exprgen.generate(model, tokenizer, [prompt] * 8, f'start: "{text}"', 8, do_sample=True)) == {
                text
            }


def test_token_bytes_agree_with_llguidance(tokenizer):
    import llguidance.hf

    theirs = llguidance.hf.from_tokenizer(tokenizer)
    differing = [
        piece for token, piece in enumerate(vocabulary_of(tokenizer).pieces) if piece != theirs.decode_bytes([token])
    ]
    assert set(differing) <= {b"", b"\xff"} and len(differing) <= 2  # EOS, and the byte that llguidance reserves


def test_a_real_chat_model():
    tokenizer, model = (
        AutoTokenizer.from_pretrained(SMOL),
        AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32),
    )
    question = [{"role": "user", "content": "What is the capital of France? Answer in JSON."}]
    prompt = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    grammar = 'start: "{\\"capital\\": " /"[^"\\\\\\n]*"/ "}"'
    assert json.loads(exprgen.generate(model, tokenizer, prompt, grammar, 10)[0]) == {"capital": "Paris"}
    assert not any(vocabulary_of(tokenizer).pieces[:17])

    question = [{"role": "user", "content": "Write SQL: names with salary over 125000"}]
    prompt = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    grammar = 'start: "SELECT name FROM employees WHERE salary > " /[0-9]+/ ";"'
    with pytest.raises(exprgen.BudgetExceeded) as caught:
        exprgen.generate(model, tokenizer, prompt, grammar, 12)
    assert caught.value.outputs[0].endswith("> 12;")
    assert exprgen.generate(model, tokenizer, prompt, grammar, 16)[0].endswith("> 125000;")


@needs_avx2
def test_int8_stays_close_on_a_real_chat_model():
    model, tokenizer = load_model(SMOL), load_tokenizer(SMOL)
    question = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Why do cats purr?"}], add_generation_prompt=True, return_dict=False
    )
    answer = (
        "Cats purr when they are content, but also when they are hurt or afraid. The sound comes from muscles in the "
        "throat, which open and close the airway many times a second. Kittens use it to tell their mother that all is "
        "well, and some vets think that it helps bones to heal."
    )
    assert 0 < chat_divergence(model, tokenizer, torch.int8, [(question, tokenizer.encode(answer))]) < 0.005
