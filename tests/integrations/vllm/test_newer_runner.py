"""vLLM's own loader and classes round the newer interface. Its runner needs a GPU, so a small one stands in for it."""

import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from common.served_requests import bad_constraints
from support import DEVICES, EOS
from vllm import SamplingParams
from vllm.config import ModelConfig
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, build_custom_logits_processors

from exprgen.integrations.serving.client_constraint import client_constraint
from exprgen.integrations.vllm import hooks
from exprgen.integrations.vllm.ticket import Ticket, attach

WIDTH, SLOTS, PROMPT = 50304, 4, [5, 6, 7]
CLOSED, FAILED = 177, 178  # bytes that UTF-8 never uses
PATTERNS = ["( [a-z]+){2,}!", "[0-9]+(,[0-9]+)+", "yes|no"]


@pytest.fixture(scope="module")
def config(served_folder):
    hooks.install()
    return SimpleNamespace(model_config=ModelConfig(served_folder))


class Runner:
    def __init__(self, config, device):
        self.device, self.tokens = device, {}
        self.states = SimpleNamespace(
            device=torch.device(device),
            max_num_reqs=SLOTS,
            vocab_size=WIDTH,
            all_token_ids=SimpleNamespace(gpu=torch.zeros(SLOTS, 64, dtype=torch.int32, device=device)),
            prompt_len=SimpleNamespace(np=np.full(SLOTS, len(PROMPT))),
            prefill_len=None,
            total_len=None,
        )
        (self.processor,) = build_custom_logits_processors(config, self.states, False)

    def add(self, slot, params, output=()):
        self.tokens[slot] = [*PROMPT, *output]
        self.states.all_token_ids.gpu[slot, : len(self.tokens[slot])] = torch.tensor(self.tokens[slot])
        return self.processor.add_request(slot, params)

    def masked(self, drafts, logits):
        """`drafts` has a list for each slot in the batch. There is a row for its last token, and one for each draft."""
        rows = [
            (slot, number, len(self.tokens[slot]) - 1 + number, token)
            for slot in drafts
            for number, token in enumerate([self.tokens[slot][-1], *drafts[slot]])
        ]
        slots, numbers, positions, tokens = torch.tensor(rows, device=self.device).T
        context = LogitsContext(slots.int(), None, np.array(list(drafts)), numbers.int(), tokens.int(), positions, None)
        return self.processor.apply(logits.to(self.device, copy=True), context).cpu()


def admitted(pattern, budget, **options):
    params = SamplingParams(max_tokens=budget, extra_args={}, stop_token_ids=[CLOSED, FAILED], **options)
    attach(Ticket(client_constraint({"exprgen_regex": pattern}), budget, 0.1, CLOSED, FAILED), params)
    return params


@pytest.mark.parametrize("device", DEVICES)
def test_slots_drafts_preemptions_and_aborts(device, config, tokenizer):
    rng, runner, running, ended = random.Random(0), Runner(config, device), {}, 0
    torch.manual_seed(0)
    while ended < 40:
        for slot in range(SLOTS):
            if slot not in running or rng.random() < 0.03:  # nobody tells the processor of the abort
                pattern = rng.choice([*PATTERNS, None])
                params = admitted(pattern, rng.randint(4, 9)) if pattern else SamplingParams(max_tokens=3)
                running[slot] = pattern, params
                assert runner.add(slot, params) == bool(pattern)
        if rng.random() < 0.2:  # two requests come back, each in the other's slot
            outputs = [runner.tokens[slot][len(PROMPT) :] for slot in (0, 1)]
            running[0], running[1] = running[1], running[0]
            for slot in (0, 1):
                runner.add(slot, running[slot][1], outputs[1 - slot])
        guesses = tokenizer.encode(" the!1,")
        drafts = {slot: rng.choices(guesses, k=rng.randint(0, 3)) for slot in rng.sample(range(SLOTS), 3)}
        logits = torch.randn(sum(1 + len(own) for own in drafts.values()), WIDTH)
        logits[:, guesses] += 4
        rows = iter(zip(logits, runner.masked(drafts, logits), strict=True))
        for slot, own in drafts.items():
            (pattern, params), output = running[slot], runner.tokens[slot]
            for draft, (given, masked) in [(draft, next(rows)) for draft in [*own, None]]:
                assert pattern or masked.equal(given)
                output.append(token := int(masked.argmax()))
                if token in (EOS, CLOSED, FAILED) or len(output) - len(PROMPT) == params.max_tokens:
                    if pattern:
                        assert token in (EOS, CLOSED) and re.fullmatch(pattern, tokenizer.decode(output[3:-1]))
                        ended += 1
                    del running[slot]
                if token != draft or slot not in running:
                    break


@pytest.mark.parametrize("device", DEVICES)
def test_a_text_is_closed_as_often_as_the_model_wants_a_forbidden_token(device, config, tokenizer):
    runner, (short, long) = Runner(config, device), map(tokenizer.convert_tokens_to_ids, "xy")
    logits, endings = torch.full((1, WIDTH), -30.0), []
    logits[0, [short, long]] = 2 * torch.tensor([0.7, 0.3]).log()
    for seed in range(300):
        runner.add(0, admitted("x|y123456789123", 2, seed=seed, temperature=2))
        assert runner.masked({0: []}, logits).isfinite().nonzero().tolist() == [[0, short]]
        runner.tokens[0].append(short)
        endings.append(int(runner.masked({0: []}, logits).argmax()))
    assert set(endings) == {EOS, CLOSED} and endings.count(CLOSED) == pytest.approx(90, abs=25)


def test_a_slow_or_broken_text_fails_alone(config, monkeypatch):
    monkeypatch.setenv("EXPRGEN_COMPILE_SECONDS", "0.2")
    runner = Runner(config, "cpu")
    attach(
        Ticket(client_constraint(bad_constraints()["doubling terminals"]), 9, 0.1, CLOSED, FAILED),
        slow := admitted("", 9),
    )
    runner.add(0, slow)
    runner.add(1, admitted("a+", 9), output=[65])  # a token that the mask forbade
    runner.add(2, admitted("a", 9))
    masked = runner.masked({0: [], 1: [], 2: []}, torch.zeros(3, WIDTH))
    assert masked.isfinite().nonzero().tolist() == [[0, FAILED], [1, FAILED], [2, 64]]
