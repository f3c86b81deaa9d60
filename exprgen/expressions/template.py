"""An expression with holes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from exprgen.errors import ExpressionError, TaskError
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import Node
from exprgen.expressions.own_operator import Operator
from exprgen.expressions.parsing import parse_with_holes

MAX_HOLES, MAX_TEMPLATE_NODES = 8, 200

_HOLE = Node("hole", "?")


@dataclass(frozen=True)
class Template:
    outline: Expr  # with a node for each hole
    holes: tuple[tuple[str, ...], ...]  # from the left, the variables that each may use

    def filled(self, fillings: Sequence[Expr]) -> Expr:
        unused = iter(fillings)
        return Expr(
            tuple(each for node in self.outline.nodes for each in (next(unused).nodes if node == _HOLE else [node]))
        )

    def spans_in(self, filled: Expr) -> list[slice]:
        """For each hole, the nodes that fill it."""
        spans, place = [], 0
        for node in self.outline.nodes:
            end = filled.end_of_part(place) if node == _HOLE else place + 1
            spans += [slice(place, end)] * (node == _HOLE)
            place = end
        return spans

    def renamed(self, names: Mapping[str, str]) -> Template:
        return Template(self.outline.renamed(names), tuple(tuple(names[name] for name in hole) for hole in self.holes))


@lru_cache(maxsize=256)
def read_template(text: str, variables: tuple[str, ...], own: tuple[Operator, ...]) -> Template:
    try:
        written = parse_with_holes(text, variables, own)
    except ExpressionError as error:
        raise TaskError(f"the template cannot be read: {error}") from None
    holes = tuple(_listed_in(node.name) or variables for node in written.nodes if node.kind == "hole")
    if not 1 <= len(holes) <= MAX_HOLES:
        raise TaskError(f"a template has 1 to {MAX_HOLES} holes, each written ? or ?(x, y), but this has {len(holes)}")
    if written.size > MAX_TEMPLATE_NODES:
        raise TaskError(f"a template has at most {MAX_TEMPLATE_NODES} nodes, not {written.size}")
    for name in (*written.variables, *(name for hole in holes for name in hole)):
        if name not in variables:
            raise TaskError(f"the template uses {name!r:.40}, but the variables are {', '.join(variables)}")
    return Template(Expr(tuple(_HOLE if node.kind == "hole" else node for node in written.nodes)), holes)


def _listed_in(hole: str) -> tuple[str, ...]:
    _, bracket, inside = hole.removesuffix(")").partition("(")
    if bracket and not inside.strip():
        raise TaskError("a hole lists its variables, as ?(x, y); write a plain ? for one that may use all")
    return tuple(dict.fromkeys(name.strip() for name in inside.split(","))) if bracket else ()
