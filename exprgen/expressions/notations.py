"""The ways to write an expression, and the envelopes round it. Each has a file in grammars/."""

from exprgen.errors import SettingError

NOTATIONS = ("infix", "prefix")
ENVELOPES = ("json", "text")


def check_notation(notation: str) -> None:
    if notation not in NOTATIONS:
        raise SettingError(f"unknown notation {notation!r}; choose {' or '.join(NOTATIONS)}")
