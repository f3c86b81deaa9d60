"""Turns a formula of the search into an expression in the user's own units, names and operators."""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from exprgen.expressions.definitions import array_function
from exprgen.expressions.expr import Expr
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.nodes import CONSTANT, Node, operator_node
from exprgen.expressions.operators import EVEN, ODD
from exprgen.regression.search.formulas import BRACKETS, ONE, Call, Factor, Sum, Term, call, product, total

_MOST_PAIRED = 12  # of more numbers, some pair would come near any value
_MOST_REPEATS = 8  # of a factor, in place of a power

type _Nodes = list[Node | float]  # in prefix order, with each constant as its value


class Written(NamedTuple):
    skeleton: Expr
    constants: list[float]

    def expr(self, digits: int = 17) -> Expr:
        """A large number gets an exponent, rather than zeros that look like digits."""
        nodes, own = self.skeleton.with_constants(self.constants).nodes, set(self.skeleton.nodes)
        return Expr(
            tuple(
                Node("number", f"{each.value:.{digits}g}") if each.kind == "number" and each not in own else each
                for each in nodes
            )
        )


def in_units(formula: Sum, column_scales: Sequence[float], scale: float) -> Sum:
    """From a formula of the columns over their scales. It also settles what is arbitrary: signs, phases and factors."""
    found = []
    for coefficient, factors in formula:
        coefficient, own = coefficient * scale, []
        for base, exponent, free in factors:
            if isinstance(base, Call):
                taken_out, base = _tidied(base.mapped(in_units, column_scales, 1), exponent % 1 == 0)
            else:
                taken_out = 1 / column_scales[base]
            coefficient *= np.power(taken_out, exponent, dtype=float)
            own.append(Factor(base, exponent, free))
        found.append(Term(coefficient, tuple(own)))
    return _with_plain_logs(found)


def _with_plain_logs(terms: list[Term]) -> Sum:
    """log(a + b*x) is log(a) + log(1 + b/a*x). That is better where a number stands there anyway, or they cancel."""
    plain, numbers = list[Term](), list[float]()
    for term in terms:
        match term:
            case Term(number, []):
                numbers.append(number)
            case Term(coefficient, [Factor(Call("log", [Term(lead, _), *_] as argument), 1, False)]):
                numbers.append(coefficient * np.log(abs(lead)))
                scaled = tuple(Term(np.divide(each.coefficient, abs(lead)), each.factors) for each in argument)
                plain.append(Term(coefficient, (Factor(Call("log", scaled)),)))
            case _:
                plain.append(term)
    if len(numbers) < 2:
        return tuple(terms)
    if abs(sum(numbers)) < 1e-9 * sum(map(abs, numbers)):
        return tuple(plain)
    return tuple(terms) if terms[0].factors else (Term(sum(numbers)), *plain)


def _tidied(base: Call, may_turn_sign: bool) -> tuple[float, Call]:
    """A factor, and the call that it multiplies."""
    name, argument, second = base
    if second:
        lead = abs(argument[0].coefficient) if _keeps_scale(name) and argument[0].coefficient else 1.0
        return lead, base.mapped(lambda each: tuple(Term(term.coefficient / lead, term.factors) for term in each))
    lead = next(term.coefficient for term in argument if term.factors or name == BRACKETS)
    divisor = 1.0
    if name in (BRACKETS, "abs"):
        divisor = lead if may_turn_sign else abs(lead)
    elif name in EVEN or (name in ODD and may_turn_sign):
        divisor = math.copysign(1, lead)
    terms = [Term(np.divide(coefficient, divisor), factors) for coefficient, factors in argument]
    if name in ("sin", "cos") and not terms[0].factors:
        terms[0] = Term((terms[0].coefficient + math.pi) % math.tau - math.pi)
    return abs(divisor) if name in EVEN else divisor, Call(name, tuple(terms))


def _keeps_scale(name: str) -> bool:
    """Whether f(k*a, k*b) is k*f(a, b), as for hypot and max."""
    first, second = np.array([[0.3, 1.7, -0.9, 2.3], [1.1, 0.6, 0.4, -3.1]])
    function = array_function(name)
    return np.allclose(function(3.7 * first, 3.7 * second), 3.7 * function(first, second), atol=0, equal_nan=True)


