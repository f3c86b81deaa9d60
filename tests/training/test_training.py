"""The trainer against plain peft, torch's own loss, and itself when killed."""

import json
import math
from dataclasses import replace
from itertools import islice
from unittest import mock

import pytest
import torch
from huggingface_hub import HfApi
from huggingface_hub.utils import filter_repo_objects
from peft import PeftModel
from safetensors.torch import load_file
from support import EOS, launch_two, run_cli, tiny_gpt2
from transformers import BloomConfig, BloomForCausalLM, ByT5Tokenizer

import exprgen
from exprgen.errors import DataError, ExprgenError, SettingError
from exprgen.tasks.corpora import corpus
from exprgen.training.batches import Collator
from exprgen.training.data import training_rows
from exprgen.training.folder import RunFolder
from exprgen.training.loss import summed_loss
from exprgen.training.run import train
from exprgen.training.trainer import RowOrder

ROWS = list(islice(corpus(), 10))


def weights(folder):
    return torch.cat([value.flatten() for _, value in sorted(load_file(folder / "adapter_model.safetensors").items())])


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("prompt_loss", [False, True])
def test_loss_and_gradient_equal_those_of_transformers(share, prompt_loss, settings, tokenizer):
    model, collator = tiny_gpt2(), Collator(tokenizer, replace(settings, prompt_loss=prompt_loss), share)
    expected = 0
    for prompt, completion in map(collator.encode, ROWS):
        labels = (prompt if prompt_loss else [-100] * len(prompt)) + completion
        expected += model(torch.tensor([prompt + completion]), labels=torch.tensor([labels]), num_items_in_batch=1).loss
    loss, weight = summed_loss(model, collator(ROWS)), model.transformer.h[0].attn.c_attn.weight
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weight)[0] for each in (loss, expected)), atol=1e-2, rtol=1e-3
    )


def test_the_grammar_loss_is_the_processors_distribution(settings, tiny):
    collator, expected = Collator(tiny.tokenizer, replace(settings, grammar_loss=True), True), 0
    for row in ROWS[:3]:
        prompt, completion = collator.encode(row)
        ids, processor = torch.tensor([prompt + completion]), tiny.logits_processor(row.task, 500)
        logits = tiny.model(ids).logits.detach()
        for at in range(len(prompt), ids.shape[1]):
            expected -= processor(ids[:, :at], logits[:, at - 1]).log_softmax(1)[0, ids[0, at]].item()
    assert summed_loss(tiny.model, collator(ROWS[:3])).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("envelope", ["json", "text"])
@pytest.mark.parametrize("notation", ["infix", "prefix"])
def test_a_prompt_never_ends_inside_a_token(envelope, notation, settings, tokenizer):
    collator = Collator(tokenizer, replace(settings, envelope=envelope, notation=notation), True)
    for prompt, completion in map(collator.encode, islice(corpus(), 200)):
        assert tokenizer.encode(tokenizer.decode(prompt + completion)) == prompt + completion and completion[-1] == EOS
    assert EOS not in Collator(tokenizer, replace(settings, drop_eos_label=True), True)(ROWS)["labels"]


def test_an_overfitted_adapter_loads_with_plain_peft(settings, tmp_path):
    data = tmp_path / "rows.jsonl"
    records = [{"vars": ["x_1"], "ops": ["*", "sin"], "expr": expr} for expr in ("C*sin(x_1)", "x_1*x_1")]
    data.write_text("\n".join(map(json.dumps, records)))
    options = {
        "epochs": 40,
        "learning_rate": 0.05,
        "lora_targets": "all-linear",
        "grammar_loss": True,
        "eval_samples": 2,
    }
    record = train(replace(settings, data=str(data), **options), out := tmp_path / "adapter")
    assert (record["train_rows"], record["eval_rows"], record["eval_stopped"]) == (1, 1, 0)
    generator = exprgen.load(out, device="cpu")
    (sample,) = generator.sample(exprgen.Task(["x_1"], ["*", "sin"]), top_k=1)
    assert sample.text in [each["expr"] for each in records]
    ids = torch.tensor([[1, 2, 3]])
    torch.testing.assert_close(
        PeftModel.from_pretrained(tiny_gpt2(), out)(ids).logits, generator.model(ids).logits, atol=1e-3, rtol=0
    )


@pytest.fixture(scope="module")
def quick(settings, tmp_path_factory):
    """The same run on a model of few tokens."""
    base = tmp_path_factory.mktemp("bytes")
    tiny_gpt2(vocab_size=384, n_layer=1, n_head=1).save_pretrained(base)
    ByT5Tokenizer().save_pretrained(base)
    return replace(settings, base_model=str(base), batch_size=1, rows=4, eval_rows=1)


def train_until_killed(settings, out, update):
    def kill(self, args, state, control, **_):
        if state.global_step == update:
            raise KeyboardInterrupt

    with mock.patch.object(RunFolder, "on_step_end", kill), pytest.raises(KeyboardInterrupt):
        train(settings, out)


def untimed(record):
    return {name: value for name, value in record.items() if name != "rows_per_second"}


