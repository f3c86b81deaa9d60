"""A task's limits on shape, as a rule that the engine runs beside the grammar.

The grammar settles what is well formed. This only counts, and follows which operators are open.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from exprgen.errors import TaskError
from exprgen.expressions.narrowing import terminal_of
from exprgen.expressions.operators import ATOM, BINARY, FUNCTIONS, OPERATORS, POWER
from exprgen.expressions.task import Task

_UNLIMITED = 10**9
_MAX_REMEMBERED = 200_000
_BRACKET = -1
_BINARY_TERMINALS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "OVER": "/", "POWER": "**"}
_OPERATOR_TERMINALS = _BINARY_TERMINALS | {"SIGN": "neg"} | {terminal_of(name): name for name in FUNCTIONS}
_FILLERS = ("BEGIN", "SPACE")
_ENDS = ("END", "$END")
_LISTED = sorted({operator.listed_as for operator in OPERATORS.values()})
_BIT = {name: 1 << _LISTED.index(operator.listed_as) for name, operator in OPERATORS.items()}


class Frame(NamedTuple):
    """An open operator or bracket. Sets of operators are bit masks."""

    rank: int  # infix: its precedence; prefix: the operands it still lacks
    holds: int  # the operators in it so far
    bans: int  # the operators that may not come inside it
    undecided: str = ""  # prefix: * may yet prove a negation, and ** a root


class Shape(NamedTuple):
    frames: tuple[Frame, ...]
    operand: int | None  # the operators in the operand just finished; None while one is due
    nodes: int  # still allowed
    constants: int
    missing: int  # required variables not yet used, as a bit mask


class Limits(ABC):
    def __init__(self, task: Task) -> None:
        self._task = task
        self._variables = [terminal_of(name) for name in task.model_vars]
        self._leaves = {"CONSTANT": 0} | {name: 1 << index for index, name in enumerate(self._variables)}
        self._longest = max(map(len, self._variables))
        self._unlisted = sum(1 << index for index, name in enumerate(_LISTED) if name not in task.ops)
        self._inside = dict.fromkeys(OPERATORS, 0)
        for key, inner in task.forbid_inside:
            for name in OPERATORS:
                self._inside[name] |= sum(_BIT[banned] for banned in inner) * (OPERATORS[name].listed_as == key)
        # An operand's contents matter only to an operator that can come after it.
        self._watched = 0
        for name in self._late_operators:
            self._watched |= self._inside[name]
        # An operator that no ban touches can join the missing variables anywhere. Trying all would be exponential.
        touched = {name for key, inner in task.forbid_inside for name in (key, *inner)}
        free = [
            [terminal for terminal in tier if _BINARY_TERMINALS[terminal] in set(task.ops) - touched]
            for tier in self._joiner_tiers
        ]
        self._free_joiners = next(filter(None, free), [])
        constants = _UNLIMITED if task.max_constants is None else task.max_constants
        missing = (1 << len(task.vars)) - 1 if task.require_vars else 0
        self.start = Shape((), None, task.max_nodes or _UNLIMITED, constants * task.constant, missing)
        self.step = lru_cache(_MAX_REMEMBERED)(self._step)
        self.close = lru_cache(_MAX_REMEMBERED)(self._close)
        self.viable = lru_cache(_MAX_REMEMBERED)(self._has_ending)

    def __reduce__(self) -> tuple:
        return type(self), (self._task,)

    def surplus(self, shape: Shape) -> int:
        return (self._due(shape)[1] + shape.missing.bit_count()) * (self._longest + len(" + ()"))

    def _step(self, shape: Shape, terminal: str) -> Shape | None:
        return self._checked(shape, terminal, closing=False)

    def _close(self, shape: Shape, terminal: str) -> Shape | None:
        if terminal not in (*_FILLERS, *_ENDS) and terminal not in self._closers(shape):
            return None
        after = self._checked(shape, terminal, closing=True)
        return after and self._clipped(after)

    def _checked(self, shape: Shape, terminal: str, closing: bool) -> Shape | None:
        if terminal in _FILLERS or terminal in _ENDS:
            return None if terminal in _ENDS and shape.missing else shape
        after = self._read(shape, terminal, closing)
        return after if after and self.viable(self._clipped(after)) else None

    def _has_ending(self, shape: Shape) -> bool:
        pending, seen = [shape], {shape}
        while pending:
            shape = pending.pop()
            least, most = self._due(shape)
            if shape.nodes < least + 2 * max(0, shape.missing.bit_count() - most):
                continue
            if not shape.missing and not most:
                return True
            for terminal in reversed(list(self._closers(shape))):
                if (after := self._read(shape, terminal, True)) and after not in seen:
                    seen.add(after)
                    pending.append(after)
        return False

    def _clipped(self, shape: Shape) -> Shape:
        """Allowances beyond what any ending uses make no difference, so such shapes can share their answers."""
        due = self._due(shape)[1]
        nodes = min(shape.nodes, due + 2 * shape.missing.bit_count())
        return Shape(shape.frames, shape.operand, nodes, min(shape.constants, due), shape.missing)

    def _closing_leaves(self, shape: Shape) -> Iterator[str]:
        """Variables are alike to every limit, so one stands for all."""
        yield self._variables[max(0, (shape.missing & -shape.missing).bit_length() - 1)]
        if not shape.missing:
            yield "CONSTANT"

    def _with_leaf(self, shape: Shape, terminal: str, frames: tuple[Frame, ...], operand: int | None) -> Shape | None:
        constants = shape.constants - (terminal == "CONSTANT")
        return (
            None
            if constants < 0
            else Shape(frames, operand, shape.nodes - 1, constants, shape.missing & ~self._leaves[terminal])
        )

    def _open(self, frames: tuple[Frame, ...], name: str, rank: int, earlier: int = 0) -> tuple[Frame, ...] | None:
        """`frames` with the operator on top, unless it is banned here or bans something in its `earlier` operand."""
        bans = self._bans(frames)
        if _BIT[name] & bans or earlier & self._inside[name]:
            return None
        return (*frames, Frame(rank, (earlier | _BIT[name]) & self._watched, bans | self._inside[name]))

    def _bans(self, frames: tuple[Frame, ...]) -> int:
        return frames[-1].bans if frames else self._unlisted

    _late_operators: frozenset[str]
    _joiner_tiers: tuple[tuple[str, ...], ...]  # those that tend to share a token with their neighbour come first

    @abstractmethod
    def _read(self, shape: Shape, terminal: str, closing: bool) -> Shape | None: ...

    @abstractmethod
    def _due(self, shape: Shape) -> tuple[int, int]:
        """The least and the most leaves that the open operators still lack."""

    @abstractmethod
    def _closers(self, shape: Shape) -> Iterator[str]:
        """The terminals that a short ending may go on with."""


class InfixLimits(Limits):
    _late_operators = BINARY
    _joiner_tiers = (("OVER", "TIMES"), ("PLUS",), ("MINUS",), ("POWER",))

    def _read(self, shape: Shape, terminal: str, closing: bool) -> Shape | None:
        frames, operand = shape.frames, shape.operand or 0
        if terminal in self._leaves:
            return self._with_leaf(shape, terminal, frames, 0)
        if terminal == "OPEN":
            return shape._replace(frames=(*frames, Frame(_BRACKET, 0, self._bans(frames))))
        name = _OPERATOR_TERMINALS.get(terminal)
        rank = 0 if name is None else OPERATORS[name].precedence
        if shape.operand is not None:
            while frames and frames[-1].rank >= rank + (rank == POWER):  # ** groups to the right
                frames, operand = frames[:-1], operand | frames[-1].holds
        if name is None:
            return shape._replace(frames=frames[:-1], operand=operand) if frames else None
        opened = self._open(frames, name, rank, operand)
        if opened is None:
            return None
        matters = self._watched or rank == ATOM or self._inside[name]
        return Shape(opened if matters else frames, None, shape.nodes - 1, shape.constants, shape.missing)

    def _due(self, shape: Shape) -> tuple[int, int]:
        return (1, 1) if shape.operand is None else (0, 0)

    def _closers(self, shape: Shape) -> Iterator[str]:
        if shape.operand is not None:
            yield from (self._free_joiners or _BINARY_TERMINALS) if shape.missing else ()
            yield "CLOSE"
        elif shape.frames and shape.frames[-1].rank == ATOM:
            yield "OPEN"
        else:
            yield from self._closing_leaves(shape)
            # Bans among binary operators can leave (a + b)*(c + d) as the only way to use every variable.
            brackets = 0 if self._free_joiners else shape.missing.bit_count() - 1
            if (
                brackets > 0
                and [frame.rank for frame in shape.frames[-brackets:]] != [_BRACKET] * brackets
                and not self.close(shape, next(self._closing_leaves(shape)))
            ):
                yield "OPEN"


class PrefixLimits(Limits):
    _late_operators = frozenset({"**", "sqrt"})
    _joiner_tiers = (("PLUS",), ("OVER",), ("MINUS",), ("TIMES",), ("POWER",))

    def _read(self, shape: Shape, terminal: str, closing: bool) -> Shape | None:
        frames: tuple[Frame, ...] | None = shape.frames
        if frames and frames[-1].undecided and (frames[-1].undecided == "*" or frames[-1].rank == 1):
            name = {"MINUS_ONE": "neg", "HALF": "sqrt"}.get(terminal, frames[-1].undecided)
            if name not in {"*": ("*", "neg"), "**": ("**", "sqrt")}[frames[-1].undecided]:
                return None
            frames = self._open(frames[:-1], name, 2 if name == "*" else 1, frames[-1].holds)
        elif terminal in ("MINUS_ONE", "HALF"):
            return None
        if frames is None or shape.operand is not None:
            return None
        if terminal == "MINUS_ONE":
            return shape._replace(frames=frames)
        if terminal == "HALF" or terminal in self._leaves:
            frames = _after_operand(frames)
            operand = None if frames else 0
            return (
                shape._replace(frames=frames, operand=operand)
                if terminal == "HALF"
                else self._with_leaf(shape, terminal, frames, operand)
            )
        name = _OPERATOR_TERMINALS[terminal]
        if name in ("*", "**") and not closing:
            frames = (*frames, Frame(2, 0, self._bans(frames), name))
        else:
            frames = self._open(frames, name, OPERATORS[name].arity)
        return frames and shape._replace(frames=frames, nodes=shape.nodes - 1)  # type: ignore[return-value]

    def _due(self, shape: Shape) -> tuple[int, int]:
        most = (shape.operand is None) + sum([frame.rank - 1 for frame in shape.frames])
        return most - sum(
            [bool(frame.undecided) and (frame.rank == 2 or frame is shape.frames[-1]) for frame in shape.frames]
        ), most

    def _closers(self, shape: Shape) -> Iterator[str]:
        if shape.operand is None:
            missing, (least, most) = shape.missing.bit_count(), self._due(shape)
            yield from () if self._free_joiners and missing > most else self._closing_leaves(shape)
            yield from ("MINUS_ONE", "HALF")
            yield from (self._free_joiners or _BINARY_TERMINALS) if missing > least else ()


def _after_operand(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    holds = 0
    while frames and frames[-1].rank == 1:
        frames, holds = frames[:-1], holds | frames[-1].holds
    return (*frames[:-1], frames[-1]._replace(rank=1, holds=frames[-1].holds | holds)) if frames else ()


def limits_of(task: Task, notation: str) -> Limits | None:
    return (InfixLimits if notation == "infix" else PrefixLimits)(task) if task.has_limits else None


def check_feasible(task: Task) -> None:
    """Only require_vars can clash: without it a lone variable meets every limit."""
    count = len(task.vars)
    if count > 1 and BINARY.isdisjoint(task.ops):
        raise TaskError(f"require_vars needs a binary operator to join {count} variables, and ops has none")
    if task.max_nodes is not None and task.max_nodes < 2 * count - 1:
        raise TaskError(
            f"require_vars with {count} variables needs {2 * count - 1} nodes, but max_nodes is {task.max_nodes}"
        )
    limits = PrefixLimits(task)
    if not limits.viable(limits.start):
        raise TaskError(f"forbid_inside leaves no way to join the {count} variables that require_vars asks for")