class Writer:
    """`write` gives None for a formula that the operators cannot spell. A coefficient of 1 or -1 takes no constant."""

    def __init__(
        self, names: Sequence[str], operators: Collection[str], numbers: Collection[float], prefers_repeats: bool
    ) -> None:
        self._numbers = {number: Node("number", spelling_of(number)) for number in numbers}
        self._names, self._operators, self._prefers_repeats = names, frozenset(operators), prefers_repeats
        self._pairs = _pairs_of(numbers, operators) if prefers_repeats and len(numbers) <= _MOST_PAIRED else {}
        self.plain_numbers = np.array(sorted({1, *numbers, *self._pairs} - {0}))  # these take no constant

    def write(self, formula: Sum) -> Written | None:
        nodes = [node if isinstance(node, Node) else self._numbers.get(node, node) for node in self._sum(formula)]
        skeleton = Expr(tuple(node if isinstance(node, Node) else CONSTANT for node in nodes))
        constants = [float(node) for node in nodes if not isinstance(node, Node)]
        return Written(skeleton, constants) if skeleton.operators <= self._operators else None

    def _sum(self, formula: Sum) -> _Nodes:
        # Begin with a positive term, which needs no sign, and leave the number for the end unless it is 1.
        first, *rest = sorted(formula, key=lambda term: (term.coefficient < 0, not term.factors and term != ONE))
        nodes = self._term(first)
        for coefficient, factors in rest:
            subtracts = "-" in self._operators and (coefficient < 0 or "+" not in self._operators)
            term = self._term(Term(-coefficient if subtracts else coefficient, factors))
            nodes = _applied("-" if subtracts else "+", nodes, term)
        return nodes

    def _term(self, term: Term) -> _Nodes:
        coefficient, factors = term
        if (
            coefficient < 0
            and "-" in self._operators
            and ((coefficient == -1 and factors) or -coefficient in self._numbers or -coefficient in self._pairs)
        ):
            return _applied("neg", self._term(Term(-coefficient, factors)))
        over, under = self._pairs.get(coefficient, ([coefficient], []))
        above: list[_Nodes] = [[number] for number in over if number != 1]
        below: list[_Nodes] = [[number] for number in under]
        rooted = [each for each in factors if "sqrt" in self._operators and not each.free and each.exponent % 1 == 0.5]
        for base, exponent, free in factors:
            if Factor(base, exponent, free) not in rooted:
                divides = exponent < 0 and "/" in self._operators and (exponent == -1 or not free)
                (below if divides else above).append(self._power(base, -exponent if divides else exponent))
        if rooted:
            divides = "/" in self._operators and all(each.exponent < 0 for each in rooted)
            doubled = tuple(Factor(base, exponent * (-2 if divides else 2)) for base, exponent, _ in rooted)
            (below if divides else above).append(_applied("sqrt", self._term(Term(1.0, doubled))))
        nodes = _multiplied(above or [[1.0]])
        return _applied("/", nodes, _multiplied(below)) if below else nodes

    def _power(self, base: int | Call, exponent: float) -> _Nodes:
        nodes = self._base(base)
        repeats = (self._prefers_repeats and exponent not in self._numbers) or "**" not in self._operators
        if exponent == 1 or (repeats and exponent in range(2, _MOST_REPEATS + 1)):
            return _multiplied([nodes] * int(exponent))
        return _applied("**", nodes, [exponent])

    def _base(self, base: int | Call) -> _Nodes:
        match base:
            case int():
                return [Node("variable", self._names[base])]
            case Call("exp", [Term(scale, [*rest, Factor(Call("log", inner), 1)])]) if "**" in self._operators:
                return _applied("**", self._sum(inner), self._term(Term(scale, tuple(rest))))
            case Call("exp", [Term(scale, factors)]) if "exp" not in self._operators:
                return _applied("**", [np.exp(scale)], self._term(Term(1.0, factors)))
        return _applied(base.name, *map(self._sum, base.arguments)) if base.name else self._sum(base.argument)


def _pairs_of(numbers: Collection[float], operators: Collection[str]) -> dict[float, tuple[list[float], list[float]]]:
    """Coefficients such as 2*pi and 1/3 that two numbers make: those that multiply, and those that divide."""
    usable = sorted({1, *numbers} - {0}, reverse=True)
    pairs = {a * b: ([a, b], list[float]()) for a in usable for b in usable if a <= b}
    if "/" in operators:
        pairs |= {a / b: ([a], [b]) for a in usable for b in usable}
    return {value: pair for value, pair in pairs.items() if value not in usable}


def formula_of(expr: Expr, names: Sequence[str]) -> Sum:
    """The other way round, with every constant at 1."""

    def leaf(node: Node) -> Sum:
        if node.kind == "variable":
            return (Term(1.0, (Factor(names.index(node.name)),)),)
        return (Term(node.value) if node.kind == "number" else ONE,)

    def apply(name: str, left: Sum, right: Sum = ()) -> Sum:
        match name:
            case "+":
                return total([*left, *right])
            case "-":
                return total([*left, *apply("neg", right)])
            case "neg":
                return tuple(term.times(-1) for term in left)
            case "*" | "/":
                factors = [call(BRACKETS, *left), call(BRACKETS, *right, exponent=1.0 if name == "*" else -1.0)]
            case "sqrt":
                factors = [call(BRACKETS, *left, exponent=0.5)]
            case "**" if len(right) == 1 and not right[0].factors:  # a constant, as an exponent, starts at 2
                factors = [call(BRACKETS, *left, exponent=2.0 if right == (ONE,) else right[0].coefficient)]
            case "**":
                factors = [call("exp", *apply("*", right, apply("log", left)))]
            case _:
                factors = [Factor(Call(name, left, right))]
        return total([product(1.0, factors)])

    return expr.fold(leaf, apply)


def _applied(name: str, *operands: _Nodes) -> _Nodes:
    return [operator_node(name), *(node for operand in operands for node in operand)]


def _multiplied(factors: list[_Nodes]) -> _Nodes:
    return reduce(lambda left, right: _applied("*", left, right), factors)
