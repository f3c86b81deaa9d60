"""A grammar as its author wrote it, with groups and repeats, in plain data. Lark and GBNF are both read into this."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from exprgen.engine.characters import Ranges


@dataclass(frozen=True, slots=True)
class Characters:
    """Any one of them."""

    ranges: Ranges


@dataclass(frozen=True, slots=True)
class Regex:
    pattern: str
    label: str  # for a message


@dataclass(frozen=True, slots=True)
class Name:
    """Stands for its definition."""

    name: str


@dataclass(frozen=True, slots=True)
class Row:
    """The parts, one after another."""

    parts: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    options: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: Node
    fewest: int = 0
    most: float = math.inf


Node = str | Characters | Regex | Name | Row | Choice | Repeat  # a str is a literal
Definitions = dict[str, Node]

NO_TEXT = Row(())
OPERATORS = {"?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}


def row(parts: Iterable[Node]) -> Node:
    flat = tuple(each for part in parts for each in parts_of(part))
    return flat[0] if len(flat) == 1 else Row(flat)


def choice(options: Iterable[Node]) -> Node:
    flat = tuple(each for option in options for each in (option.options if isinstance(option, Choice) else [option]))
    return flat[0] if len(flat) == 1 else Choice(flat)


def parts_of(node: Node) -> tuple[Node, ...]:
    return node.parts if isinstance(node, Row) else (node,)


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Repeat):
        return (node.body,)
    return node.parts if isinstance(node, Row) else node.options if isinstance(node, Choice) else ()


def nodes_in(node: Node) -> Iterator[Node]:
    """The node and all within it. Names are not followed."""
    pending = [node]
    for each in pending:
        yield each
        pending += children(each)


def names_in(node: Node) -> list[str]:
    return [each.name for each in nodes_in(node) if isinstance(each, Name)]
