"""Finds and opens a bundled adapter, a folder or a Hub repository, in our layout or a published one."""

import json
import warnings
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

from exprgen.errors import ModelError, one_line
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.loading import load_model, load_tokenizer, loading
from exprgen.models.manifest import MANIFEST_NAME, read_manifest

BUNDLED = Path(__file__).parent.parent / "adapters"

# These have learnt no format, so any will do.
_UNTUNED = {
    name.rpartition("/")[2]: name
    for name in (
        "openai-community/gpt2",
        "openai-community/gpt2-medium",
        "openai-community/gpt2-large",
        "openai-community/gpt2-xl",
        "distilbert/distilgpt2",
    )
}
_ADAPTER_CONFIG = "adapter_config.json"
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "tekken.json")
# The published repositories also hold checkpoints and logs.
_HUB_FILES = [
    MANIFEST_NAME,
    _ADAPTER_CONFIG,
    "adapter_model.*",
    "config.json",
    "tokenizer*",
    *_TOKENIZER_FILES,
    "merges.txt",
    "*_tokens*.json",
]


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST_NAME}"))


class Checkpoint:
    """Making one is cheap and checks what it can; `open` reads the weights."""

    def __init__(self, name: str | Path, envelope: str | None, notation: str | None) -> None:
        self.name = str(name) if Path(name).exists() else _UNTUNED.get(str(name), str(name))
        self.folder = self._find(name)
        self.manifest = read_manifest(self.folder)
        given = {"envelope": envelope, "notation": notation}
        for part, value in given.items():
            if value is not None and self.manifest.get(part, value) != value:
                raise ModelError(f"{name} was trained with {part} {self.manifest[part]!r}, not {value!r}")
        known = {part: value or self.manifest.get(part) for part, value in given.items()}
        if known["notation"] is None and self.name not in _UNTUNED.values():
            raise ModelError(
                f"{name} does not say its notation; give notation (infix or prefix), and envelope if not json"
            )
        self.format_parts = {part: value for part, value in known.items() if value}

    def open(self, dtype: torch.dtype, trainable: bool, base_model: str | None) -> tuple[Model, Tokenizer]:
        """The model and its tokenizer. An adapter is merged into its base unless it is to be trained."""
        if not (self.folder / _ADAPTER_CONFIG).exists():
            if trainable:
                raise ModelError(f"{self.name} is a full model; trainable needs an adapter")
            has_tokenizer = self._has_tokenizer()
            if not has_tokenizer and base_model is None:
                raise ModelError(f"{self.name} holds no tokenizer; name the model that has it with base_model")
            return load_model(self.name, dtype), load_tokenizer(self.name if has_tokenizer else str(base_model))

        from peft import PeftModel, load_peft_weights

        with loading(self.name):
            if not any(self.folder.glob("adapter_model.*")):
                raise ModelError(f"{self.name} lacks adapter_model.safetensors")
            base_name = self._base_name(base_model)
            weights = load_peft_weights(str(self.folder), device="cpu")
        try:
            base = load_model(base_name)
        except ModelError as error:
            raise ModelError(f"the adapter {self.name} needs its base (base_model names another): {error}") from error
        tokenizer = load_tokenizer(str(self.folder) if self._has_tokenizer() else base_name)
        embedding = next(name for name, module in base.named_modules() if module is base.get_input_embeddings())
        rows = [
            len(value)
            for key, value in weights.items()
            if embedding in key and key.endswith("weight") and "lora" not in key
        ]
        if (size := max(rows, default=max(len(tokenizer), base.config.vocab_size))) != base.config.vocab_size:
            base.resize_token_embeddings(size, mean_resizing=False)
        with loading(self.name), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "Found missing adapter keys")
            try:
                model = PeftModel.from_pretrained(base, self.folder, is_trainable=trainable, torch_device="cpu")
            except RuntimeError as error:
                if "size mismatch" not in str(error):
                    raise
                raise ModelError(
                    f"the weights of {self.name} do not fit the rank in its {_ADAPTER_CONFIG}, "
                    f"or its base {base_name}: {one_line(str(error).splitlines()[1])}"
                ) from error
            layers = {name for name, _ in model.named_modules()}
            if surplus := [
                key for key in weights if ".lora_" in key and key.partition(".lora_")[0] + ".lora_A" not in layers
            ]:
                raise ModelError(f"{self.name} has weights for which its base {base_name} has no place: {surplus[0]}")
            return (model if trainable else model.merge_and_unload(safe_merge=True)).to(dtype), tokenizer

    def _base_name(self, given: str | None) -> str:
        from peft import PeftType

        path = self.folder / _ADAPTER_CONFIG
        try:
            config = json.loads(path.read_bytes())
        except ValueError as error:
            raise ModelError(f"{path} is damaged: {one_line(error)}") from None
        if not isinstance(config, dict) or config.get("peft_type") not in list(PeftType):
            raise ModelError(f"{path} is damaged: it has no peft_type that peft knows, such as LORA")
        if not (name := given or config.get("base_model_name_or_path")):
            raise ModelError(f"{path} names no base model; name it with base_model")
        return str(name) if Path(name).exists() else _UNTUNED.get(name, str(name))

    def _has_tokenizer(self) -> bool:
        return any((self.folder / name).exists() for name in _TOKENIZER_FILES)

    def _find(self, name: str | Path) -> Path:
        if name in bundled_names():
            if Path(name, _ADAPTER_CONFIG).exists():
                raise ModelError(f"{name} is a bundled adapter and also a folder here; write ./{name}, or rename it")
            return BUNDLED / name
        folder = Path(name)
        if not folder.is_dir():
            if isinstance(name, Path) or folder.exists() or self.name.count("/") != 1 or self.name[0] in "./~":
                bundled = ", ".join(bundled_names())
                raise ModelError(f"no model {str(name)!r}: give a folder, a Hub id (owner/name) or one of {bundled}")
            with loading(name):
                folder = Path(snapshot_download(self.name, allow_patterns=_HUB_FILES, ignore_patterns=["*/*"]))
        if not (folder / _ADAPTER_CONFIG).exists() and not (folder / "config.json").exists():
            raise ModelError(f"{name} holds no model: it has neither {_ADAPTER_CONFIG} nor config.json")
        return folder
