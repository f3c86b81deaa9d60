"""Errors that the user can mend. Each message is one line and names the cause."""

import textwrap
from collections.abc import Sequence
from numbers import Integral

_LONGEST_CAUSE = 400


class ExprgenError(ValueError):
    """The base of all our errors."""


class GrammarError(ExprgenError):
    """A grammar that is malformed, or that the engine cannot honour exactly."""


class BudgetError(ExprgenError):
    """A token budget too small for any output, or too large for the model."""


class BudgetExceeded(ExprgenError):  # noqa: N818
    """The budget overruled the model in some output. `outputs` holds every output of the call, closed or not."""

    def __init__(self, message: str, outputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.outputs = list(outputs)


class TaskError(ExprgenError):
    """A task that no expression meets, or that names an unknown symbol."""


class ExpressionError(ExprgenError):
    """A formula that cannot be read, evaluated or exported."""


class DataError(ExprgenError):
    """A data file, table or output folder that cannot be used."""


class ModelError(ExprgenError):
    """A model, adapter or tokenizer that cannot be used."""


class SettingError(ExprgenError):
    """An option outside its range."""


class ShortfallWarning(UserWarning):
    """Fewer samples came back than were asked for."""


def require_count(name: str, value: object, least: int = 1, error: type[ExprgenError] = SettingError) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise error(f"{name} must be a whole number of at least {least}, not {value!r}")


def quoted(text: str) -> str:
    """A user's text, cut short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def one_line(error: BaseException | str) -> str:
    """A library's whole message as the cause in one of ours: its first line is often just a heading."""
    lines = [line for line in str(error).splitlines() if line.strip() != "^"]  # a pointer to the line above
    return textwrap.shorten(" ".join(lines), _LONGEST_CAUSE, placeholder=" ...") or type(error).__name__
