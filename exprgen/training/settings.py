"""Every option of a training run. The command line is made from these fields."""

import math
import shlex
from dataclasses import dataclass, field, fields
from typing import Any

from exprgen.errors import SettingError, require_count
from exprgen.expressions.notations import ENVELOPES, NOTATIONS
from exprgen.files.operator_imports import OWN_OPERATORS_HELP

CORPUS_NAMES = ("random", "laws")


def _option(default: Any, help: str, **argument: Any) -> Any:
    return field(default=default, metadata={"help": help, **argument})


@dataclass(frozen=True)
class TrainSettings:
    data: str | None = _option(None, "a file or a Hub data set, in place of the built-in corpus")
    corpus: str = _option("random", "the built-in corpus", choices=CORPUS_NAMES)
    column: str | None = _option(None, "the column that holds the formulas or records")
    data_notation: str | None = _option(None, "the data's notation, if not infix", choices=NOTATIONS)
    vars: str | None = _option(None, "names in the data that are variables although they look special: C, pi")
    numbers: str | None = _option(None, "numbers in the data to keep, and not turn into C: such as 2,3,0.5,pi")
    own_ops: str | None = _option(None, OWN_OPERATORS_HELP, metavar="MODULE:NAME")
    skip_bad_rows: bool = _option(False, "report rows that cannot be read and go on without them")
    rows: int | None = _option(None, "training rows (default: 4000 of the corpus, or all the data)", type=int)
    envelope: str = _option("json", "the record round the expression", choices=ENVELOPES)
    notation: str = _option("infix", "the notation to learn", choices=NOTATIONS)
    base_model: str = _option("openai-community/gpt2", "a causal model's folder or Hub id")
    seed: int = _option(0, "seeds the corpus, the adapter and the order of rows")
    epochs: float | None = _option(
        None, "passes over the rows (default: 1, or enough for 100 steps of --data)", type=float
    )
    batch_size: int = _option(16, "rows a step, on each device")
    accumulation: int = _option(1, "batches for each update")
    learning_rate: float = _option(2e-3, "the peak, after warm-up and before linear decay")
    warmup_steps: int = _option(20, "updates until the learning rate peaks")
    weight_decay: float = _option(0.01, "AdamW's weight decay")
    lora_rank: int = _option(8, "LoRA's r")
    lora_alpha: int = _option(32, "LoRA's alpha")
    lora_dropout: float = _option(0.0, "dropout before the LoRA matrices")
    lora_targets: str | None = _option(None, "module names with commas, or all-linear (default: attention's input)")
    base_dropout: bool = _option(False, "keep the base model's own dropout on")
    precision: str | None = _option(None, "default: bfloat16 where native", choices=("float32", "bfloat16", "float16"))
    curriculum: bool = _option(False, "go from short expressions to long ones in the first epoch")
    prompt_loss: bool = _option(False, "learn the prompt's tokens too")
    drop_eos_label: bool = _option(False, "never teach the model to stop, as the published EXP-B recipe did")
    grammar_loss: bool = _option(False, "take the softmax over the tokens that the decoder allows")
    eval_rows: int = _option(200, "held-out rows for the loss")
    eval_samples: int = _option(32, "unconstrained samples judged at each evaluation")
    eval_steps: int | None = _option(None, "updates between evaluations (default: only at the end)", type=int)
    save_steps: int = _option(50, "updates between checkpoints")
    report_to: str = _option("none", "where Trainer logs", choices=("none", "wandb", "tensorboard"))
    push_to_hub: str | None = _option(None, "the Hub repository to upload the finished adapter to", metavar="REPO")
    hub_public: bool = _option(False, "make a new Hub repository public instead of private")

    def __post_init__(self) -> None:
        counts = (
            "rows",
            "batch_size",
            "accumulation",
            "lora_rank",
            "lora_alpha",
            "eval_rows",
            "eval_steps",
            "save_steps",
        )
        for least, names in enumerate((("seed", "warmup_steps", "eval_samples"), counts)):
            for name in names:
                if (value := getattr(self, name)) is not None:
                    require_count(flag(name), value, least)
        for name in ("epochs", "learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise SettingError(f"{flag(name)} must be above 0, not {value}")
        for name, limit in (("lora_dropout", 1), ("weight_decay", 1), ("seed", 2**32)):
            if not 0 <= getattr(self, name) < limit:
                raise SettingError(f"{flag(name)} must be at least 0 and below {limit}, not {getattr(self, name)}")
        if self.data is None and (self.column or self.data_notation or self.vars or self.numbers or self.own_ops):
            raise SettingError("--column, --data-notation, --vars, --numbers and --own-ops need --data")
        if self.data is not None and self.corpus != "random":
            raise SettingError("give --data or --corpus, not both")
        if self.hub_public and not self.push_to_hub:
            raise SettingError("--hub-public describes --push-to-hub, which is missing")

    def command(self) -> str:
        """The command that repeats this run."""
        words = ["python", "train.py"]
        for option in fields(self):
            if (value := getattr(self, option.name)) != option.default:
                words += [flag(option.name)] + ([] if value is True else [str(value)])
        return shlex.join(words)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_PUBLISHED: dict[str, Any] = {
    "epochs": 3.0,
    "batch_size": 8,
    "accumulation": 4,
    "learning_rate": 5e-5,
    "warmup_steps": 500,
    "lora_dropout": 0.05,
    "lora_targets": "c_attn",
    "base_dropout": True,
    "prompt_loss": True,
    "precision": "float16",
}
PUBLISHED_ROWS = 758_000
PRESETS = {"exp-a": _PUBLISHED, "exp-b": {**_PUBLISHED, "envelope": "text", "drop_eos_label": True}}
