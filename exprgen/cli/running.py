"""How every command, the benchmarks too, reads its arguments and fails: with one line and no traceback."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from exprgen.errors import ExprgenError, ShortfallWarning
from exprgen.models.processes import is_main

# argparse would take a value such as "-,+" for another option.
_MAY_START_WITH_MINUS = ("--ops", "--forbid-inside", "--template", "--numbers", "--prompt", "--task")


class Parser(argparse.ArgumentParser):
    def parse(self, argv: Sequence[str] | None = None) -> argparse.Namespace:
        words = iter(sys.argv[1:] if argv is None else argv)
        return self.parse_args(
            [f"{word}={next(words, '')}" if word in _MAY_START_WITH_MINUS else word for word in words]
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def tell(message: str) -> None:
    """For the user, apart from the command's output."""
    print(f"exprgen: {message}", file=sys.stderr)


def run_command(command: Callable[[], int | None]) -> NoReturn:
    for library in ("TRANSFORMERS", "HF_HUB", "DATASETS"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # a pipe on Windows cannot hold θ otherwise
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ShortfallWarning)
            warnings.showwarning = _show_warning
            status = command()
        sys.stdout.flush()
    except ExprgenError as error:
        _fail(str(error), 2)
    except UnicodeDecodeError:
        _fail("the input is not UTF-8 text", 2)
    except KeyboardInterrupt:
        _fail("interrupted", 130)
    except OSError as error:
        if error.filename is None and sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's own last flush fails again
        if isinstance(error, BrokenPipeError):
            _fail("the output was closed before the end", 141)
        _fail(f"{error.filename or 'cannot write the output'}: {error.strerror or error}", 2)
    sys.exit(status or 0)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    if is_main():
        tell(str(message))


def _fail(message: str, status: int) -> NoReturn:
    tell(" ".join(message.splitlines()))
    sys.exit(status)
