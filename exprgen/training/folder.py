"""Where a run writes. It works in OUT.partial, which becomes OUT only once the adapter is whole."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from exprgen.errors import DataError
from exprgen.models.manifest import MANIFEST_NAME
from exprgen.training.settings import TrainSettings

ADAPTER_FILES = {MANIFEST_NAME, "adapter_config.json", "adapter_model.safetensors"}

_SETTINGS_NAME = "run.json"
_WHOLE_MARK = "whole"
_LOGS_NAME = "runs"  # where Trainer has TensorBoard write
_UPLOAD_SETTINGS = ("push_to_hub", "hub_public")  # these may change while a run is unfinished


class RunFolder(TrainerCallback):
    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out, self.overwrite = out.resolve(), overwrite
        self.work = self.out.with_name(self.out.name + ".partial")
        self._check_replaceable()

    def open(self, settings: TrainSettings, digests: dict[str, int]) -> None:
        """Keep a killed run's checkpoints if it had the same settings and rows."""
        run = asdict(settings) | digests
        marker = self.work / _SETTINGS_NAME
        if marker.exists() and not _describes(marker, run):
            if self.last_checkpoint() and not self.overwrite:
                raise DataError(f"{self.work} holds an unfinished run with other settings or data; pass --overwrite")
            shutil.rmtree(self.work)
        elif not marker.exists() and self.work.exists() and any(self.work.iterdir()):
            raise DataError(f"{self.work} is in the way; move it or choose another --out")
        self.work.mkdir(parents=True, exist_ok=True)
        if not marker.exists():
            marker.write_text(json.dumps(run), encoding="utf-8")

    def last_checkpoint(self) -> str | None:
        whole = [mark.parent for mark in self.work.glob(f"checkpoint-*/{_WHOLE_MARK}")]
        return str(max(whole, key=lambda folder: int(folder.name.partition("-")[2]))) if whole else None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # A kill can land in the middle of a checkpoint.
        if state.is_world_process_zero:
            (self.work / f"checkpoint-{state.global_step}" / _WHOLE_MARK).touch()

    def finish(self) -> None:
        self._check_replaceable()
        if (logs := self.out / _LOGS_NAME).is_dir():
            shutil.copytree(logs, self.work / _LOGS_NAME, symlinks=True, dirs_exist_ok=True)
        if self.out.exists():
            shutil.rmtree(self.out)
        self.work.rename(self.out)
        for checkpoint in self.out.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
        (self.out / _SETTINGS_NAME).unlink()

    def _check_replaceable(self) -> None:
        out = self.out
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            if not (out / MANIFEST_NAME).exists():
                raise DataError(f"{out} exists and holds no exprgen adapter; choose another --out")
            if not self.overwrite:
                raise DataError(f"{out} holds a finished adapter; pass --overwrite or choose another --out")
            kept = {_LOGS_NAME} if (out / _LOGS_NAME).is_dir() else set()
            if others := sorted({path.name for path in out.iterdir()} - ADAPTER_FILES - kept):
                raise DataError(f"{out} also holds {others[0]}, which would be lost; move it or choose another --out")


def _describes(marker: Path, run: dict[str, Any]) -> bool:
    """Only what the marker holds is compared, since an earlier release wrote fewer fields."""
    try:
        saved = json.loads(marker.read_bytes())
    except ValueError:
        return False
    return all(run.get(name) == value for name, value in saved.items() if name not in _UPLOAD_SETTINGS)
