"""What an expression may be made of."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from exprgen.errors import TaskError, require_count
from exprgen.expressions.definitions import definition, own_among
from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import checked_numbers, spelling_of
from exprgen.expressions.nodes import constant_name
from exprgen.expressions.operators import BINARY
from exprgen.expressions.own_operator import Operator
from exprgen.expressions.parsing import parse_canonical, parse_for_task
from exprgen.expressions.template import Template, read_template
from exprgen.tasks.arguments import checked_bans, checked_operators, checked_variables
from exprgen.tasks.limits import Bans, TaskLimits
from exprgen.tasks.prefix_limits import PrefixLimits
from exprgen.tasks.template_limits import TemplateLimits

MODEL_VARIABLE = re.compile(r"x_[1-9][0-9]*")

_MODEL_NAME = re.compile(rf"\b(?:{MODEL_VARIABLE.pattern}|C)\b")


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Task:
    """Variables, operators, numbers and optional limits on shape.

    `max_nodes` counts variables, constants, numbers, operators and functions. `forbid_inside={"sin": ["cos"]}` bans cos
    at any depth within the argument of sin. `template="?(x)*sin(?)"` fixes all but the holes.
    """

    vars: tuple[str, ...]
    ops: tuple[str, ...]
    constant: bool
    numbers: tuple[float, ...]
    max_nodes: int | None
    max_constants: int | None
    require_vars: bool
    forbid_inside: Bans
    template: str | None
    simplified: bool

    def __init__(
        self,
        vars: Iterable[str],
        ops: Iterable[str],
        constant: bool = True,
        *,
        numbers: Iterable[float | str] = (),
        max_nodes: int | None = None,
        max_constants: int | None = None,
        require_vars: bool = False,
        forbid_inside: Mapping[str, Iterable[str]] | Bans | None = None,
        template: str | None = None,
        simplified: bool = False,
    ) -> None:
        if max_nodes is not None:
            require_count("max_nodes", max_nodes, 1, TaskError)
        if max_constants is not None:
            require_count("max_constants", max_constants, 0, TaskError)
        if isinstance(constant, str) and constant != "C":
            raise TaskError(f"constant must be True or False, not {constant!r}")
        if not isinstance(template, str | None):
            raise TaskError(f"template must be text, such as '?(x)*sin(?)', not {template!r:.60}")
        operators = checked_operators(ops)
        values = {
            "vars": checked_variables(vars),
            "ops": operators,
            "constant": bool(constant),
            "numbers": checked_numbers(numbers),
            "max_nodes": max_nodes,
            "max_constants": max_constants,
            "require_vars": bool(require_vars),
            "forbid_inside": checked_bans(forbid_inside, own_among(operators)) if forbid_inside else (),
            "template": template,
            "simplified": bool(simplified),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        _check_names_differ(self)
        if parsed := self.model_template:
            _check_template(self, parsed)
        elif self.require_vars:
            _check_required_variables(self)

    @property
    def model_vars(self) -> tuple[str, ...]:
        """The names that the model sees."""
        if all(map(MODEL_VARIABLE.fullmatch, self.vars)):
            return self.vars
        return tuple(f"x_{index + 1}" for index in range(len(self.vars)))

    @property
    def model_names(self) -> dict[str, str]:
        """For each variable and the constant, the name that the model sees."""
        return {**dict(zip(self.vars, self.model_vars, strict=True)), constant_name(self.vars): "C"}

    @property
    def own_operators(self) -> tuple[Operator, ...]:
        return own_among(self.ops)

    @property
    def user_template(self) -> Template | None:
        return None if self.template is None else read_template(self.template, self.vars, self.own_operators)

    @property
    def model_template(self) -> Template | None:
        return (template := self.user_template) and template.renamed(self.model_names)

    @property
    def all_ops(self) -> tuple[str, ...]:
        """With those that only the template has."""
        template = self.user_template
        return tuple(sorted(template.outline.operators.union(self.ops))) if template else self.ops

    @property
    def all_numbers(self) -> tuple[str, ...]:
        """With those that only the template has, and as they are spelt."""
        template = self.user_template
        return tuple(
            map(spelling_of, sorted(template.outline.numbers.union(self.numbers)) if template else self.numbers)
        )

    @property
    def half_is_number(self) -> bool:
        """Then the prefix `** a 0.5` is a power like any other, and no `sqrt`."""
        return "0.5" in self.all_numbers

    @property
    def has_limits(self) -> bool:
        return (
            self.max_nodes is not None
            or self.max_constants is not None
            or self.require_vars
            or bool(self.forbid_inside)
            or self.template is not None
        )

    @property
    def limits(self) -> TaskLimits:
        return TaskLimits(
            self.model_vars,
            self.ops,
            tuple(map(spelling_of, self.numbers)),
            self.max_nodes,
            self._most_constants,
            self.require_vars,
            self.forbid_inside,
            self.half_is_number,
        )

    def parse(self, text: str, notation: str) -> Expr:
        """A formula in the user's names."""
        return parse_for_task(text, notation, self.vars, self.ops, self.half_is_number)

    def read_sample(self, model_text: str, notation: str) -> Expr:
        """What the model wrote, as an expression in the user's names."""
        if self.all_numbers or self.own_operators:
            expr = parse_for_task(model_text, notation, (), self.ops, self.half_is_number)
        else:
            expr = parse_canonical(model_text, notation)  # which is faster
        names = self._user_names()
        return expr.renamed(names) if names else expr

    def to_user_text(self, text: str) -> str:
        """The model's text under the user's names."""
        names = self._user_names()
        return _MODEL_NAME.sub(lambda match: names[match[0]], text) if names else text

    def unlisted(self, expr: Expr) -> list[str]:
        """The symbols of `expr` that this task does not offer."""
        symbols = [name for name in expr.variables if name not in self.vars] + sorted(
            expr.operators - set(self.all_ops)
        )
        leaves = [
            node.name
            for node in expr.nodes
            if (node.kind == "constant" and not self.constant)
            or (node.kind == "number" and spelling_of(node.value) not in self.all_numbers)
        ]
        return symbols + list(dict.fromkeys(leaves))

    def exceeded_limit(self, expr: Expr) -> str | None:
        """How `expr` breaks `max_nodes`, the limit on constants or `forbid_inside`, if it does."""
        if self.max_nodes is not None and expr.size > self.max_nodes:
            return f"has {expr.size} nodes, but max_nodes is {self.max_nodes}"
        if self._most_constants is not None and expr.constant_count > self._most_constants:
            return f"has {expr.constant_count} constant(s), but the task allows {self._most_constants}"
        bans = dict(self.forbid_inside)

        def operators_within(name: str, *operands: frozenset[str] | None) -> frozenset[str] | None:
            """None once a ban is broken."""
            inner, listed = [each for each in operands if each is not None], definition(name).listed_as
            if len(inner) < len(operands) or not all(each.isdisjoint(bans.get(listed, ())) for each in inner):
                return None
            return frozenset([listed]).union(*inner)

        return "breaks forbid_inside" if bans and expr.fold(lambda _: frozenset(), operators_within) is None else None

    def has_room_for(self, expr: Expr) -> bool:
        return self.exceeded_limit(expr) is None

    def __repr__(self) -> str:
        shown: dict[str, Any] = {"vars": list(self.vars), "ops": list(self.ops)}
        for field in fields(self)[2:]:
            if (value := getattr(self, field.name)) != (default := getattr(_DEFAULTS, field.name)):
                shown[field.name] = list(value) if default == () else value
        if self.forbid_inside:
            shown["forbid_inside"] = {key: list(inner) for key, inner in self.forbid_inside}
        return f"Task({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @property
    def _most_constants(self) -> int | None:
        return self.max_constants if self.constant else 0

    def _user_names(self) -> dict[str, str]:
        if self.model_vars == self.vars:
            return {}
        return {seen: name for name, seen in self.model_names.items()}


