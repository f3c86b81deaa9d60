"""Text to trees, through the Lark grammars and never by evaluation."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial

from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from exprgen.errors import ExpressionError, quoted
from exprgen.expressions.definitions import definition, own_among
from exprgen.expressions.expr import Expr
from exprgen.expressions.lark_files import open_grammar, unqualified
from exprgen.expressions.nodes import CONSTANT, OPERATOR_NODES, Node, constant_name, operator_node
from exprgen.expressions.notations import check_notation
from exprgen.expressions.operators import BY_GRAMMAR_ALIAS, BY_SPELLING, FUNCTIONS
from exprgen.expressions.own_operator import Operator

MAX_FORMULA_LENGTH = 20_000

_MAX_SHARED_LENGTH = 200
_INTERCHANGEABLE = re.compile(rf"\b(x_[1-9][0-9]*\b|(?:{'|'.join(sorted(FUNCTIONS))})(?=\())")

_Nodes = tuple[Node, ...]
_PI = Node("number", "pi")


def parse(text: str, notation: str = "infix", *, vars: Collection[str] | None = None, ops: Iterable[str] = ()) -> Expr:
    """Read a formula as people write it. `C` is the constant and `pi` the number, unless `vars` names them.

    It may use every built-in operator, and each `Operator` among `ops`.
    """
    check_notation(notation)
    own = own_among([ops] if isinstance(ops, str) else ops or ())
    return _parse_written(_parser(f"written_{notation}", own), text, vars)


def parse_with_holes(text: str, vars: Collection[str], ops: Iterable[str]) -> Expr:
    """Infix, where `?` or `?(x, y)` may stand for an operand. A hole's name is its text."""
    return _parse_written(_parser("written_template", own_among(ops)), text, vars)


def parse_canonical(text: str, notation: str) -> Expr:
    """Read only the spelling that generation uses."""
    return Expr(_read(_parser(notation), text))


def parse_for_task(text: str, notation: str, vars: Collection[str], ops: Iterable[str], half_is_number: bool) -> Expr:
    """As `parse`. But where 0.5 is among a task's numbers, the prefix `** a 0.5` is a power and no `sqrt`."""
    return _parse_written(_parser(f"written_{notation}", own_among(ops), half_is_number), text, vars)


def _parse_written(parser: Lark, text: str, vars: Collection[str] | None) -> Expr:
    if not isinstance(text, str):
        raise ExpressionError(f"a formula must be text, not {type(text).__name__}")
    declared = (vars,) if isinstance(vars, str) else tuple(() if vars is None else vars)
    constant = constant_name(declared)
    meanings = {Node("variable", constant): Node("constant", constant)}
    meanings |= {Node("variable", name): _PI for name in ("pi", "π") if name not in declared}
    if constant != "C":
        meanings[CONSTANT] = Node("variable", "C")
    return Expr(tuple([meanings.get(node, node) for node in _read(parser, text.strip())]))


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
        shown = quoted(text)
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise ExpressionError(f"{shown} ends too early" if text else "the formula is empty") from None
        found = error.char if isinstance(error, UnexpectedCharacters) else str(getattr(error, "token", ""))[:20]
        raise ExpressionError(f"unexpected {found!r} at column {(error.pos_in_stream or 0) + 1} of {shown}") from None


@lru_cache(maxsize=64)
def _parser(grammar: str, own: tuple[Operator, ...] = (), half_is_number: bool = False) -> Lark:
    # Prefix has no brackets to tell a function from a variable, so its grammar needs the names. They are plain words.
    rules = [
        f"%extend expression: OWN_{index}{' _SPACE expression' * name.arity} -> call\nOWN_{index}.2: /{name}\\b/\n"
        for index, name in enumerate(own if grammar == "written_prefix" else ())
    ]
    return open_grammar(grammar, more_rules="".join(rules), transformer=_Builder(own, half_is_number))


class _Builder:
    """Lark looks up one callback for each alias, and calls it as it reduces."""

    def __init__(self, own: tuple[Operator, ...], half_is_number: bool) -> None:
        self._callbacks = _CALLBACKS | {"call": partial(_call, {str(name): name for name in own})}
        for alias, operator in BY_GRAMMAR_ALIAS.items():
            self._callbacks[alias] = partial(_operate, (OPERATOR_NODES[operator.name],))
        if half_is_number:
            self._callbacks["root"] = lambda operands: (OPERATOR_NODES["**"], *operands[0], Node("number", "0.5"))

    def __getattr__(self, alias: str) -> Callable[[list], _Nodes]:
        if (name := unqualified(alias)) in self._callbacks:
            return self._callbacks[name]
        raise AttributeError(alias)


def _operate(head: _Nodes, operands: list[_Nodes]) -> _Nodes:
    return sum(operands, head)


def _call(own: dict[str, Operator], children: list) -> _Nodes:
    name, *operands = children
    operator = definition(own[name]) if name in own else BY_SPELLING.get(name.lower())
    if operator is None:
        raise ExpressionError(f"unknown function {name[:40]!r} at column {name.start_pos + 1}")
    if operator.arity != len(operands):
        raise ExpressionError(f"{name} takes {operator.arity} argument(s), not {len(operands)}")
    return _operate((operator_node(operator.name),), operands)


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
    "hole": lambda children: (Node("hole", children[0].value),),
    "number": _number,
}