def test_a_killed_run_resumes_to_the_same_weights_and_record(settings, tmp_path):
    settings = replace(settings, epochs=2, save_steps=3, eval_steps=3, lora_dropout=0.2, curriculum=True)
    whole = train(settings, tmp_path / "whole")
    train_until_killed(settings, tmp_path / "killed", 7)
    assert not (tmp_path / "killed").exists()
    (tmp_path / "killed.partial" / "checkpoint-9").mkdir()  # as if the kill had landed in the middle of a save
    for other in ({"seed": 1}, {"eval_rows": 3}):
        with pytest.raises(DataError, match="other settings"):
            train(replace(settings, **other), tmp_path / "killed")
    with mock.patch.object(RunFolder, "on_step_end", return_value=None) as steps:
        resumed = train(settings, tmp_path / "killed")
    assert steps.call_count == 2 and torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "whole"))
    assert untimed(resumed) == untimed(whole)


def test_train_loss_is_the_mean_of_the_last_50_updates_however_often_the_run_was_killed(quick, tmp_path):
    settings = replace(quick, rows=16, epochs=3.5, save_steps=26)
    losses = []

    def watched(model, batch):
        loss = summed_loss(model, batch)
        losses.extend([loss.item() / len(batch["labels"])] * model.training)
        return loss

    with mock.patch("exprgen.training.trainer.summed_loss", watched):
        whole = train(settings, tmp_path / "whole")
    assert len(losses) == 56 and whole["train_loss"] == pytest.approx(sum(losses[-50:]) / 50)
    train_until_killed(settings, tmp_path / "killed", 27)
    with mock.patch.object(RunFolder, "finish", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path / "killed")
    resumed = train(settings, tmp_path / "killed")
    assert untimed(resumed) == untimed(whole) and resumed["rows_per_second"] is None
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "whole"))


def test_an_unfinished_run_of_the_first_release_resumes(quick, tmp_path):
    settings, work = replace(quick, save_steps=2), tmp_path / "adapter.partial"
    train_until_killed(settings, tmp_path / "adapter", 3)
    run = json.loads((work / "run.json").read_text())
    del run["hub_public"], run["task_digest"], run["eval_digest"]
    (work / "run.json").write_text(json.dumps(run))
    state = json.loads((path := work / "checkpoint-2" / "trainer_state.json").read_text())
    del state["stateful_callbacks"]["recent_losses"]
    path.write_text(json.dumps(state))
    record = train(settings, tmp_path / "adapter")
    assert record["train_loss_updates"] == 2 and math.isfinite(record["train_loss"])


def test_nothing_is_overwritten_unasked(settings, tmp_path):
    train(settings, out := tmp_path / "adapter")
    before = weights(out)
    with pytest.raises(DataError, match="--overwrite"):
        train(replace(settings, seed=1), out)
    assert torch.equal(weights(out), before)
    train(replace(settings, seed=1), out, overwrite=True)
    assert not torch.equal(weights(out), before)
    (out / "notes.md").touch()
    with pytest.raises(DataError, match="also holds notes.md"):
        train(settings, out, overwrite=True)
    with pytest.raises(DataError, match="holds no exprgen adapter"):
        train(settings, tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"learning_rate": 1e20, "eval_samples": 2}, "diverged"), ({"lora_targets": "c_attn, c_f"}, "names c_f,")],
)
def test_a_run_that_cannot_work_says_why(options, cause, settings, tmp_path):
    with pytest.raises(ExprgenError, match=cause):
        train(replace(settings, **options), tmp_path / "adapter")
    assert not (tmp_path / "adapter").exists()


def test_accumulation_equals_a_larger_batch(settings, tiny_adapter, tmp_path):
    train(replace(settings, batch_size=2, accumulation=2), tmp_path / "adapter")
    torch.testing.assert_close(weights(tmp_path / "adapter"), weights(tiny_adapter), atol=1e-4, rtol=0)


def test_two_processes_equal_one_with_twice_the_batch(tiny_folder, tiny_adapter, tmp_path):
    options = "--rows 16 --batch-size 2 --eval-rows 4 --eval-samples 0 --warmup-steps 1 --precision float32"
    printed = launch_two("train.py", "--base-model", tiny_folder, "--out", tmp_path / "adapter", *options.split())
    assert printed.count("saved") == 1
    torch.testing.assert_close(weights(tmp_path / "adapter"), weights(tiny_adapter), atol=1e-4, rtol=0)


def test_the_curriculum_starts_short_and_keeps_every_row(settings):
    rows = list(islice(corpus(), 1000))
    order = list(RowOrder(rows, replace(settings, curriculum=True)))
    first, last = (sum(rows[index].expr.size for index in part) / 100 for part in (order[:100], order[-100:]))
    assert sorted(order) == list(range(1000)) and first + 3 < last