def _check_names_differ(task: Task) -> None:
    for name in task.own_operators:
        if name in task.vars:
            raise TaskError(f"{name} names both a variable and an operator")
    if "pi" in task.vars and "pi" in task.all_numbers:
        raise TaskError(f"pi names both a variable and the number {math.pi:.4f}")


def _check_template(task: Task, template: Template) -> None:
    outline = template.outline
    if cause := task.exceeded_limit(outline):
        raise TaskError(f"the template itself {cause}")
    placed = {*outline.variables, *(name for hole in template.holes for name in hole)}
    if task.require_vars and (left := [name for name in task.vars if task.model_names[name] not in placed]):
        raise TaskError(f"require_vars asks for {left[0]}, but the template has no place for it")
    if not TemplateLimits(task.limits, template, "prefix").can_be_met:
        raise TaskError("require_vars cannot be met within the template, the operators and the other limits")


def _check_required_variables(task: Task) -> None:
    """Only require_vars can clash: without it a lone variable meets every limit."""
    count = len(task.vars)
    if count > 1 and BINARY.isdisjoint(task.ops):
        raise TaskError(
            f"require_vars needs a binary operator to join {count} variables, and ops has none of + - * / **"
        )
    if task.max_nodes is not None and task.max_nodes < 2 * count - 1:
        raise TaskError(
            f"require_vars with {count} variables needs {2 * count - 1} nodes, but max_nodes is {task.max_nodes}"
        )
    limits = PrefixLimits(task.limits)
    if not limits.has_ending(limits.start):
        raise TaskError(f"forbid_inside leaves no way to join the {count} variables that require_vars asks for")


_DEFAULTS = Task(["x"], [])
