"""`exprgen.Operator`: a function that the user adds to the built-in operators."""

import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from exprgen.errors import ExpressionError, TaskError, one_line
from exprgen.expressions.operators import BY_SPELLING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_TAKEN = re.compile(r"C_*|pi|x_[0-9].*")


class Operator(str):
    """`function` takes one or two NumPy arrays, and `sympy` does the same to SymPy expressions.

    An operator is its own name, so it can stand wherever the name of a built-in one does: in a task, a ban or a node.
    """

    function: Callable[..., Any]
    sympy: Callable[..., Any] | None
    arity: int

    def __new__(
        cls, name: str, function: Callable[..., Any], sympy: Callable[..., Any] | None = None, arity: int | None = None
    ) -> Self:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise TaskError(f"an operator's name is a letter and then up to 39 letters, digits or _, not {name!r}")
        if name.lower() in BY_SPELLING or _TAKEN.fullmatch(name):
            raise TaskError(f"the name {name!r} is taken; give the operator another")
        for given in (function, function if sympy is None else sympy):
            if not callable(given):
                raise TaskError(f"operator {name} needs a function, not a {type(given).__name__}")
        operator = super().__new__(cls, name)
        operator.function, operator.sympy = function, sympy
        # A NumPy ufunc would take an argument too many as the place for its result.
        operator.arity = getattr(function, "nin", arity or _argument_count(function))
        if arity not in (None, operator.arity):
            raise TaskError(f"the function of operator {name} takes {operator.arity} argument(s), not {arity}")
        if operator.arity not in (1, 2):
            raise TaskError(f"operator {name} must take one argument or two; say which with arity=1 or arity=2")
        return operator

    def apply(self, *operands: ArrayLike) -> np.ndarray:
        """In float64, with NaN where the result is not real."""
        import numpy as np

        arrays = [np.array(each, dtype=float) for each in np.broadcast_arrays(*operands)]  # it may write to them
        try:
            values = np.asarray(self.function(*arrays))
            real = np.where(values.imag == 0, values.real, np.nan).astype(float, copy=False)
        except Exception as error:
            raise ExpressionError(f"operator {self} failed on whole arrays: {one_line(error)}") from error
        if real.shape != arrays[0].shape:
            raise ExpressionError(f"operator {self} must give one value for each that it gets, as np.sin does")
        return real

    def __eq__(self, other: object) -> bool:
        """Two of one name differ if their functions do, so that no cache can take one for the other."""
        return str.__eq__(self, other) is True and (not isinstance(other, Operator) or vars(self) == vars(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple:
        return type(self), (str(self), self.function, self.sympy, self.arity)

    def __repr__(self) -> str:
        return f"Operator({str(self)!r})"


def _argument_count(function: Callable[..., Any]) -> int:
    """Those that it requires, or 0 if it does not tell."""
    try:
        parameters = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()  # of np.vectorize
    except ValueError:
        return 0
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
