"""Ways to fill a template's holes. Each constant's node has its value as its name, so the two travel together."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product

from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import CONSTANT, OPERATOR_NODES, Node
from exprgen.expressions.parsing import parse
from exprgen.expressions.template import Template
from exprgen.tasks.task import Task

_MOST_STARTERS = 40
_NEEDLESS_BESIDE = ("+", "-", "*")  # a constant on either side of one of these may not be needed


def valued(expr: Expr, constants: Sequence[float]) -> Expr:
    values = iter(constants)
    return Expr(
        tuple(Node("constant", repr(float(next(values)))) if node.kind == "constant" else node for node in expr.nodes)
    )


def values_of(expr: Expr) -> list[float]:
    """A constant that has no value yet counts as 1."""
    return [1.0 if node.name[0] == "C" else node.value for node in expr.nodes if node.kind == "constant"]


def with_numbers(expr: Expr) -> Expr:
    return expr.with_constants(values_of(expr))


def blank(expr: Expr) -> Expr:
    return Expr(tuple(CONSTANT if node.kind == "constant" else node for node in expr.nodes))


def fittable(found: Expr, task: Task) -> Expr:
    """A formula that a search found, with constants again in place of its numbers. Round and listed ones stay."""
    return with_constants_for(found, lambda number: number % 0.5 != 0 and number not in task.numbers)


def with_constants_for(expr: Expr, is_free: Callable[[float], bool]) -> Expr:
    nodes: list[Node] = []
    for node in expr.nodes:
        if node.kind == "number" and is_free(node.value):
            is_negative = nodes[-1:] == [OPERATOR_NODES["neg"]]
            nodes[len(nodes) - is_negative :] = [Node("constant", repr(-node.value if is_negative else node.value))]
        else:
            nodes.append(node)
    return Expr(tuple(nodes))


def starters(template: Template, task: Task) -> Iterator[Expr]:
    """The template with a simple formula in each hole, the simplest combinations first."""
    options = [list(_simple_formulas(variables, task)) for variables in template.holes]
    # A few options for every hole, or else the first holes would never get past their first.
    most = max(2, round(_MOST_STARTERS ** (1 / len(options))))
    combinations = product(*(each[:most] for each in options))
    exprs = map(template.filled, sorted(combinations, key=lambda fillings: sum(each.size for each in fillings)))
    yield from islice(filter(task.has_room_for, exprs), _MOST_STARTERS)
    yield template.filled([each[-1] for each in options])


def _simple_formulas(variables: Sequence[str], task: Task) -> Iterator[Expr]:
    """The last is a lone variable, which every task allows."""
    names = {f"x_{index + 1}": name for index, name in enumerate(variables[:6])}

    def joined(joiner: str, term: str) -> str:
        return joiner.join(term.replace("?", name) for name in names)

    texts = [joined(" + ", "C*?") + " + C", "C", "C*" + joined("*", "?"), joined(" + ", "C*?*?") + " + C"]
    texts += [f"C*exp({joined(' + ', 'C*?')})", "C*" + joined("*", "?**C"), "x_1"]
    for expr in map(parse, texts):
        if not task.unlisted(expr := expr.renamed(names)) and expr.operators <= set(task.ops):
            yield expr


def with_one_constant_less(filling: Expr) -> Iterator[Expr]:
    nodes = filling.nodes
    for place, node in enumerate(nodes):
        if node.arity and node.name in _NEEDLESS_BESIDE:
            second = filling.end_of_part(place + 1)
            if nodes[place + 1].kind == "constant" and node.name != "-":
                yield Expr(nodes[:place] + nodes[second:])
            if nodes[second].kind == "constant":
                yield Expr(nodes[:place] + nodes[place + 1 : second] + nodes[second + 1 :])
