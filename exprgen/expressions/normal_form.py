"""One text for all the ways to write an expression that differ only in order, in signs or in what a constant absorbs.

`-sqrt(x) + y` and `y - sqrt(x)` get the same text. So do `C - x/C` and `C*x + C`, since a constant can take either sign
and be its own reciprocal.
"""

from typing import NamedTuple

from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import Node
from exprgen.expressions.operators import CHAIN_OF, EVEN, ODD

EITHER = 0  # in place of 1 or -1, where a constant makes the choice
CONSTANT_TEXT = "#"

_MARKS = {1: "+", -1: "-", EITHER: "~"}


class Form(NamedTuple):
    """`sign` times a body. A sum's or a product's members each have a *direction*: added or not, multiplied or not."""

    sign: int
    text: str  # of the body
    head: str = ""  # "+", "*", "**" or a function; none for a leaf
    members: tuple[tuple[int, Form], ...] = ()
    inverts: bool = False  # whether its constants can turn the body into its reciprocal
    varies: bool = False  # whether it holds a variable


_CONSTANT = Form(EITHER, CONSTANT_TEXT, inverts=True)


def normal_form(expr: Expr) -> Form:
    return expr.fold(_leaf, _apply)


def identity(expr: Expr) -> str:
    """Equal for expressions that count as one."""
    return _written(normal_form(expr))


def _written(form: Form) -> str:
    return _MARKS[form.sign] + form.text


def _leaf(node: Node) -> Form:
    if node.kind == "constant":
        return _CONSTANT
    return Form(1, spelling_of(node.value)) if node.kind == "number" else Form(1, node.name, varies=True)


def _apply(name: str, *operands: Form) -> Form:
    left, right = operands[0], operands[-1]
    direction = -1 if name in ("-", "/") else 1
    if name == "neg":
        return left._replace(sign=-left.sign)
    if CHAIN_OF.get(name) == "+":
        return _sum([*_terms(left, 1), *_terms(right, direction)])
    if CHAIN_OF.get(name) == "*":
        factors = [*_factors(left, 1), *_factors(right, direction)]
        return _chain(left.sign * right.sign, "*", factors)._replace(inverts=not any(inner for inner, _ in factors))
    sign, inverts = 1, False
    if name in ODD or name in EVEN:
        sign, operands = left.sign if name in ODD else 1, (left._replace(sign=1),)
    elif name in ("exp", "**"):
        if name == "**" and left == _CONSTANT:  # C**-x is (1/C)**x
            operands = (left, right := right._replace(sign=EITHER))
        inverts = right.sign == EITHER
        if inverts and name == "**" and left.head == "*":  # (x/y)**C is (y/x)**C
            reciprocal = _chain(left.sign, "*", [(-inner, factor) for inner, factor in left.members])
            operands = (min(left, reciprocal, key=_written), right)
    elif name == "log":
        sign = EITHER if left.inverts else 1
    members = tuple((1, each) for each in operands)
    inverts = inverts or (name in ("sqrt", "abs") and left.inverts)
    return Form(
        sign, f"{name}({','.join(map(_written, operands))})", name, members, inverts, left.varies or right.varies
    )


def _terms(form: Form, direction: int) -> list[tuple[int, Form]]:
    if form.head == "+":
        return [(inner * direction * (form.sign or 1), term) for inner, term in form.members]
    return [(form.sign * direction, form)]


def _factors(form: Form, direction: int) -> list[tuple[int, Form]]:
    if form.head == "*":
        return [(inner * direction, factor) for inner, factor in form.members]
    return [(EITHER if form.inverts else direction, form)]


def _sum(terms: list[tuple[int, Form]]) -> Form:
    """Of a sum and its negation, the one whose text comes first is the body."""
    plain, negated = _chain(1, "+", terms), _chain(-1, "+", [(-inner, term) for inner, term in terms])
    return (
        plain._replace(sign=EITHER) if plain.text == negated.text else min(plain, negated, key=lambda each: each.text)
    )


def _chain(sign: int, head: str, members: list[tuple[int, Form]]) -> Form:
    texts = sorted([_MARKS[direction] + member.text for direction, member in members])
    return Form(
        sign, f"{head}({''.join(texts)})", head, tuple(members), varies=any(member.varies for _, member in members)
    )
