"""Models, oracles and helpers that several test files use."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import lark
import pytest
import torch
from common.schema_walks import random_text
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

from exprgen.cli import main

ROOT = Path(__file__).parent.parent
GPT2 = "openai-community/gpt2"
EOS = 50256
PARENS = 'start: "(" start ")" | "x"'

walk = random_text

needs_avx2 = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def tiny_gpt2(seed=0, **config):
    torch.manual_seed(seed)
    config = {"n_layer": 2, "n_embd": 16, "n_head": 2, "initializer_range": 0.25, **config}
    return GPT2LMHeadModel(GPT2Config(**config)).eval()


def tiny_decoder(model_type, **config):
    """For GPT-2's tokenizer, with two queries to a key. Norms and biases are random too, so that each one matters."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 50304}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), EOS)
    config = AutoConfig.for_model(model_type, **sizes | heads | tokens | {"initializer_range": 0.3} | config)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    return model


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def sequences(items, longest):
    return itertools.chain.from_iterable(itertools.product(items, repeat=size) for size in range(longest + 1))


def reachable(automaton, budget):
    """Every token sequence that the masks allow, without its EOS. No path may end in any other way."""
    found, pending = set(), [((), automaton.start)]
    while pending:
        tokens, state = pending.pop()
        assert len(tokens) < budget
        for token in automaton.allowed(state, budget - len(tokens)).tokens.tolist():
            if token in automaton.vocabulary.eos:
                found.add(tokens)
            else:
                pending.append(((*tokens, token), automaton.advance(state, token)))
    return found


def run_cli(capsys, *words):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return (stop.value.code, *capsys.readouterr())


def launch_two(*words):
    """Runs a command in two CPU processes, as the manual does."""
    port = 29617 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    command = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={port}"]
    environment = {**os.environ, "ACCELERATE_USE_CPU": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *command, *map(str, words)], env=environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
