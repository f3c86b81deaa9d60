"""What an expression may be made of."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from exprgen.errors import TaskError, require_count
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node, constant_name
from exprgen.expressions.operators import BINARY, BY_SPELLING, LISTABLE, OPERATORS
from exprgen.tasks.limits import Bans, TaskLimits
from exprgen.tasks.prefix_limits import PrefixLimits

MAX_VARIABLES = 100
MODEL_VARIABLE = re.compile(r"x_[1-9][0-9]*")


_LISTED_AS = {spelling: operator.listed_as for spelling, operator in BY_SPELLING.items() if operator.name != "neg"}


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Task:
    """Variables, operators and optional limits on shape.

    `max_nodes` counts variables, constants, operators and functions. `forbid_inside={"sin": ["cos"]}` bans cos at any
    depth within the argument of sin.
    """

    vars: tuple[str, ...]
    ops: tuple[str, ...]
    constant: bool
    max_nodes: int | None
    max_constants: int | None
    require_vars: bool
    forbid_inside: Bans

    def __init__(
        self,
        vars: Iterable[str],
        ops: Iterable[str],
        constant: bool = True,
        *,
        max_nodes: int | None = None,
        max_constants: int | None = None,
        require_vars: bool = False,
        forbid_inside: Mapping[str, Iterable[str]] | Bans | None = None,
    ) -> None:
        if max_nodes is not None:
            require_count("max_nodes", max_nodes, 1, TaskError)
        if max_constants is not None:
            require_count("max_constants", max_constants, 0, TaskError)
        if isinstance(constant, str) and constant != "C":
            raise TaskError(f"constant must be True or False, not {constant!r}")
        bans = _bans(forbid_inside or {})
        values = (_variables(vars), _operators(ops), bool(constant), max_nodes, max_constants, bool(require_vars))
        for name, value in zip(self.__slots__, (*values, bans), strict=True):
            object.__setattr__(self, name, value)
        if self.require_vars:
            _check_feasible(self)

    @property
    def model_vars(self) -> tuple[str, ...]:
        """The names that the model sees."""
        if all(map(MODEL_VARIABLE.fullmatch, self.vars)):
            return self.vars
        return tuple(f"x_{index + 1}" for index in range(len(self.vars)))

    @property
    def has_limits(self) -> bool:
        return (
            self.max_nodes is not None
            or self.max_constants is not None
            or self.require_vars
            or bool(self.forbid_inside)
        )

    @property
    def limits(self) -> TaskLimits:
        max_constants = self.max_constants if self.constant else 0
        return TaskLimits(
            self.model_vars, self.ops, self.max_nodes, max_constants, self.require_vars, self.forbid_inside
        )

    def to_user_text(self, text: str) -> str:
        """The model's text under the user's names."""
        names = self._user_names()
        return re.sub(rf"{MODEL_VARIABLE.pattern}|C", lambda match: names[match[0]], text) if names else text

    def to_user_expr(self, expr: Expr) -> Expr:
        names = self._user_names()
        if not names:
            return expr
        return Expr(tuple([node if node.arity else Node(node.kind, names[node.name]) for node in expr.nodes]))

    def unlisted(self, expr: Expr) -> list[str]:
        """The symbols of `expr` that this task does not offer."""
        symbols = [name for name in expr.variables if name not in self.vars] + sorted(expr.operators - set(self.ops))
        allowed = ("operator", "variable", "constant") if self.constant else ("operator", "variable")
        return symbols + list(dict.fromkeys(node.name for node in expr.nodes if node.kind not in allowed))

    def has_room_for(self, expr: Expr) -> bool:
        """Whether `expr` keeps to `max_nodes`, the limit on constants and `forbid_inside`."""
        most_constants = self.limits.max_constants
        if expr.size > (self.max_nodes or expr.size) or (
            most_constants is not None and expr.constant_count > most_constants
        ):
            return False
        bans = dict(self.forbid_inside)

        def operators_within(name: str, *operands: frozenset[str] | None) -> frozenset[str] | None:
            """None once a ban is broken."""
            inner, listed = [each for each in operands if each is not None], OPERATORS[name].listed_as
            if len(inner) < len(operands) or not all(each.isdisjoint(bans.get(listed, ())) for each in inner):
                return None
            return frozenset([listed]).union(*inner)

        return not bans or expr.fold(lambda _: frozenset(), operators_within) is not None

    def __repr__(self) -> str:
        shown: dict[str, Any] = {"vars": list(self.vars), "ops": list(self.ops)}
        for field, default in zip(fields(self)[2:], (True, None, None, False, ()), strict=True):
            if (value := getattr(self, field.name)) != default:
                shown[field.name] = {key: list(inner) for key, inner in value} if isinstance(value, tuple) else value
        return f"Task({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _user_names(self) -> dict[str, str]:
        model_vars = self.model_vars
        if model_vars == self.vars:
            return {}
        return {**dict(zip(model_vars, self.vars, strict=True)), "C": constant_name(self.vars)}


def _as_tuple(what: str, names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TaskError(f"{what} must be a list of names, not {names!r}")
    return tuple(sorted(names) if isinstance(names, set | frozenset) else names)


def _variables(names: Iterable[str]) -> tuple[str, ...]:
    variables = _as_tuple("vars", names)
    if not variables:
        raise TaskError("a task needs at least one variable")
    if len(variables) > MAX_VARIABLES:
        raise TaskError(f"a task takes at most {MAX_VARIABLES} variables, not {len(variables)}")
    for name in variables:
        if not isinstance(name, str) or not name.isidentifier():
            raise TaskError(f"variable name {name!r} is not an identifier")
    if len(set(variables)) < len(variables):
        raise TaskError(f"variable {Counter(variables).most_common(1)[0][0]!r} is listed twice")
    return variables


def _bans(given: Mapping[str, Iterable[str]] | Bans) -> Bans:
    """From a mapping, or from the pairs that a task holds, which `dataclasses.replace` passes back."""
    pairs = tuple(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(pairs, tuple) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise TaskError(f"forbid_inside must map operators to lists, as {{'sin': ['cos']}}, not {given!r}")
    banned: dict[str, tuple[str, ...]] = {}
    for spelling, inner in pairs:
        (outer,) = _operators([spelling])  # two spellings, such as ^ and **, may name one operator
        banned[outer] = _operators(banned.get(outer, ()) + _operators(inner))
    return tuple(sorted(banned.items()))


def _operators(names: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted({_LISTED_AS[str(name).strip().lower()] for name in _as_tuple("operators", names)}))
    except KeyError as error:
        raise TaskError(f"unknown operator {error.args[0]!r}; choose from {' '.join(LISTABLE)}") from None


def _check_feasible(task: Task) -> None:
    """Only require_vars can clash: without it a lone variable meets every limit."""
    count = len(task.vars)
    if count > 1 and BINARY.isdisjoint(task.ops):
        raise TaskError(f"require_vars needs a binary operator to join {count} variables, and ops has none")
    if task.max_nodes is not None and task.max_nodes < 2 * count - 1:
        raise TaskError(
            f"require_vars with {count} variables needs {2 * count - 1} nodes, but max_nodes is {task.max_nodes}"
        )
    limits = PrefixLimits(task.limits)
    if not limits.has_ending(limits.start):
        raise TaskError(f"forbid_inside leaves no way to join the {count} variables that require_vars asks for")
