"""A template as the terminals that spell it, with the holes between them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from exprgen.expressions.definitions import definition
from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import Node
from exprgen.expressions.operators import ATOM, POWER, SIGN, SUM
from exprgen.expressions.template import Template
from exprgen.tasks.limits import BINARY_TERMINALS, terminal_of

_BINARY = {name: terminal for terminal, name in BINARY_TERMINALS.items()}
_INFIX_SIGNS = _BINARY | {" + ": "PLUS", " - ": "MINUS", "-": "SIGN", "(": "OPEN", ")": "CLOSE", ", ": "COMMA"}
_INFIX_LEXEME = re.compile(r" [-+] |\*\*|, |.")


class Hole(NamedTuple):
    variables: frozenset[str]  # their terminals
    precedence: int  # in infix, an operator that binds less tightly than this needs brackets here


type Piece = str | Hole


def pieces_of(template: Template, notation: str) -> list[Piece]:
    nodes = template.outline.nodes
    precedences = [own for node, own in zip(nodes, _precedences(nodes), strict=True) if node.kind == "hole"]
    holes = (
        Hole(frozenset(map(terminal_of, names)), own) for names, own in zip(template.holes, precedences, strict=True)
    )

    def piece(node: Node) -> Piece:
        if node.kind == "hole":
            return next(holes)
        if node.kind == "constant":
            return "CONSTANT"
        return _BINARY.get(node.name) or terminal_of(spelling_of(node.value) if node.kind == "number" else node.name)

    if notation == "prefix":
        return [each for node in nodes for each in (("TIMES", "MINUS_ONE") if node.name == "neg" else [piece(node)])]
    # The printer knows where brackets go. It keeps the leaves and the functions in their prefix order.
    words = (node for node in nodes if not node.arity or definition(node.name).precedence == ATOM)
    blanked = Expr(tuple(node if node.arity else Node("hole", "?") for node in nodes))
    text = re.sub(r"\w+", "?", blanked.infix())
    return [_INFIX_SIGNS.get(lexeme) or piece(next(words)) for lexeme in _INFIX_LEXEME.findall(text)]


def _precedences(nodes: tuple[Node, ...]) -> Iterator[int]:
    """For each node, the least precedence that can stand in its place without brackets."""
    pending = [SUM]
    for node in nodes:
        yield pending.pop()
        if node.arity:
            own = definition(node.name).precedence
            operands = {ATOM: [SUM] * node.arity, SIGN: [POWER], POWER: [ATOM, SIGN]}.get(own, [own, own + 1])
            pending += reversed(operands)
