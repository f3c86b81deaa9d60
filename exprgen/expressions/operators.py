"""The one table of built-in operators."""

from typing import NamedTuple

SUM, PRODUCT, SIGN, POWER, ATOM = range(5)


class Definition(NamedTuple):
    name: str
    arity: int
    precedence: int
    numpy: str
    sympy: str  # a function of sympy, or for the arithmetic operators one of Python's operator module
    grammar_alias: str = "call"  # what the files in grammars/ call its rule
    aliases: tuple[str, ...] = ()  # other spellings

    @property
    def listed_as(self) -> str:
        """A task that lists subtraction also allows negation."""
        return "-" if self.name == "neg" else self.name


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

OPERATORS = {
    operator.name: operator
    for operator in (
        Definition("+", 2, SUM, "add", "add", "add", ("add",)),
        Definition("-", 2, SUM, "subtract", "sub", "subtract", ("sub",)),
        Definition("*", 2, PRODUCT, "multiply", "mul", "multiply", ("mul",)),
        Definition("/", 2, PRODUCT, "divide", "truediv", "divide", ("div",)),
        Definition("**", 2, POWER, "power", "pow", "power", ("pow", "^")),
        Definition("neg", 1, SIGN, "negative", "neg", "negate"),
        Definition("abs", 1, ATOM, "abs", "Abs"),
        Definition("exp", 1, ATOM, "exp", "exp"),
        Definition("log", 1, ATOM, "log", "log", aliases=("ln",)),
        Definition("sqrt", 1, ATOM, "sqrt", "sqrt", "root"),
        *(Definition(name, 1, ATOM, name, name) for name in _TRIGONOMETRIC),
        *(
            Definition(f"a{name}", 1, ATOM, f"arc{name}", f"a{name}", aliases=(f"arc{name}",))
            for name in _TRIGONOMETRIC
        ),
    )
}
LISTABLE = tuple(sorted({operator.listed_as for operator in OPERATORS.values()}))
FUNCTIONS = frozenset(name for name, operator in OPERATORS.items() if operator.precedence == ATOM)
BINARY = frozenset(name for name, operator in OPERATORS.items() if operator.arity == 2)
CHAIN_OF = {"+": "+", "-": "+", "*": "*", "/": "*"}  # a - b counts as a sum, and a/b as a product
ODD = frozenset({"sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh"})  # f(-x) is -f(x)
EVEN = frozenset({"cos", "cosh", "abs"})  # f(-x) is f(x)
SEARCHED_BY_DEFAULT = ("+", "-", "*", "/", "**", "sin", "cos", "exp", "log", "sqrt")
BY_GRAMMAR_ALIAS = {
    operator.grammar_alias: operator for operator in OPERATORS.values() if operator.grammar_alias != "call"
}
BY_SPELLING = {spelling: operator for operator in OPERATORS.values() for spelling in (operator.name, *operator.aliases)}
