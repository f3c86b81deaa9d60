"""Train a LoRA adapter."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from exprgen.models.processes import is_main
from exprgen.training.settings import PRESETS, PUBLISHED_ROWS, TrainSettings, flag


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs/adapter"), help="the adapter's folder (default: runs/adapter)"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a finished adapter, or drop an unfinished run"
    )
    parser.add_argument(
        "--preset", choices=sorted(PRESETS), help="the published hyperparameters; other options override them"
    )
    for option in fields(TrainSettings):
        argument: dict[str, Any] = dict(option.metadata)
        if option.default is False:
            argument["action"] = BooleanOptionalAction
        elif option.default is not None:
            argument |= {"type": type(option.default), "help": f"{argument['help']} (default: {option.default})"}
        parser.add_argument(flag(option.name), default=SUPPRESS, **argument)


def run(arguments: Namespace) -> None:
    given = {
        option.name: getattr(arguments, option.name)
        for option in fields(TrainSettings)
        if hasattr(arguments, option.name)
    }
    preset = (
        {**PRESETS[arguments.preset], "rows": None if "data" in given else PUBLISHED_ROWS} if arguments.preset else {}
    )
    settings = TrainSettings(**preset | given)

    from exprgen.training.run import train

    manifest = train(settings, arguments.out, arguments.overwrite)
    if is_main():
        losses = [
            f"{part} loss {loss:.3f}" for part in ("train", "eval") if (loss := manifest[f"{part}_loss"]) is not None
        ]
        print(f"saved {arguments.out}: {', '.join(losses)}")
