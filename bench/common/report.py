"""Tables on the terminal, and result files that say where they were measured."""

import json
import os
import platform
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import exprgen
from exprgen.files.output import check_output, replacing

RESULTS_FORMAT_VERSION = 1
_PACKAGES = ("torch", "transformers", "peft", "lark", "outlines", "xgrammar", "llguidance")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> None:
    """The first `labels` columns go to the left, and the figures to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (
            cell.ljust(widths[place]) if place < labels else cell.rjust(widths[place])
            for place, cell in enumerate(line)
        )
        print("  ".join(cells).rstrip(), flush=True)
    print()


def prepare_output(out: Path | None) -> None:
    if out:
        out.mkdir(parents=True, exist_ok=True)
        check_output(out / "results.json", overwrite=True)


def save_results(arguments: Namespace, results: Any, name: str = "results") -> None:
    if arguments.out:
        document = {
            "format_version": RESULTS_FORMAT_VERSION,
            **_environment(),
            "settings": vars(arguments),
            "results": results,
        }
        with replacing(arguments.out / f"{name}.json") as path:
            path.write_text(json.dumps(document, indent=2, default=str) + "\n", encoding="utf-8")


def _environment() -> dict[str, Any]:
    import torch

    versions = {"exprgen": exprgen.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    hardware = {
        "cpu": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": platform.platform(),
    }
    return {"versions": versions, "hardware": hardware}


def peak_memory(pid: int | str = "self") -> float:
    """A process's peak resident gigabytes since the last call. Linux only; NaN elsewhere."""
    folder = Path(f"/proc/{pid}")
    if not folder.exists():
        return float("nan")
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0]
    (folder / "clear_refs").write_text("5")
    return int(kilobytes) * 1024 / 1e9