def test_presets_hold_the_published_recipe(capsys):
    with mock.patch("exprgen.training.run.train", return_value={"train_loss": 0, "eval_loss": 0}) as run:
        assert run_cli(capsys, "train", "--preset", "exp-b", "--lora-rank", 4)[0] == 0
    chosen = run.call_args[0][0]
    assert (chosen.rows, chosen.epochs, chosen.batch_size, chosen.accumulation) == (758_000, 3, 8, 4)
    assert (chosen.learning_rate, chosen.envelope, chosen.drop_eos_label, chosen.lora_rank) == (5e-5, "text", True, 4)


def test_mixed_precision_evaluations_and_tensorboard(settings, tmp_path):
    options = {"precision": "bfloat16", "eval_steps": 2, "report_to": "tensorboard"}
    record = train(replace(settings, **options), tmp_path / "adapter")
    assert [entry["step"] for entry in record["evaluations"]] == [2, 4] and record["precision"] == "bfloat16"
    assert list((tmp_path / "adapter").rglob("events.out.tfevents*"))


def test_the_hub_gets_only_the_adapter_and_is_private_unless_asked(quick, tmp_path):
    files, out = {"adapter_config.json", "adapter_model.safetensors", "exprgen.json"}, tmp_path / "adapter"
    for public, report_to in ((False, "tensorboard"), (True, "none")):
        logs = {path: path.read_bytes() for path in out.rglob("events.out.*")}
        with (
            mock.patch.object(HfApi, "create_repo", return_value=mock.Mock(repo_id="owner/name")) as create,
            mock.patch.object(HfApi, "upload_folder", autospec=True) as upload,
        ):
            train(replace(quick, push_to_hub="name", hub_public=public, report_to=report_to), out, overwrite=True)
        create.assert_called_once_with("name", private=not public, exist_ok=True)
        call = upload.call_args.kwargs
        assert (call["repo_id"], call["folder_path"]) == ("owner/name", out)
        present = [str(path.relative_to(out)) for path in out.rglob("*")]
        assert set(filter_repo_objects(present, allow_patterns=call["allow_patterns"])) == files
        assert {path.name for path in out.iterdir()} == files | {"runs"}
    assert logs and all(path.read_bytes() == events for path, events in logs.items())
    with pytest.raises(ExprgenError, match="--push-to-hub, which is missing"):
        replace(quick, hub_public=True)


def test_a_model_that_cannot_read_trees_trains_too(settings, tokenizer, tmp_path):
    BloomForCausalLM(BloomConfig(vocab_size=50257, hidden_size=16, n_layer=1, n_head=2)).save_pretrained(
        tmp_path / "base"
    )
    tokenizer.save_pretrained(tmp_path / "base")
    assert math.isfinite(train(replace(settings, base_model=str(tmp_path / "base")), tmp_path / "adapter")["eval_loss"])
    generator = exprgen.load(tmp_path / "adapter")
    samples = generator.sample(exprgen.Task(["a"], ["+"]), 3, seed=0, max_new_tokens=10)
    assert generator.log_prob(samples).tolist() == pytest.approx([sample.logprob for sample in samples], abs=1e-3)


def test_users_formulas_become_skeletons(settings, tmp_path):
    (data := tmp_path / "formulas.txt").write_text("0.5*m*v^2\nsin(2*pi*theta)\nx_3 - 1e-3\n")
    train_rows, eval_rows = training_rows(replace(settings, data=str(data)), lambda row: 0, 1024)
    assert {row.expr.infix() for row in train_rows + eval_rows} == {"C*x_1*x_2**C", "sin(C*x_1)", "x_3 - C"}
    assert len(eval_rows) == 1 and not any(row.task.unlisted(row.expr) for row in train_rows + eval_rows)


def test_every_row_is_learnt_or_held_out(settings, tmp_path):
    (data := tmp_path / "formulas.txt").write_text("".join(f"{row.expr}\n" for row in ROWS) * 30)
    learnt, held = training_rows(replace(settings, data=str(data)), lambda row: 0, 1024)
    assert len(learnt) == settings.rows and not {row.expr for row in learnt} & {row.expr for row in held}
    assert sum(map(len, training_rows(replace(settings, data=str(data), rows=None), lambda row: 0, 1024))) == 300


def test_a_bad_row_stops_the_run_or_is_reported(settings, tiny_folder, tmp_path, capsys):
    (data := tmp_path / "formulas.txt").write_text("x + y\nx +\n\nx*y\n" + " + ".join(["x"] * 400) + "\n")
    command = [
        "train",
        "--base-model",
        tiny_folder,
        "--data",
        data,
        "--out",
        tmp_path / "adapter",
        "--epochs",
        1,
        "--eval-samples",
        0,
    ]
    status, _, error = run_cli(capsys, *command)
    assert status == 2 and "line 2" in error and not list(tmp_path.glob("adapter*"))
    status, _, error = run_cli(capsys, *command, "--skip-bad-rows")
    assert status == 0 and "line 2" in error and "line 5: the record has" in error and "skipped 2 rows" in error


def test_too_old_a_transformers_is_named(settings, tmp_path):
    with mock.patch("exprgen.training.run.version", return_value="5.18.2"), pytest.raises(SettingError, match="5.19"):
        train(settings, tmp_path / "adapter")
