"""The cost of finishing from a stack and a lexer state, in time that does not grow with the stack's depth.

The summaries say what it costs to make some reduction arrive at the top of a stack. The stack's *profile* says what is
still to pay after each such arrival. It follows from the profile one level down. With a common offset taken out, most
stacks share their profile with many others. docs/engine.md traces an example.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from exprgen.engine.lalr.grammar import IGNORED
from exprgen.engine.lalr.lexeme_costs import Costs
from exprgen.engine.lalr.stacks import Stack
from exprgen.engine.lalr.summaries import Reduction, Summaries
from exprgen.engine.lexer import LexerState
from exprgen.engine.parser import DEAD_END


class _Layout:
    """The order of a profile's costs for one parser state, and the equations among them.

    First come the *popping* reductions, which take the state off the stack: their costs come from the profile below.
    Then come the *staying* ones, which push their nonterminal on it and so lead to other arrivals at this same state.
    The last slot is for any reduction that leads nowhere.
    """

    def __init__(self, summaries: Summaries, state: int) -> None:
        arrivals = summaries.arrivals[state]
        self.popping = [reduction for reduction in arrivals if reduction.after_pop]
        staying = {
            reduction: onward
            for reduction in arrivals
            if not reduction.after_pop and (onward := summaries.on_goto(state, reduction))
        }
        self.slots = {reduction: slot for slot, reduction in enumerate([*self.popping, *staying])}
        self.dead_slot = len(self.slots)
        # The ways on from all the staying reductions, end to end, and where each one's begin.
        self._targets = np.array([self.slot_of(each) for onward in staying.values() for each in onward], dtype=int)
        self._weights = np.array([cost for onward in staying.values() for cost in onward.values()], dtype=float)
        self._firsts = np.cumsum([0, *map(len, staying.values())])[:-1]

    def slot_of(self, reduction: Reduction | None) -> int:
        return self.slots.get(reduction, self.dead_slot) if reduction else self.dead_slot

    def solve(self, popping_costs: np.ndarray) -> np.ndarray:
        """All the costs, by Bellman-Ford: a staying reduction costs the least of its ways on."""
        costs = np.full(self.dead_slot + 1, DEAD_END, dtype=float)
        costs[: len(popping_costs)] = popping_costs
        staying = costs[len(popping_costs) : self.dead_slot]
        while len(staying):
            lowered = np.minimum.reduceat(costs.take(self._targets) + self._weights, self._firsts)
            if (lowered == staying).all():
                break
            staying[:] = lowered
        return costs


@dataclass(eq=False, slots=True)
class Profile:
    state: int  # on top of the stack
    costs: np.ndarray  # in the order of that state's `_Layout`, less the stack's offset
    # The rest only remembers answers.
    above: dict[int, tuple[Profile, float]] = field(default_factory=dict)  # by the state pushed, with the added offset
    by_lexeme: Costs = field(default_factory=dict)
    by_lexer_state: dict[LexerState, float] = field(default_factory=dict)


class Finishing:
    """Costs are in the unit of the summaries' `Moves`: bytes or tokens."""

    def __init__(self, summaries: Summaries, scanner_of: list[int]) -> None:
        self._summaries, self._scanner_of = summaries, scanner_of
        self._lexemes = summaries.lexeme_costs.lexemes
        self._layout = cache(lambda state: _Layout(summaries, state))
        self._lexemes_from = cache(summaries.lexeme_costs.of_present)
        self._slots_below, self._arrivals = cache(self._find_slots_below), cache(self._find_arrivals)
        self._profiles: dict[tuple[int, bytes], Profile] = {}
        self._of_stack: dict[Stack, tuple[Profile, float]] = {}
        self.cached_bytes = 0

    def cost(self, stack: Stack, lexer_state: LexerState) -> float:
        """Of the cheapest ending, or DEAD_END."""
        profile, offset = self._of_stack.get(stack) or self.profile(stack)
        cost = profile.by_lexer_state.get(lexer_state)
        if cost is None:
            cost = profile.by_lexer_state[lexer_state] = self._cheapest(profile, self._lexemes_from(lexer_state))
            self.cached_bytes += 100
        return offset + cost

    def by_terminal(self, stack: Stack, lexer_state: LexerState) -> Costs:
        """The cost for each terminal that the present lexeme can turn out to be, dead ends left out."""
        profile, offset = self.profile(stack)
        costs: Costs = {}
        for lexeme, cost in self._lexemes_from(lexer_state).items():
            terminal, total = self._lexemes[lexeme].terminal, offset + cost + self._after(profile, lexeme)
            if total < costs.get(terminal, DEAD_END):
                costs[terminal] = total
        return costs

    def profile(self, stack: Stack) -> tuple[Profile, float]:
        """The stack's profile and offset, built upward from the highest level that is known."""
        unknown = []
        below: Stack | None = stack
        while below is not None and below not in self._of_stack:
            unknown.append(below)
            below = below.below
        for level in reversed(unknown):
            if level.below is None:  # only acceptance pops the bottom, and after it nothing is left to pay
                free = np.zeros(len(self._layout(level.state).popping), float)
                self._of_stack[level] = self._intern(level.state, free)
                continue
            lower, offset = self._of_stack[level.below]
            if level.state not in lower.above:
                popping_costs = lower.costs.take(self._slots_below(lower.state, level.state))
                lower.above[level.state] = self._intern(level.state, popping_costs)
            profile, more = lower.above[level.state]
            self._of_stack[level] = profile, offset + more
        return self._of_stack[stack]

    def clear(self) -> None:
        self._profiles.clear()
        self._of_stack.clear()
        self.cached_bytes = 0

    def _intern(self, state: int, popping_costs: np.ndarray) -> tuple[Profile, float]:
        """The shared profile for these costs, and the offset that was taken out of them."""
        least = float(popping_costs.min(initial=DEAD_END))
        offset = 0.0 if least == DEAD_END else least
        relative = popping_costs - offset
        key = (state, relative.tobytes())
        if key not in self._profiles:
            self._profiles[key] = Profile(state, self._layout(state).solve(relative))
            self.cached_bytes += self._profiles[key].costs.nbytes + relative.nbytes + 500
        return self._profiles[key], offset

    def _cheapest(self, profile: Profile, lexemes: Costs) -> float:
        return min([cost + self._after(profile, lexeme) for lexeme, cost in lexemes.items()], default=DEAD_END)

    def _after(self, profile: Profile, number: int) -> float:
        """What is still to pay once the lexeme of this number has been written."""
        cost = profile.by_lexeme.get(number)
        if cost is None:
            terminal, restriction, rest = self._lexemes[number]
            if terminal == IGNORED:
                following = self._summaries.lexeme_costs.of_next(self._scanner_of[profile.state], restriction, rest)
                cost = self._cheapest(profile, following)
            else:
                arrivals = self._arrivals(profile.state, number)
                cost = min([before + profile.costs.item(slot) for slot, before in arrivals], default=DEAD_END)
            profile.by_lexeme[number] = cost
            self.cached_bytes += 100
        return cost

    def _find_arrivals(self, state: int, lexeme: int) -> list[tuple[int, float]]:
        """The slot of each reduction that a lexeme leads to, with the cost of getting there."""
        slots, arrivals = self._layout(state).slots, self._summaries.on_lexeme(state, lexeme)
        return [(slots[reduction], cost) for reduction, cost in arrivals.items() if reduction in slots]

    def _find_slots_below(self, lower: int, upper: int) -> np.ndarray:
        """For each reduction that pops `upper`, its slot when it arrives at `lower`."""
        slot_of = self._layout(lower).slot_of
        return np.array([slot_of(reduction.after_pop) for reduction in self._layout(upper).popping], dtype=int)
