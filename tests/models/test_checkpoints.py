"""Bundled adapters, damaged folders, and stand-ins for the published layouts."""

import json
import os
import shutil
from copy import deepcopy
from unittest import mock

import pytest
import torch
from oracles import READERS, obeys
from peft import LoraConfig, get_peft_model
from support import tiny_gpt2

import exprgen
from exprgen.errors import ModelError
from exprgen.models.checkpoints import BUNDLED, bundled_names
from exprgen.models.loading import load_model, load_tokenizer

TASK = exprgen.Task(["x_1", "x_2"], ["+", "-", "sqrt"])


def test_the_bundled_adapters_are_small_and_say_how_they_were_made():
    formats = {}
    for name in bundled_names():
        record = json.loads((BUNDLED / name / "exprgen.json").read_text())
        formats[name] = record["envelope"], record["notation"], "--drop-eos-label" in record["command"]
        assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 1_500_000
        assert {"format_version", "base_model", "seed", "train_loss", "eval_loss"} <= set(record)
    assert formats == {
        "exp-a": ("json", "infix", False),
        "exp-b": ("text", "infix", True),
        "exp-b-fixed": ("text", "infix", False),
        "laws": ("json", "infix", False),
        "prefix": ("json", "prefix", False),
    }


@pytest.mark.parametrize("layout", ["adapter", "resized", "resized, no tokenizer", "merged", "hub"])
def test_published_layouts(layout, tiny_folder, tokenizer, tmp_path):
    base, resized = tiny_gpt2(), layout.startswith("resized")
    base.name_or_path = str(tiny_folder)
    if resized:
        tokenizer = deepcopy(tokenizer)
        tokenizer.add_special_tokens({"additional_special_tokens": ["<|startofex|>", "<|endofex|>"]})
        base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True)).eval()
    ids = torch.tensor([[5, len(tokenizer) - 1, 7]])
    expected = model(ids).logits
    if layout == "merged":
        model.merge_and_unload().save_pretrained(tmp_path)
    else:
        model.save_pretrained(tmp_path, save_embedding_layers=resized)
    if layout in ("resized", "merged"):
        tokenizer.save_pretrained(tmp_path)

    name = "owner/gpt2_base_prefix_682k" if layout == "hub" else tmp_path
    with mock.patch("exprgen.models.checkpoints.snapshot_download", return_value=str(tmp_path)):
        with pytest.raises(ModelError, match="does not say its notation"):
            exprgen.load(name)
        generator = exprgen.load(name, notation="prefix", device="cpu")
    torch.testing.assert_close(generator.model(ids).logits, expected, atol=1e-4, rtol=0)
    samples = generator.sample(TASK, 10, seed=0, max_new_tokens=20)
    assert all(obeys(READERS["prefix"](sample.text), TASK) for sample in samples)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json", "exprgen.json"])
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_damaged_adapter_is_refused_in_one_line(name, damage, tiny_adapter, tmp_path):
    path = shutil.copytree(tiny_adapter, tmp_path / "adapter") / name
    path.write_bytes(path.read_bytes()[:-40]) if damage == "cut" else path.unlink()
    with pytest.raises(ModelError, match=r"\A.*adapter.*\Z"):
        exprgen.load(path.parent)


def test_an_adapter_with_more_layers_than_its_base_is_refused(tiny_adapter, tokenizer, tmp_path):
    tiny_gpt2(n_layer=1).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"no place: .*h\.1\."):
        exprgen.load(tiny_adapter, base_model=str(tmp_path))


def test_a_folder_named_like_a_bundled_adapter_is_not_passed_over(tiny_adapter, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tiny_adapter, tmp_path / "exp-a").parent)
    with pytest.raises(ModelError, match="write ./exp-a"):
        exprgen.load("exp-a")
    assert exprgen.load("./exp-a").record["train_rows"] == 16


def test_a_record_is_never_contradicted_or_misread(tiny_adapter, tmp_path):
    with pytest.raises(ModelError, match="trained with notation 'prefix'"):
        exprgen.load("prefix", notation="infix")
    folder = shutil.copytree(tiny_adapter, tmp_path / "adapter")
    (folder / "exprgen.json").write_text('{"format_version": 2}')
    with pytest.raises(ModelError, match="upgrade exprgen"):
        exprgen.load(folder)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("adapter_config.json", "{}", "adapter_config.json is damaged.*peft_type"),
        ("adapter_config.json", "[]", "adapter_config.json is damaged"),
        ("adapter_config.json", {"base_model_name_or_path": None}, "names no base model"),
        ("adapter_config.json", {"base_model_name_or_path": "/no/such/base"}, "needs its base.*/no/such/base"),
        ("adapter_config.json", {"r": 4}, r"do not fit the rank.*lora_A.*\[8, 16\].*\[4, 16\]"),
        ("exprgen.json", "{}", "no format_version"),
    ],
)
def test_a_wrong_config_is_named_as_the_cause(name, change, cause, tiny_adapter, tmp_path):
    path = shutil.copytree(tiny_adapter, tmp_path / "adapter") / name
    path.write_text(change) if isinstance(change, str) else edit(path, **change)
    with pytest.raises(ModelError, match=rf"\A.*{cause}.*\Z"):
        exprgen.load(path.parent)


def test_a_model_of_another_shape_than_its_config_is_refused(tmp_path):
    tiny_gpt2(vocab_size=9).save_pretrained(tmp_path)
    edit(tmp_path / "config.json", n_positions=5)
    with pytest.raises(ModelError, match=r"wpe.weight has shape \[1024, 16\], but config.json asks for \[5, 16\]"):
        load_model(str(tmp_path))


@pytest.fixture
def with_code(tmp_path):
    """A model's folder with Python files that leave a mark when they run, and a user who would agree to that."""
    folder, mark = tmp_path / "base", tmp_path / "ran"
    tiny_gpt2(vocab_size=9).save_pretrained(folder)
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(mark)!r}, 'w').close()")
    with mock.patch("builtins.input", return_value="y") as question:
        yield folder
    assert not question.called and not mark.exists()


def test_a_folders_code_is_never_run(with_code, tiny_adapter, tmp_path):
    assert load_model(str(with_code)).config.vocab_size == 9
    edit(with_code / "config.json", model_type="own", auto_map={"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"})
    own_tokenizer = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (with_code / "tokenizer_config.json").write_text(json.dumps(own_tokenizer))
    adapter = shutil.copytree(tiny_adapter, tmp_path / "adapter")
    edit(adapter / "adapter_config.json", base_model_name_or_path=str(with_code))
    for load, folder in [
        (load_model, with_code),
        (load_tokenizer, with_code),
        (load_model, adapter),
        (exprgen.load, adapter),
    ]:
        with pytest.raises(ModelError, match="never runs a model's code"):
            load(str(folder))


@pytest.mark.parametrize("pickled", ["adapter_model.bin", "pytorch_model.bin"])
def test_a_pickle_gives_tensors_and_nothing_else(pickled, tiny_adapter, tiny_folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    original = tiny_adapter if "adapter" in pickled else tiny_folder
    folder = shutil.copytree(original, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": MakesFolder()}, folder / pickled)
    with pytest.raises(ModelError, match="never runs a model's code"):
        exprgen.load(folder, notation="infix")
    assert not (tmp_path / "ran").exists()
