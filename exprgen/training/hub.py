"""Uploads a finished adapter to the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi

from exprgen.errors import ModelError, one_line
from exprgen.training.folder import ADAPTER_FILES


def open_repository(name: str, public: bool) -> str:
    """Its full id. A repository that exists already keeps its visibility."""
    with _failing_as(f"cannot open {name} on the Hub"):
        return HfApi().create_repo(name, private=not public, exist_ok=True).repo_id


def upload(folder: Path, repository: str) -> None:
    with _failing_as(f"the adapter is saved in {folder}, but its upload failed"):
        HfApi().upload_folder(repo_id=repository, folder_path=folder, allow_patterns=sorted(ADAPTER_FILES))


@contextmanager
def _failing_as(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client raises many kinds
        raise ModelError(f"{failure}: {one_line(error)}") from error
