"""What an operator's name stands for, whether it is built in or the user's own."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from exprgen.errors import TaskError
from exprgen.expressions.operators import ATOM, OPERATORS, Definition
from exprgen.expressions.own_operator import Operator

if TYPE_CHECKING:
    import numpy as np


def definition(name: str) -> Definition:
    return Definition(name, name.arity, ATOM, "", "") if isinstance(name, Operator) else OPERATORS[name]


@lru_cache(maxsize=256)
def array_function(name: str) -> Callable[..., np.ndarray]:
    import numpy as np  # parsing a formula does without it

    return name.apply if isinstance(name, Operator) else getattr(np, OPERATORS[name].numpy)


def own_among(names: Iterable[str]) -> tuple[Operator, ...]:
    own = tuple(dict.fromkeys([name for name in names if isinstance(name, Operator)]))
    if len(own) > 1 and (twice := [name for name, count in Counter(map(str, own)).items() if count > 1]):
        raise TaskError(f"two different operators are named {twice[0]}")
    return own
