import gc

import pytest
import torch
from support import GPT2, tiny_gpt2
from transformers import AutoTokenizer

import exprgen
from exprgen.models.vocabularies import vocabulary_of
from exprgen.training.run import train
from exprgen.training.settings import TrainSettings

torch.set_num_threads(max(1, torch.get_num_threads() // 2))  # the tests run in two processes


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch and transformers


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def tokenizer():
    return AutoTokenizer.from_pretrained(GPT2)


@pytest.fixture(scope="session")
def vocabulary(tokenizer):
    return vocabulary_of(tokenizer)


@pytest.fixture(scope="session")
def tiny_model():
    return tiny_gpt2()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, tiny_model, tokenizer):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return exprgen.load(tiny_folder, notation="infix", dtype="float32", device="cpu")


@pytest.fixture(scope="session")
def real():
    return exprgen.load()


@pytest.fixture(scope="session")
def settings(tiny_folder):
    """A run of four steps on the tiny model."""
    return TrainSettings(
        base_model=str(tiny_folder),
        rows=16,
        batch_size=4,
        eval_rows=4,
        eval_samples=0,
        warmup_steps=1,
        precision="float32",
    )


@pytest.fixture(scope="session")
def tiny_adapter(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("trained") / "adapter"
    train(settings, folder)
    return folder
