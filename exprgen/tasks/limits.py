"""A task's limits on shape, as a `Condition` that the engine runs beside the grammar.

The grammar settles what is well formed. This only counts, and follows which operators are open. What differs between
the notations is in infix_limits.py and prefix_limits.py.

A *short ending* adds only what is still owed: the operands that open operators lack, closing brackets, and each missing
variable with an operator to join it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from exprgen.expressions.definitions import own_among
from exprgen.expressions.operators import FUNCTIONS, LISTABLE
from exprgen.expressions.own_operator import Operator
from exprgen.tasks.ending_search import MAX_REMEMBERED, EndingSearch

Bans = tuple[tuple[str, tuple[str, ...]], ...]  # an operator, and those that may not stand inside it


def terminal_of(symbol: str) -> str:
    """The terminal of one variable, number or function, in the grammar of a task with limits."""
    if isinstance(symbol, Operator) or symbol[0].isdigit():  # Lark's names have no case, points or signs
        return f"SPELT_{symbol.encode().hex().upper()}"
    return symbol.upper()


BINARY_TERMINALS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "OVER": "/", "POWER": "**"}
FILLERS = ("BEGIN", "SPACE")
ENDS = ("END", "$END")

_UNLIMITED = 10**9
_MARKS = ("OPEN", "CLOSE", "COMMA", "MINUS_ONE", "HALF")

# The most bytes that a short ending spends on one leaf besides its name. A leaf needs at most one operator to join it
# and one pair of brackets, and no infix operator is longer than " + " ("**" has no spaces). Prefix needs less:
# "** " and a space.
_BYTES_ROUND_A_LEAF = len(" + ()")


class TaskLimits(NamedTuple):
    """The parts of a `Task` that bear on an expression's shape, with the variables named as the model sees them."""

    variables: tuple[str, ...]
    ops: tuple[str, ...]
    numbers: tuple[str, ...]
    max_nodes: int | None
    max_constants: int | None
    require_vars: bool
    forbid_inside: Bans
    half_is_number: bool = False
    alike: tuple[int, ...] = ()  # bit masks of variables that cost the same to write, and may stand in the same places

    @property
    def has_roots(self) -> bool:
        """Whether the prefix `** a 0.5` is a way to write `sqrt a`."""
        return "sqrt" in self.ops and not self.half_is_number


class Doubt(IntEnum):
    """In prefix notation `* -1 a` is a negation and `** a 0.5` a root, so these two operators begin undecided."""

    PRODUCT_OR_NEGATION = 1
    POWER_OR_ROOT = 2


class OpenOperator(NamedTuple):
    """An operator or bracket that has not yet got all its operands. Sets of operators are bit masks."""

    holds: int  # the operators in it so far
    bans: int  # the operators that may not come inside it
    precedence: int = 0  # infix only
    lacking: int = 0  # the operands to come: in prefix with the one being written, in infix after a comma
    doubt: Doubt | None = None  # prefix only


Nesting = tuple[OpenOperator, ...]  # outermost first


class Shape(NamedTuple):
    """The condition's memory of an expression so far."""

    nesting: Nesting
    operand: int | None  # the operators in the operand just finished; None while one is due
    nodes: int  # still allowed
    constants: int  # still allowed
    missing: int  # required variables not yet used, as a bit mask


