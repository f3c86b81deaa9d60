"""The processor for llama-cpp-python, in the real program where that is installed."""

import json
import re
from unittest import mock

import numpy as np
import pytest
from common.gguf_files import write_gguf
from manual import serving_example
from support import EOS, tiny_gpt2

import exprgen
from exprgen.errors import BudgetError, SettingError

WORDS = "( [a-zé語]+){3,}!"


@pytest.fixture(scope="module")
def model_file(tmp_path_factory, tokenizer):
    pytest.importorskip("llama_cpp")
    pytest.importorskip("gguf")
    write_gguf(tiny_gpt2(n_embd=64), tokenizer, path := tmp_path_factory.mktemp("gguf") / "model.gguf")
    return path


@pytest.fixture(scope="module")
def llm(model_file):
    from llama_cpp import Llama

    return Llama(str(model_file), n_ctx=256, verbose=False, n_threads=1, n_threads_batch=1)


def complete(llm, processor, prompt="Say:", **options):
    (choice,) = llm(prompt, logits_processor=[processor], **options)["choices"]
    return choice["text"], choice["finish_reason"]


@pytest.mark.parametrize("own_vocabulary", [True, False])
def test_one_processor_serves_many_calls(own_vocabulary, llm, tokenizer):
    kind, source = (exprgen.LlamaCppProcessor, llm) if own_vocabulary else (exprgen.GrammarLogitsProcessor, tokenizer)
    processor, text = kind(exprgen.regex(WORDS), source, 7), ""
    for seed in range(6):
        text, reason = complete(llm, processor, "Say:" + text * (seed % 2), max_tokens=7, seed=seed, temperature=seed)
        assert re.fullmatch(WORDS, text) and reason == "stop"


def test_the_context_limits_the_budget(llm):
    processor = exprgen.LlamaCppProcessor(exprgen.regex(WORDS), llm, None)
    text, reason = complete(llm, processor, [13] * (llm.n_ctx() - 6), max_tokens=None)
    assert re.fullmatch(WORDS, text) and reason == "stop" and processor.closed
    assert complete(llm, processor, [13] * (llm.n_ctx() - 2), max_tokens=None)[1] == "length" and processor.closed


def test_an_ample_budget_closes_nothing(llm):
    processor = exprgen.LlamaCppProcessor({"enum": [[1, "a"], None]}, llm, 200)
    assert json.loads(complete(llm, processor, max_tokens=200)[0]) in ([1, "a"], None) and not processor.closed


def test_what_cannot_work_is_refused_before_the_call(llm):
    with pytest.raises(BudgetError, match="too small"):
        exprgen.LlamaCppProcessor(exprgen.regex(WORDS), llm, 3)
    with mock.patch.object(llm, "draft_model", object()), pytest.raises(SettingError, match="draft_model"):
        exprgen.LlamaCppProcessor(exprgen.regex(WORDS), llm, None)


def test_the_manuals_example(model_file, monkeypatch):
    monkeypatch.chdir(model_file.parent)
    exec(serving_example("llama_cpp").code, names := {})
    assert re.fullmatch("( [a-z]+)+!", names["choice"]["text"])


def test_an_interrupt_leaves_only_eos(tokenizer):
    processor, scores = exprgen.GrammarLogitsProcessor(exprgen.choice(["a"]), tokenizer), np.zeros(EOS + 1, np.single)
    assert np.isfinite(processor(np.array([5], np.intc), scores.copy())).nonzero()[0].tolist() == [64]
    with mock.patch.object(exprgen.Matcher, "advance", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        processor(np.array([5, 64], np.intc), scores)
    assert np.isfinite(scores).nonzero()[0].tolist() == [EOS]
