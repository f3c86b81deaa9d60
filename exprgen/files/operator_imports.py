"""The commands take a user's operators as `module:name`."""

import os
import pkgutil
import re
import sys
from collections.abc import Iterable

from exprgen.errors import TaskError, one_line
from exprgen.expressions.own_operator import Operator

OWN_OPERATORS_HELP = "your own operators or functions, with commas: such as scipy.special:erf"


def imported_operators(paths: Iterable[str]) -> tuple[Operator, ...]:
    return tuple(map(_imported, paths))


def _imported(path: str) -> Operator:
    """The module may be in the current folder."""
    sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise TaskError(f"cannot import the operator {path}: {one_line(error)}") from error
    finally:
        sys.path.remove(os.getcwd())
    if not isinstance(found, Operator) and not callable(found):
        raise TaskError(f"{path} is no function; name one as MODULE:NAME")
    return found if isinstance(found, Operator) else Operator(re.split("[.:]", path)[-1], found)