class Limits(ABC):
    _late_operators: frozenset[str]  # those that become known only after an operand of theirs has been read
    _joiner_tiers: tuple[tuple[str, ...], ...]  # those that tend to share a token with their neighbour come first

    def __init__(self, limits: TaskLimits) -> None:
        self._limits = limits
        self._variables = [terminal_of(name) for name in limits.variables]
        self.leaves = dict.fromkeys(["CONSTANT", *map(terminal_of, limits.numbers)], 0)
        self.leaves |= {name: 1 << index for index, name in enumerate(self._variables)}
        self.short_leaves = ["CONSTANT", *map(terminal_of, sorted(limits.numbers, key=len)[:1])]
        self.bytes_a_leaf = max(map(len, self._variables)) + _BYTES_ROUND_A_LEAF
        own = own_among(limits.ops)
        self._operators = BINARY_TERMINALS | {"SIGN": "neg"} | {terminal_of(name): name for name in (*FUNCTIONS, *own)}
        self._bit = {name: 1 << index for index, name in enumerate((*LISTABLE, *own))}
        self._unlisted = sum(bit for name, bit in self._bit.items() if name not in limits.ops)
        self._banned_inside = dict.fromkeys(self._bit, 0)
        self._banned_inside |= {key: sum(self._bit[name] for name in inner) for key, inner in limits.forbid_inside}
        self._bit["neg"], self._banned_inside["neg"] = self._bit["-"], self._banned_inside["-"]
        # An operand's contents matter only to an operator that can come after it.
        self._watched = 0
        for name in self._late_operators:
            self._watched |= self._banned_inside[name]
        # An operator that no ban touches can join the missing variables anywhere. Trying all would be exponential.
        untouched = set(limits.ops) - {name for key, inner in limits.forbid_inside for name in (key, *inner)}
        free = [
            [terminal for terminal in tier if BINARY_TERMINALS[terminal] in untouched] for tier in self._joiner_tiers
        ]
        self.free_joiners = next(filter(None, free), [])
        constants = _UNLIMITED if limits.max_constants is None else limits.max_constants
        missing = (1 << len(limits.variables)) - 1 if limits.require_vars else 0
        bits = [[bit for bit in self.leaves.values() if bit & kind] for kind in limits.alike]
        self._firsts = [(sum(own), [0, *accumulate(own)]) for own in bits]
        self.start = Shape((), None, limits.max_nodes or _UNLIMITED, constants, missing)
        self.step = lru_cache(MAX_REMEMBERED)(self._step)
        self.step_in_ending = lru_cache(MAX_REMEMBERED)(self._step_in_ending)
        self._in_ending = lru_cache(MAX_REMEMBERED)(lambda shape: {*FILLERS, *ENDS, *self.ending_terminals(shape)})
        self.has_ending = EndingSearch(self._verdict, self._onward)

    def __reduce__(self) -> tuple:
        return type(self), (self._limits,)

    def surplus(self, shape: Shape) -> int:
        """A short ending writes one leaf at most for each that is due, and one for each missing variable.

        The brackets that are open already are part of the grammar's shortest ending, so they add nothing.
        """
        _, most_due = self.leaves_due(shape)
        return (most_due + shape.missing.bit_count()) * self.bytes_a_leaf

    def knows(self, terminal: str) -> bool:
        """False for a number that the task does not list."""
        return terminal in self.leaves or terminal in self._operators or terminal in _MARKS

    def _step(self, shape: Shape, terminal: str) -> Shape | None:
        return self._checked(shape, terminal, in_ending=False)

    def _step_in_ending(self, shape: Shape, terminal: str) -> Shape | None:
        if terminal not in self._in_ending(shape):
            return None
        after = self._checked(shape, terminal, in_ending=True)
        return after and self.clipped(after)

    def _checked(self, shape: Shape, terminal: str, in_ending: bool) -> Shape | None:
        """The shape after a terminal, if the limits can still be met from there."""
        if terminal in FILLERS or terminal in ENDS:
            return None if terminal in ENDS and shape.missing else shape
        after = self.read(shape, terminal, in_ending)
        return after if after and self.has_ending(self.clipped(after)) else None

    def _verdict(self, shape: Shape) -> bool | None:
        least, most = self.leaves_due(shape)
        # A missing variable that no open operator has room for takes two nodes: itself and its joiner.
        if shape.nodes < least + 2 * max(0, shape.missing.bit_count() - most):
            return False
        return True if not shape.missing and not most else None

    def _onward(self, shape: Shape) -> Iterator[Shape]:
        afters = (self.read(shape, terminal, in_ending=True) for terminal in self.ending_terminals(shape))
        return map(self.clipped, filter(None, afters))

    def clipped(self, shape: Shape, spare: int = 0, outside: int = 0) -> Shape:
        """Allowances beyond what any short ending uses make no difference, so such shapes can share their answers.

        A template needs `spare` nodes of its own, and the first `outside` entries of the nesting as they are.
        """
        due = self.leaves_due(shape)[1] + spare
        nodes = min(shape.nodes, due + 2 * shape.missing.bit_count())
        missing = shape.missing
        for kind, firsts in self._firsts:  # of variables that are alike, it matters only how many are missing
            missing = missing & ~kind | firsts[(missing & kind).bit_count()]
        nesting = shape.nesting
        if not self._watched and len(nesting) > outside + 1:
            nesting = (*nesting[:outside], *filter(self._outlasts_inner, nesting[outside:-1]), nesting[-1])
        return Shape(nesting, shape.operand, nodes, min(shape.constants, due), missing)

    def _ending_leaves(self, shape: Shape) -> Iterator[str]:
        """Variables are alike to every limit, so one stands for all: the first that is missing, if any is."""
        lowest_bit = shape.missing & -shape.missing
        yield self._variables[max(0, lowest_bit.bit_length() - 1)]
        if not shape.missing:
            yield from self.short_leaves

    def _with_leaf(self, shape: Shape, terminal: str, nesting: Nesting, operand: int | None) -> Shape | None:
        constants = shape.constants - (terminal == "CONSTANT")
        if constants < 0:
            return None
        return Shape(nesting, operand, shape.nodes - 1, constants, shape.missing & ~self.leaves[terminal])

    def _open(
        self, nesting: Nesting, name: str, earlier: int, *, precedence: int = 0, lacking: int = 0
    ) -> Nesting | None:
        """`nesting` with the operator on top, unless it is banned here or bans something in its `earlier` operand."""
        bans, own_bans = self._bans(nesting), self._banned_inside[name]
        if self._bit[name] & (bans | self._unlisted) or earlier & own_bans:
            return None
        holds = (earlier | self._bit[name]) & self._watched
        return (*nesting, OpenOperator(holds, bans | own_bans, precedence, lacking))

    def _bans(self, nesting: Nesting) -> int:
        return nesting[-1].bans if nesting else 0

    @abstractmethod
    def read(self, shape: Shape, terminal: str, in_ending: bool) -> Shape | None:
        """The shape after a terminal, or None if that breaks a limit at once."""

    @abstractmethod
    def _outlasts_inner(self, entry: OpenOperator) -> bool:
        """False if an ending can forget it: it closes along with the next entry in, which has its bans too."""

    @abstractmethod
    def leaves_due(self, shape: Shape) -> tuple[int, int]:
        """The least and the most leaves that the open operators still lack."""

    @abstractmethod
    def ending_terminals(self, shape: Shape) -> Iterator[str]:
        """The terminals that a short ending may go on with."""
