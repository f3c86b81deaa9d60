"""A training run, from top to bottom."""

import math
import sys
import zlib
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from packaging.version import Version
from transformers import TrainingArguments, set_seed

from exprgen.errors import ModelError, SettingError
from exprgen.models.context import context_length
from exprgen.models.devices import pick_device, pick_dtype
from exprgen.models.loading import load_model, load_tokenizer
from exprgen.models.manifest import write_manifest
from exprgen.models.packing import reads_trees
from exprgen.models.processes import process_state
from exprgen.tasks.rows import Row
from exprgen.training.batches import Collator
from exprgen.training.data import training_rows
from exprgen.training.folder import RunFolder
from exprgen.training.hub import open_repository, upload
from exprgen.training.lora import with_adapter
from exprgen.training.settings import TrainSettings
from exprgen.training.trainer import LOSS_WINDOW, ExpressionTrainer

_LEAST_DEFAULT_STEPS = 100
_OLDEST_TRANSFORMERS = "5.19"  # before it, a run that is resumed after its last update reports a wrong speed


def train(settings: TrainSettings, out: str | Path, overwrite: bool = False) -> dict[str, Any]:
    """Train an adapter into the folder `out` and return its manifest. A killed run resumes when called again."""
    if Version(found := version("transformers")) < Version(_OLDEST_TRANSFORMERS):
        raise SettingError(f"training needs transformers {_OLDEST_TRANSFORMERS} or later, and {found} is installed")
    folder = RunFolder(Path(out), overwrite)
    tokenizer = load_tokenizer(settings.base_model)
    if tokenizer.eos_token_id is None:
        raise ModelError(f"the tokenizer of {settings.base_model} has no EOS token")
    # The adapter names its base, and must find it from any working directory.
    model = load_model(str(base.resolve()) if (base := Path(settings.base_model)).exists() else settings.base_model)
    collator = Collator(tokenizer, settings, share_prefixes=reads_trees(model))
    train_rows, eval_rows = training_rows(
        settings, lambda row: sum(map(len, collator.encode(row))), context_length(model)
    )

    device = pick_device(None)
    # Trainer has no float16 on a CPU.
    dtype = pick_dtype(None if (settings.precision, device.type) == ("float16", "cpu") else settings.precision, device)
    set_seed(settings.seed)
    model = with_adapter(model, settings, dtype)
    if settings.report_to != "none" and not find_spec(settings.report_to):
        raise SettingError(f"--report-to {settings.report_to} needs that package: pip install {settings.report_to}")
    arguments = _arguments(settings, folder.work, len(train_rows), device, dtype)
    arguments._n_gpu = min(arguments.n_gpu, 1)  # DataParallel would cut a packed batch apart; use accelerate launch
    with process_state().main_process_first():
        folder.open(settings, _digests(train_rows, eval_rows))
    trainer = ExpressionTrainer(
        settings,
        tokenizer,
        model=model,
        args=arguments,
        train_dataset=train_rows,
        eval_dataset=eval_rows,
        data_collator=collator,
        callbacks=[folder],
    )
    repository = None
    if settings.push_to_hub and trainer.is_world_process_zero():
        repository = open_repository(settings.push_to_hub, settings.hub_public)  # now, not after hours of training
    result = trainer.train(resume_from_checkpoint=folder.last_checkpoint())
    history = trainer.state.log_history
    manifest = {
        "envelope": settings.envelope,
        "notation": settings.notation,
        "base_model": settings.base_model,
        "command": settings.command(),
        "seed": settings.seed,
        "train_rows": len(train_rows),
        "eval_rows": len(eval_rows),
        "train_loss": trainer.recent_loss,
        "train_loss_updates": len(trainer.recent_losses),
        **trainer.evaluate(),
        "evaluations": [entry for entry in history if "eval_loss" in entry][:-1],
        "rows_per_second": result.metrics["train_samples_per_second"] or None,  # no update may have been left to time
        "precision": str(dtype).removeprefix("torch."),
        "settings": asdict(settings),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft")},
    }
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        model.save_pretrained(folder.work, save_embedding_layers=False)
        (folder.work / "README.md").unlink()  # peft's blank model card
        write_manifest(folder.work, **manifest)
        folder.finish()
        if repository:
            upload(folder.out, repository)
    return manifest


def _arguments(
    settings: TrainSettings, work: Path, rows: int, device: torch.device, dtype: torch.dtype
) -> TrainingArguments:
    rows_per_step = settings.batch_size * settings.accumulation
    small_data = math.ceil(_LEAST_DEFAULT_STEPS / math.ceil(rows / rows_per_step)) if settings.data else 1
    return TrainingArguments(
        output_dir=str(work),
        num_train_epochs=settings.epochs or small_data,
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.accumulation,
        learning_rate=settings.learning_rate,
        warmup_steps=settings.warmup_steps,
        weight_decay=settings.weight_decay,
        seed=settings.seed,
        use_cpu=device.type == "cpu",
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        eval_strategy="steps" if settings.eval_steps else "no",
        eval_steps=settings.eval_steps,
        logging_steps=LOSS_WINDOW,
        save_steps=settings.save_steps,
        save_total_limit=2,
        report_to=settings.report_to,
        remove_unused_columns=False,
        dataloader_pin_memory=device.type == "cuda",
        ddp_find_unused_parameters=False,
        disable_tqdm=not sys.stderr.isatty(),
    )


def _digests(train_rows: list[Row], eval_rows: list[Row]) -> dict[str, int]:
    """These tell whether an unfinished run had the same data."""
    expressions = tasks = held_out = 0
    for row in train_rows:
        expressions = zlib.crc32(row.expr.prefix().encode(), expressions)
        tasks = zlib.crc32(f"{row.task.vars}{row.task.ops}{row.task.constant}".encode(), tasks)
        tasks = zlib.crc32(" ".join(row.task.all_numbers).encode(), tasks)
    for row in eval_rows:
        held_out = zlib.crc32(f"{row.task}{row.expr.prefix()}".encode(), held_out)
    return {"data_digest": expressions, "task_digest": tasks, "eval_digest": held_out}
