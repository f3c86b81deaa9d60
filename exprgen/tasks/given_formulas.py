"""From a user's own formula to the text that the model would write for it, or to an error that says what is wrong."""

import re
from contextlib import suppress

from exprgen.engine.automaton import Automaton
from exprgen.errors import ExpressionError, TaskError
from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import Node, constant_name
from exprgen.expressions.redundancy import needless_part
from exprgen.tasks.envelopes import Format
from exprgen.tasks.task import Task

_LEXEME = re.compile(r"[\d.]+(?:e[-+]\d+)?|\w+|\*\*| [-+] (?=.)|.", re.DOTALL)


def completion_for(formula: str | Expr, task: Task, format: Format, automaton: Automaton) -> str:
    """Text in the model's spelling is kept as it stands, needless brackets and all. Any other is spelt anew."""
    expr = formula if isinstance(formula, Expr) else _read(formula, task, format.notation)
    expr = _in_standard_spelling(expr, task)
    text = format.spell(expr)
    if isinstance(formula, str) and _first_fault(formula.strip(), task, format, automaton) is None:
        text = formula.strip()
    elif (place := _first_fault(text, task, format, automaton)) is not None:
        where = f"from column {place + 1} on, at {_shown(text[place:])}" if place < len(text) else "at its end"
        raise TaskError(f"the task forbids {_shown(text)} {where}: {_cause(expr, task)}")
    if task.simplified and (cause := needless_part(expr)):
        raise TaskError(f"the task forbids {_shown(text)}, which is not simplified: {cause}")
    names = task.model_names
    return format.completion("".join(names.get(lexeme, lexeme) for lexeme in _LEXEME.findall(text)))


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
    names, state = task.model_names, automaton.read(automaton.start, begin.encode())
    for lexeme in _LEXEME.finditer(text):
        if lexeme[0] not in names and lexeme[0] in names.values():  # the model's name for another variable
            return lexeme.start()
        state = automaton.read(state, names.get(lexeme[0], lexeme[0]).encode(errors="replace"))
        if not automaton.alive(state):
            return lexeme.start()
    return None if automaton.accepts(automaton.read(state, end.encode()) if end else state) else len(text)


def _cause(expr: Expr, task: Task) -> str:
    if unlisted := task.unlisted(expr):
        return f"it does not list {', '.join(unlisted[:5])}"
    if task.max_nodes is not None and expr.size > task.max_nodes:
        return f"that has {expr.size} nodes, and max_nodes is {task.max_nodes}"
    if task.max_constants is not None and expr.constant_count > task.max_constants:
        return f"that has {expr.constant_count} constants, and max_constants is {task.max_constants}"
    if not task.has_room_for(expr):
        return "that breaks forbid_inside"
    if task.require_vars and (missing := [name for name in task.vars if name not in expr.variables]):
        return f"require_vars asks for {missing[0]} too"
    return f"that does not fit the template {task.template}" if task.template else "the model cannot spell that"


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
