"""The file in an adapter's folder that says what the adapter writes and how it was made."""

import json
from pathlib import Path
from typing import Any

from exprgen.errors import ModelError, one_line

MANIFEST_NAME = "exprgen.json"
FORMAT_VERSION = 1


def write_manifest(folder: Path, **fields: Any) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2)
    (folder / MANIFEST_NAME).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty for a folder that exprgen did not write."""
    path = folder / MANIFEST_NAME
    if not path.exists():
        return {}
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} is damaged: {one_line(error)}") from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
        raise ModelError(f"{path} is damaged: it has no format_version")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelError(f"{path} has format version {manifest['format_version']}; upgrade exprgen to read it")
    return manifest
