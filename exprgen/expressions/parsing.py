"""Text to trees, through the Lark grammars and never by evaluation."""

import math
import re
from collections.abc import Callable, Collection
from functools import cache, lru_cache, partial

from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from exprgen.errors import ExpressionError
from exprgen.expressions.expr import Expr
from exprgen.expressions.lark_files import open_grammar, unqualified
from exprgen.expressions.nodes import CONSTANT, OPERATOR_NODES, Node, constant_name
from exprgen.expressions.notations import check_notation
from exprgen.expressions.operators import BY_GRAMMAR_ALIAS, BY_SPELLING, FUNCTIONS

MAX_FORMULA_LENGTH = 20_000

_MAX_SHARED_LENGTH = 200
_INTERCHANGEABLE = re.compile(rf"\b(x_[1-9][0-9]*\b|(?:{'|'.join(sorted(FUNCTIONS))})(?=\())")

_Nodes = tuple[Node, ...]
_PI = Node("number", "pi")


def parse(text: str, notation: str = "infix", *, vars: Collection[str] | None = None) -> Expr:
    """Read a formula as people write it. `C` is the constant and `pi` the number, unless `vars` names them."""
    check_notation(notation)
    if not isinstance(text, str):
        raise ExpressionError(f"a formula must be text, not {type(text).__name__}")
    declared = (vars,) if isinstance(vars, str) else tuple(() if vars is None else vars)
    constant = constant_name(declared)
    meanings = {Node("variable", constant): Node("constant", constant)}
    meanings |= {Node("variable", name): _PI for name in ("pi", "π") if name not in declared}
    if constant != "C":
        meanings[CONSTANT] = Node("variable", "C")
    nodes = _read(_parser(f"written_{notation}"), text.strip())
    return Expr(tuple([meanings.get(node, node) for node in nodes]))


def parse_canonical(text: str, notation: str) -> Expr:
    """Read only the spelling that generation uses."""
    return Expr(_read(_parser(notation), text))


def _read(parser: Lark, text: str) -> _Nodes:
    """Formulas that differ only in their x_i and their functions share one pass through Lark."""
    if len(text) <= _MAX_SHARED_LENGTH:
        parts = _INTERCHANGEABLE.split(text)
        words = parts[1::2]
        parts[1::2] = ["x_1" if word[0] == "x" else "sin" for word in words]
        shape, places = _shape(parser, "".join(parts))
        if shape and len(places) == len(words):
            nodes = list(shape)
            for place, word in zip(places, words, strict=True):
                nodes[place] = OPERATOR_NODES.get(word) or Node("variable", word)
            return tuple(nodes)
    return _parse(parser, text)


@lru_cache(maxsize=2**17)
def _shape(parser: Lark, text: str) -> tuple[_Nodes, tuple[int, ...]]:
    """No nodes for a faulty text, so that the message comes from the user's own spelling."""
    try:
        nodes = _parse(parser, text)
    except ExpressionError:
        return (), ()
    return nodes, tuple(place for place, node in enumerate(nodes) if node.name in ("x_1", "sin"))


def _parse(parser: Lark, text: str) -> _Nodes:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ExpressionError(f"the formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}")
    try:
        return parser.parse(text)  # type: ignore[return-value]  # the builder returns nodes, not a Tree
    except UnexpectedInput as error:
        shown = repr(text if len(text) <= 60 else text[:57] + "...")
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise ExpressionError(f"{shown} ends too early" if text else "the formula is empty") from None
        found = error.char if isinstance(error, UnexpectedCharacters) else str(getattr(error, "token", ""))[:20]
        raise ExpressionError(f"unexpected {found!r} at column {(error.pos_in_stream or 0) + 1} of {shown}") from None


@cache
def _parser(grammar: str) -> Lark:
    return open_grammar(grammar, transformer=_Builder())


class _Builder:
    """Lark looks up one callback for each alias, and calls it as it reduces."""

    def __getattr__(self, alias: str) -> Callable[[list], _Nodes]:
        name = unqualified(alias)
        if name in BY_GRAMMAR_ALIAS:
            return partial(_operate, (OPERATOR_NODES[BY_GRAMMAR_ALIAS[name].name],))
        if name in _CALLBACKS:
            return _CALLBACKS[name]
        raise AttributeError(alias)


def _operate(head: _Nodes, operands: list[_Nodes]) -> _Nodes:
    return sum(operands, head)


def _call(children: list) -> _Nodes:
    name, *operands = children
    operator = BY_SPELLING.get(name.lower())
    if operator is None:
        raise ExpressionError(f"unknown function {name[:40]!r} at column {name.start_pos + 1}")
    if operator.arity != len(operands):
        raise ExpressionError(f"{name} takes {operator.arity} argument(s), not {len(operands)}")
    return _operate((OPERATOR_NODES[operator.name],), operands)


def _variable(children: list[Token]) -> _Nodes:
    if not (name := children[0].value).isidentifier():  # to a regular expression, ² and ½ are letters
        raise ExpressionError(f"{name[:40]!r} is not a name; write powers with ^ and fractions with /")
    return (Node("variable", name),)


def _number(children: list[Token]) -> _Nodes:
    text = children[0]
    if math.isinf(float(text)):
        raise ExpressionError(f"the number {text[:20]} is too large for a float")
    number = Node("number", text.lstrip("+-"))
    return (OPERATOR_NODES["neg"], number) if text.startswith("-") else (number,)


_CALLBACKS: dict[str, Callable[[list], _Nodes]] = {
    "start": lambda children: children[0],
    "variable": _variable,
    "constant": lambda _: (CONSTANT,),
    "call": _call,
    "number": _number,
}
