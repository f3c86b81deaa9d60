"""From a user's own formula to the text that the model would write for it, or to an error that says what is wrong."""

import re
from collections.abc import Iterator
from contextlib import suppress

from exprgen.engine.automaton import Automaton
from exprgen.errors import ExpressionError, TaskError, quoted
from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import Node, constant_name
from exprgen.expressions.redundancy import needless_part
from exprgen.tasks.envelopes import Format
from exprgen.tasks.task import Task

_LEXEME = re.compile(r"[\d.]+(?:e[-+]\d+)?|[^\s()*/+,-]+|\*\*| [-+] (?=.)|.", re.DOTALL)


def completion_for(formula: str | Expr, task: Task, format: Format, automaton: Automaton) -> str:
    """Text in the model's spelling is kept as it stands, needless brackets and all. Any other is spelt anew."""
    expr = formula if isinstance(formula, Expr) else _read(formula, task, format.notation)
    expr = _in_standard_spelling(expr, task)
    text = format.spell(expr)
    if isinstance(formula, str) and _first_fault(formula.strip(), task, format, automaton) is None:
        text = formula.strip()
    elif (place := _first_fault(text, task, format, automaton)) is not None:
        where = f"from column {place + 1} on, at {quoted(text[place:])}" if place < len(text) else "at its end"
        raise TaskError(f"the task forbids {quoted(text)} {where}: {_cause(expr, task)}")
    if task.simplified and (cause := needless_part(expr)):
        raise TaskError(f"the task forbids {quoted(text)}, which is not simplified: {cause}")
    return format.completion("".join(lexeme for _, lexeme in _model_lexemes(text, task)))


def _read(text: str, task: Task, notation: str) -> Expr:
    """A prefix model takes infix too."""
    if notation == "prefix":
        with suppress(ExpressionError):
            return task.parse(text, "prefix")
    return task.parse(text, "infix")


def _in_standard_spelling(expr: Expr, task: Task) -> Expr:
    nodes = {node: Node("number", spelling_of(node.value)) for node in expr.nodes if node.kind == "number"}
    nodes |= {node: Node("constant", constant_name(task.vars)) for node in expr.nodes if node.kind == "constant"}
    return Expr(tuple(nodes.get(node, node) for node in expr.nodes))


def _first_fault(text: str, task: Task, format: Format, automaton: Automaton) -> int | None:
    """Where the first lexeme starts after which no allowed expression can go on."""
    begin, end = format.delimiters
    state = automaton.read(automaton.start, begin.encode())
    for place, lexeme in _model_lexemes(text, task):
        state = automaton.read(state, lexeme.encode(errors="replace"))
        if not automaton.alive(state):
            return place
    return None if automaton.accepts(automaton.read(state, end.encode()) if end else state) else len(text)


def _model_lexemes(text: str, task: Task) -> Iterator[tuple[int, str]]:
    """Each with its place in the user's text."""
    # A name that only the model has for a variable, such as x_2, must not pass for it.
    names = dict.fromkeys(task.model_names.values(), "?") | task.model_names
    for match in _LEXEME.finditer(text):
        is_function = text.startswith("(", match.end())
        yield match.start(), match[0] if is_function else names.get(match[0], match[0])


def _cause(expr: Expr, task: Task) -> str:
    if unlisted := task.unlisted(expr):
        return f"it does not list {', '.join(unlisted[:5])}"
    if cause := task.exceeded_limit(expr):
        return f"the formula {cause}"
    if task.require_vars and (missing := [name for name in task.vars if name not in expr.variables]):
        return f"require_vars asks for {missing[0]} too"
    if task.template is None:
        return "the model cannot spell that"
    return f"each hole of {task.template} takes one operand, made of its own variables and the listed symbols"
