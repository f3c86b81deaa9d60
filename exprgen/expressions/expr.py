"""An expression: its text, its values and its export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from exprgen.errors import ExpressionError
from exprgen.expressions.definitions import array_function, definition
from exprgen.expressions.nodes import OPERATOR_NODES, Node, fold
from exprgen.expressions.operators import ATOM, CHAIN_OF, POWER, SIGN, SUM

if TYPE_CHECKING:
    import numpy as np
    import sympy
    from numpy.typing import ArrayLike


@dataclass(frozen=True, slots=True, repr=False)
class Expr:
    nodes: tuple[Node, ...]

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def variables(self) -> tuple[str, ...]:
        """In order of first appearance."""
        return tuple(dict.fromkeys([node.name for node in self.nodes if node.kind == "variable"]))

    @property
    def operators(self) -> frozenset[str]:
        """As a task would list them."""
        return frozenset([definition(node.name).listed_as for node in self.nodes if node.arity])

    @property
    def numbers(self) -> frozenset[float]:
        return frozenset([node.value for node in self.nodes if node.kind == "number"])

    @property
    def constant_count(self) -> int:
        return sum(node.kind == "constant" for node in self.nodes)

    def fold[T](self, leaf: Callable[[Node], T], apply: Callable[..., T]) -> T:
        return fold(self.nodes, leaf, apply)

    def end_of_part(self, start: int) -> int:
        """The place after the last node of the subexpression that begins at `start`."""
        due = 1
        while due:
            due, start = due + self.nodes[start].arity - 1, start + 1
        return start

    def infix(self) -> str:
        return self.fold(lambda node: (node.name, ATOM), _write_infix)[0]

    def prefix(self) -> str:
        return " ".join(["* -1" if node.arity and node.name == "neg" else node.name for node in self.nodes])

    def key(self) -> str:
        """Equal for expressions that differ only in the order and grouping of a sum's or a product's operands."""
        return _write_chain(self.fold(lambda node: ("", [node.name]), _join_chains))

    def renamed(self, names: Mapping[str, str]) -> Expr:
        """A copy with other names for some of the variables, or for the constant."""
        return Expr(
            tuple(
                [
                    Node(node.kind, names.get(node.name, node.name)) if node.kind in ("variable", "constant") else node
                    for node in self.nodes
                ]
            )
        )

    def with_constants(self, constants: Sequence[float]) -> Expr:
        """A copy with numbers in place of the constants, from left to right."""
        values = iter(self._one_per_constant(constants))
        nodes: list[Node] = []
        for node in self.nodes:
            if node.kind == "constant":
                value = float(next(values))
                if value < 0:
                    nodes.append(OPERATOR_NODES["neg"])
                node = Node("number", repr(abs(value)).removesuffix(".0"))
            nodes.append(node)
        return Expr(tuple(nodes))

    def evaluate(self, values: Mapping[str, ArrayLike], constants: Sequence[ArrayLike] | None = None) -> np.ndarray:
        """Vectorised, in float64: NaN or inf outside the domain. Constants count from the left and default to 1."""
        import numpy as np

        if missing := [name for name in self.variables if name not in values]:
            raise ExpressionError(f"no values given for {', '.join(missing)}")
        unused = [1.0] * self.constant_count if constants is None else self._one_per_constant(constants)

        def leaf(node: Node) -> np.ndarray:
            if node.kind == "variable":
                return np.asarray(values[node.name], dtype=float)
            return np.asarray(unused.pop() if node.kind == "constant" else node.value, dtype=float)

        try:
            with np.errstate(all="ignore"):
                result = self.fold(leaf, lambda name, *operands: array_function(name)(*operands))
            shape = np.broadcast_shapes(result.shape, *(np.shape(values[name]) for name in values))
        except ExpressionError:
            raise
        except (TypeError, ValueError) as error:
            raise ExpressionError(f"values must be numeric arrays of one shape: {error}") from None
        return np.array(np.broadcast_to(result, shape))

    def sympy(self) -> sympy.Expr:
        """Each constant is a symbol of its own: C_1, C_2, ... from the left."""
        from exprgen.expressions.symbolic import to_sympy  # SymPy takes a while to load

        return to_sympy(self.nodes)

    def latex(self) -> str:
        import sympy

        return str(sympy.latex(self.sympy()))

    def __str__(self) -> str:
        return self.infix()

    def __repr__(self) -> str:
        return f"Expr({self.infix()!r})"

    def _repr_latex_(self) -> str:
        return f"${self.latex()}$"

    def _one_per_constant[T](self, constants: Sequence[T]) -> list[T]:
        if len(constants) != self.constant_count:
            raise ExpressionError(f"{self} has {self.constant_count} constants, but {len(constants)} were given")
        return list(constants)


def _write_infix(name: str, left: tuple[str, int], right: tuple[str, int] | None = None) -> tuple[str, int]:
    """Operands and result are pairs of a text and the precedence of its outermost operator."""
    precedence = definition(name).precedence
    text, binding = left
    if precedence == ATOM:
        return f"{name}({text})" if right is None else f"{name}({text}, {right[0]})", ATOM
    if binding < precedence or (binding == precedence and precedence in (SIGN, POWER)):
        text = f"({text})"
    if right is None:
        return f"-{text}", SIGN
    right_text = f"({right[0]})" if right[1] <= precedence or right[1] == SIGN else right[0]
    return (f"{text} {name} {right_text}" if precedence == SUM else f"{text}{name}{right_text}"), precedence


_Chain = tuple[str, list[str]]  # "+" or "*" with its operands, or "" with one finished text


def _write_chain(chain: _Chain) -> str:
    return f"({chain[0].join(sorted(chain[1]))})" if chain[0] else chain[1][0]


def _join_chains(name: str, *operands: _Chain) -> _Chain:
    kind = CHAIN_OF.get(name)
    if kind is None:
        return "", [f"{name}({','.join(map(_write_chain, operands))})"]
    left, right = operands
    members = left[1] if left[0] == kind else [_write_chain(left)]
    if name != kind:
        return kind, [*members, name + _write_chain(right)]
    return kind, members + (right[1] if right[0] == kind else [_write_chain(right)])
