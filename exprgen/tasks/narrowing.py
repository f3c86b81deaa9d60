"""The grammar of one task: the files in grammars/, less the rules and spellings that the task does not list."""

import json
from dataclasses import dataclass

from exprgen.expressions.definitions import definition
from exprgen.expressions.lark_files import unqualified
from exprgen.expressions.operators import ATOM, BY_GRAMMAR_ALIAS
from exprgen.tasks.envelopes import Format, record_parser
from exprgen.tasks.limits import terminal_of
from exprgen.tasks.task import Task


@dataclass(frozen=True)
class TaskGrammar:
    rules: dict[str, list[list[str]]]  # the first is `start`
    spellings: dict[str, list[str]]

    def lark(self) -> str:
        lines = [f"{name}: {' | '.join(map(' '.join, options))}" for name, options in self.rules.items()]
        lines += [f"{name}: {' | '.join(map(json.dumps, texts))}" for name, texts in self.spellings.items()]
        return "\n".join(lines) + "\n"


def narrow(task: Task, format: Format) -> TaskGrammar:
    """What the model may write after the task's prompt."""
    parser = record_parser(format, "completion")
    ops, numbers = task.all_ops, list(task.all_numbers)
    functions = [operator for operator in map(definition, ops) if operator.precedence == ATOM]
    unary, binary = ([each.name for each in functions if each.arity == arity] for arity in (1, 2))
    choices = {"VARIABLE": list(task.model_vars), "NUMBER": numbers, "FUNCTION": unary, "BINARY_FUNCTION": binary}
    listed = {alias: operator.listed_as in ops for alias, operator in BY_GRAMMAR_ALIAS.items()}
    listed |= {"constant": task.constant, "number": bool(numbers), "call": bool(unary), "binary_call": bool(binary)}
    listed["root"] = task.limits.has_roots
    # Limits must tell the variables, numbers and functions apart, so there each gets a terminal of its own.
    apart = choices if task.has_limits else {}

    rules: dict[str, list[list[str]]] = {"start": []}
    spellings: dict[str, list[str]] = {}
    for rule in parser.rules:
        if listed.get(unqualified(rule.alias), True):
            names = [unqualified(symbol.name).lstrip("_") for symbol in rule.expansion]
            origin = unqualified(rule.origin.name).replace("completion", "start")
            rules.setdefault(origin, []).append([name.lower() if name in apart else name for name in names])
            for name, symbol in zip(names, rule.expansion, strict=True):
                if name in apart:
                    rules[name.lower()] = [[terminal_of(text)] for text in apart[name]]
                    spellings |= {terminal_of(text): [text] for text in apart[name]}
                elif symbol.is_term:
                    spellings[name] = choices.get(name) or [parser.get_terminal(symbol.name).pattern.value]
    return TaskGrammar(rules, spellings)
