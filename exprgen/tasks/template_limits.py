"""A template together with the other limits, as a `Condition`.

After `x*` in the template `?*sin(?)`, the `*` may be the template's or part of the first hole. So the memory is a set
of *readings*, each of which knows its place in the template. limits.py does the counting for each.

A short ending writes the rest of the template. It gives each hole one leaf, or else all the missing variables that no
later hole can take.
"""

from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import combinations
from operator import or_
from typing import NamedTuple

from exprgen.expressions.definitions import definition
from exprgen.expressions.literals import spelling_of
from exprgen.expressions.operators import ATOM
from exprgen.expressions.template import Template
from exprgen.tasks.ending_search import MAX_REMEMBERED, EndingSearch
from exprgen.tasks.infix_limits import InfixLimits
from exprgen.tasks.limits import BINARY_TERMINALS, ENDS, FILLERS, Shape, TaskLimits, terminal_of
from exprgen.tasks.prefix_limits import PrefixLimits
from exprgen.tasks.template_pieces import Hole, Piece, pieces_of

LIMITS_IN = {"infix": InfixLimits, "prefix": PrefixLimits}


class Reading(NamedTuple):
    shape: Shape
    place: int  # of the piece that comes next, or of the hole that is being written
    outside: int = 0  # how many entries of the shape's nesting were open when the hole began
    brackets: int = 0  # open within the hole; infix only


type Readings = frozenset[Reading]


