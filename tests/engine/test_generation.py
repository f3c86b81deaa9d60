import json

import pytest
import torch
from support import PARENS, tiny_gpt2
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

import exprgen
from exprgen.engine.vocabulary import vocabulary_of
from exprgen.errors import BudgetError, SettingError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_only_texts_within_the_budget_come_back(tiny_model, tokenizer):
    torch.manual_seed(0)
    prompts = ["f(", "", "word", "a ", "<|endoftext|>"]
    texts = exprgen.generate(
        tiny_model, tokenizer, prompts, PARENS, 4, do_sample=True, temperature=9.0, num_return_sequences=12
    )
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
