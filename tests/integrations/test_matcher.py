"""`Matcher` against `re` and brute force."""

import copy
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from manual import serving_example
from support import EOS, sequences

import exprgen
from exprgen.errors import BudgetError, ModelError, SettingError

PIECES = [b"", b"a", b"b", b"ab", b"!", b"b!", b""]
TOY = exprgen.Vocabulary(PIECES, eos=0)
PATTERN = "(ab|b)+!|a"


def valid_sequences(budget):
    texts = sequences(range(1, 6), budget - 1)
    return [(*text, 0) for text in texts if re.fullmatch(PATTERN, b"".join(PIECES[token] for token in text).decode())]


@pytest.mark.parametrize("budget", [2, 3, 5])
def test_every_answer_holds_while_it_moves_back_and_forth(budget):
    def following(tokens, valid):
        return sorted({each[len(tokens)] for each in valid if each[: len(tokens)] == tokens})

    valid, ample = valid_sequences(budget), valid_sequences(budget + 2)
    rng, tokens, matcher = random.Random(0), (), exprgen.Matcher(exprgen.regex(PATTERN), TOY, budget)
    for _ in range(150):
        if matcher.finished or (tokens and rng.random() < 0.2):
            matcher.rollback(count := rng.randint(1, len(tokens)))
            tokens = tokens[:-count]
        allowed, free = following(tokens, valid), following(tokens, ample)
        assert matcher.allowed().tolist() == allowed == [token for token in range(-9, 99) if matcher.allows(token)]
        assert matcher.bitmask().tolist() == [sum(1 << token for token in allowed)]
        assert (matcher.allowed_without_budget().tolist(), matcher.narrowed) == (free, free != allowed)
        assert matcher.whole == bool(re.fullmatch(PATTERN, matcher.text))
        earlier = [tokens[:length] for length in range(len(tokens))]
        assert matcher.closed == any(following(each, valid) != following(each, ample) for each in earlier)
        matcher = rng.choice([exprgen.Matcher.copy, copy.copy, copy.deepcopy])(matcher)
        matcher.advance(token := rng.choice(allowed))
        assert matcher.token_ids == list(tokens := (*tokens, token)) and matcher.finished == (token == 0)


@pytest.mark.parametrize("preferred, closed", [(5, False), (3, True), (None, True)])
def test_only_a_token_that_the_model_did_not_prefer_closes(preferred, closed):
    matcher = exprgen.Matcher(exprgen.regex(PATTERN), TOY, 2)
    matcher.advance(5, preferred)
    matcher.advance(0)
    assert matcher.closed == closed


def test_llguidances_kernel_reads_the_bitmask(tokenizer):
    kernels = pytest.importorskip("llguidance.numpy")
    matcher, width = exprgen.Matcher(exprgen.regex("[a-m ]*"), tokenizer), 50400
    bitmask, scores = np.full((1, width // 32), -1, np.int32), np.zeros((1, width), np.float32)
    matcher.bitmask(out=bitmask[0])
    kernels.apply_token_bitmask_inplace(scores, bitmask)
    assert np.flatnonzero(scores[0] == 0).tolist() == matcher.allowed().tolist()


def test_a_refusal_leaves_it_as_it_was(tokenizer):
    matcher = exprgen.Matcher({"const": 7}, tokenizer, 2)
    for message, call in {
        "not allowed": lambda: matcher.advance(EOS),
        "no value yet": lambda: matcher.value,
        "cannot roll back 1 tokens of 0": matcher.rollback,
        "at least 0": lambda: matcher.rollback(-1),
        "1571 int32 words": lambda: matcher.bitmask(np.zeros(9, np.int32)),
    }.items():
        with pytest.raises(SettingError, match=message):
            call()
    for token in [*torch.tensor(tokenizer.encode("7")), EOS]:
        matcher.advance(token)
    assert (matcher.value, matcher.allowed().tolist()) == (7, [EOS])


def test_a_copy_goes_its_own_way(tokenizer):
    matcher = exprgen.Matcher(exprgen.choice(["a", "b"]), tokenizer, 2)
    twin = matcher.copy()
    twin.advance(*tokenizer.encode("a"))
    assert (twin.text, matcher.text, matcher.allowed().tolist()) == ("a", "", [64, 65])


def test_bad_arguments_are_named():
    with pytest.raises(BudgetError, match="the least is 2"):
        exprgen.Matcher(exprgen.regex(PATTERN), TOY, 1)
    with pytest.raises(ModelError, match="exprgen.Vocabulary is needed, not list"):
        exprgen.Matcher(exprgen.regex(PATTERN), PIECES)
    with pytest.raises(ModelError, match="bytes of each token"):
        exprgen.Vocabulary(["", "a"], 0)


def test_the_manuals_loop_runs_without_torch():
    example = serving_example("exprgen.Matcher")
    program = f"import sys; sys.modules.update(torch=None, transformers=None)\n{example.code}exprgen.LlamaCppProcessor"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == example.output
