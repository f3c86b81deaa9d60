"""A training run, from top to bottom."""

import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments, set_seed

from exprgen.errors import ModelError, SettingError, first_line
from exprgen.packing import reads_trees
from exprgen.pretrained import context_length, load_model, load_tokenizer, pick_device, pick_dtype
from exprgen.processes import process_state
from exprgen.record import write_record
from exprgen.training.batches import Collator
from exprgen.training.data import training_rows
from exprgen.training.folder import RunFolder
from exprgen.training.lora import with_adapter
from exprgen.training.settings import TrainSettings
from exprgen.training.trainer import ExpressionTrainer

_LEAST_DEFAULT_STEPS = 100


def train(settings: TrainSettings, out: str | Path, overwrite: bool = False) -> dict[str, Any]:
    """Train an adapter into the folder `out` and return its record. A killed run resumes when called again."""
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
        folder.open(settings, _digest(train_rows))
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
    if settings.push_to_hub:
        with _hub(f"cannot open {settings.push_to_hub} on the Hub"):
            trainer.init_hf_repo()  # now, not after hours of training
    result = trainer.train(resume_from_checkpoint=folder.last_checkpoint())
    history = trainer.state.log_history
    losses = [entry["loss"] for entry in history if "loss" in entry]
    facts = {
        "envelope": settings.envelope,
        "notation": settings.notation,
        "base_model": settings.base_model,
        "command": settings.command(),
        "seed": settings.seed,
        "train_rows": len(train_rows),
        "eval_rows": len(eval_rows),
        "train_loss": losses[-1] if losses else result.training_loss,
        **trainer.evaluate(),
        "evaluations": [entry for entry in history if "eval_loss" in entry][:-1],
        "rows_per_second": result.metrics["train_samples_per_second"],
        "precision": str(dtype).removeprefix("torch."),
        "settings": asdict(settings),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft")},
    }
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        model.save_pretrained(folder.work, save_embedding_layers=False)
        (folder.work / "README.md").unlink()  # peft's blank model card
        write_record(folder.work, **facts)
        folder.finish()
        if settings.push_to_hub:
            trainer.args.output_dir = str(folder.out)
            with _hub(f"the adapter is saved in {out}, but its upload failed"):
                trainer.push_to_hub()
    return facts


@contextmanager
def _hub(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client raises many kinds
        raise ModelError(f"{failure}: {first_line(error)}") from error


def _arguments(settings: TrainSettings, work: Path, rows: int, device: torch.device, dtype: torch.dtype) -> Any:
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
        logging_steps=50,
        save_steps=settings.save_steps,
        save_total_limit=2,
        report_to=settings.report_to,
        hub_model_id=settings.push_to_hub,
        remove_unused_columns=False,
        dataloader_pin_memory=device.type == "cuda",
        ddp_find_unused_parameters=False,
        disable_tqdm=not sys.stderr.isatty(),
    )


def _digest(rows: list) -> int:
    digest = 0
    for row in rows:
        digest = zlib.crc32(row.expr.prefix().encode(), digest)
    return digest