class TemplateLimits:
    def __init__(self, limits: TaskLimits, template: Template, notation: str) -> None:
        self._arguments, self._is_infix = (limits, template, notation), notation == "infix"
        self._pieces, outline = pieces_of(template, notation), template.outline
        # The fixed part may have operators and numbers that the holes may not.
        self._holes = LIMITS_IN[notation](limits)
        ops, numbers = tuple(sorted(outline.operators.union(limits.ops))), tuple(map(spelling_of, outline.numbers))
        self._fixed = LIMITS_IN[notation](limits._replace(ops=ops, numbers=numbers))
        bits = self._holes.leaves
        # For each piece, the variables that it can take as a hole.
        self._takes = [
            sum(bits[name] for name in each.variables) if isinstance(each, Hole) else 0 for each in self._pieces
        ]
        self._variables = {bit: name for name, bit in bits.items() if bit}
        self._outline_size = outline.size
        self._bytes_a_piece = self._holes.bytes_a_leaf + max(map(len, [*outline.operators, *numbers]), default=0)
        fixed = sum(bits[terminal_of(name)] for name in outline.variables)
        start = self._holes.start
        self.start: Readings = frozenset([Reading(start._replace(missing=start.missing & ~fixed), 0)])
        self.step = lru_cache(MAX_REMEMBERED)(self._step)
        self.surplus = lru_cache(MAX_REMEMBERED)(self._surplus)
        self.step_in_ending = lru_cache(MAX_REMEMBERED)(self._step_in_ending)
        self._ending_terminals = lru_cache(MAX_REMEMBERED)(self._find_ending_terminals)
        self._sets_of_holes = cache(self._find_sets_of_holes)
        self._has_ending = EndingSearch(self._verdict, self._onward)

    def __reduce__(self) -> tuple:
        return type(self), self._arguments

    @property
    def can_be_met(self) -> bool:
        return any(map(self._has_ending, self.start))

    def _surplus(self, readings: Readings) -> int:
        """As for the other limits, and each piece still to come at the length of the longest."""
        return min(
            self._holes.surplus(each.shape) + (len(self._pieces) - each.place) * self._bytes_a_piece
            for each in readings
            if self._has_ending(self._clipped(each))
        )

    def _step(self, readings: Readings, terminal: str) -> Readings | None:
        if terminal in FILLERS or terminal in ENDS:
            return readings if terminal in FILLERS or any(map(self._is_whole, readings)) else None
        after = [each for reading in readings for each in self._read(reading, terminal, in_ending=False)]
        live = frozenset(each for each in after if self._has_ending(self._clipped(each)))
        # A hole that could have ended here has no short ending of its own, and yet the model may go on with it.
        return live.union(each for each in after if each.shape.operand is not None) if live else None

    def _step_in_ending(self, readings: Readings, terminal: str) -> Readings | None:
        if terminal in FILLERS or terminal in ENDS:
            return self._step(readings, terminal)
        after = [
            self._clipped(each)
            for reading in readings
            if terminal in self._ending_terminals(reading)
            for each in self._read(reading, terminal, in_ending=True)
        ]
        return frozenset(filter(self._has_ending, after)) or None

    def _is_whole(self, reading: Reading) -> bool:
        return reading.place == len(self._pieces) and not reading.shape.missing

    def _read(self, reading: Reading, terminal: str, in_ending: bool) -> Iterator[Reading]:
        """Two readings follow where a hole could end here, or go on."""
        shape, place, outside, brackets = reading
        if not isinstance(piece := self._piece_at(place), Hole):
            # The template has settled what its operators are, as a short ending has. Only a negation begins in doubt.
            is_settled = self._pieces[place + 1 : place + 2] != ["MINUS_ONE"]
            if terminal == piece and (after := self._fixed.read(shape, terminal, is_settled)):
                yield self._next_piece(after, place)
            return
        if not self._suits(piece, terminal, brackets) or not (after := self._holes.read(shape, terminal, in_ending)):
            return
        if self._is_infix:
            brackets += (terminal == "OPEN") - (terminal == "CLOSE")
            if after.operand is not None and not brackets:
                yield self._next_piece(after, place)
            yield Reading(after, place, outside, brackets)
        elif len(after.nesting) > outside:
            yield Reading(after, place, outside)
        else:
            yield self._next_piece(after, place)

    def _piece_at(self, place: int) -> Piece | None:
        return self._pieces[place] if place < len(self._pieces) else None

    def _next_piece(self, shape: Shape, place: int) -> Reading:
        return Reading(shape, place + 1, len(shape.nesting))

    def _suits(self, hole: Hole, terminal: str, brackets: int) -> bool:
        """Whether the terminal can be part of the hole, so many brackets deep."""
        if terminal.startswith("X_"):
            return terminal in hole.variables
        if not self._holes.knows(terminal):
            return False
        if not self._is_infix or brackets:
            return True
        if terminal in BINARY_TERMINALS:
            return definition(BINARY_TERMINALS[terminal]).precedence >= hole.precedence
        return terminal not in ("CLOSE", "COMMA") and not (terminal == "SIGN" and hole.precedence == ATOM)

    def _verdict(self, reading: Reading) -> bool | None:
        shape = reading.shape
        if shape.nodes < shape.missing.bit_count() or shape.missing & ~reduce(or_, self._takes[reading.place :], 0):
            return False
        return True if self._is_whole(reading) else None

    def _onward(self, reading: Reading) -> Iterator[Reading]:
        for terminal in self._ending_terminals(reading):
            yield from map(self._clipped, self._read(reading, terminal, in_ending=True))

    def _clipped(self, reading: Reading) -> Reading:
        return reading._replace(shape=self._holes.clipped(reading.shape, self._outline_size, reading.outside))

    def _fillable(self, place: int, variables: int) -> int:
        """How many of the holes from `place` on can each get a variable of their own, by König's theorem."""
        return min(left_out + (taken & variables).bit_count() for left_out, taken in self._sets_of_holes(place))

    def _find_sets_of_holes(self, place: int) -> list[tuple[int, int]]:
        """For each set of the holes from `place` on: how many it leaves out, and the variables that it can take."""
        holes = list(filter(None, self._takes[place:]))
        sets = (each for size in range(len(holes) + 1) for each in combinations(holes, size))
        return [(len(holes) - len(each), reduce(or_, each, 0)) for each in sets]

    def _find_ending_terminals(self, reading: Reading) -> list[str]:
        """In a hole, those of a plain expression that lacks only the variables which this hole has to take."""
        shape, place, outside, brackets = reading
        if not isinstance(hole := self._piece_at(place), Hole):
            return [hole] if hole else []
        # Variables are alike if the same later holes take them, so the first of each kind stands for all.
        kinds: dict[tuple[bool, ...], int] = {}
        for bit in self._variables:
            if bit & shape.missing & self._takes[place]:
                kind = tuple([bool(bit & later) for later in self._takes[place + 1 :] if later])
                kinds[kind] = kinds.get(kind, 0) | bit
        last_chance = sum(bits for kind, bits in kinds.items() if not any(kind))
        groups = [last_chance] if last_chance else [kinds[kind] for kind in sorted(kinds)]
        options = [bits & -bits for bits in groups or [self._takes[place]]]
        if self._holes.free_joiners and len(options) > 1:
            # To try each at each hole would be exponential. The best is one that the later holes can spare.
            options = [max(options, key=lambda bit: self._fillable(place + 1, shape.missing & ~bit))]
        leaves = [self._variables[bit] for bit in options]
        leaves += [] if kinds else self._holes.short_leaves
        # Where bans leave no operator free to join variables, a later hole may be unable to take them after all.
        wanted = last_chance if self._holes.free_joiners else sum(kinds.values())
        inside = shape.nesting[outside:]
        own = self._holes.ending_terminals(shape._replace(nesting=inside, missing=wanted))
        terminals = [each for terminal in own for each in (leaves if terminal.startswith("X_") else [terminal])]
        # Without a free joiner that suits this place, it may take any operator, or brackets, to join the variables.
        if (
            self._is_infix
            and wanted
            and not any(self._suits(hole, each, brackets) for each in self._holes.free_joiners)
        ):
            if shape.operand is not None:
                terminals += BINARY_TERMINALS
            elif brackets < wanted.bit_count() - 1:
                terminals.append("OPEN")
        return terminals
