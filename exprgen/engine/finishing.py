"""The cost of finishing from a stack and a lexer state, in time that does not grow with the stack's depth.

A stack's profile gives the cost of finishing after each exit that can come down to its top. It follows from the profile
one level down, and once a common offset is taken out, most stacks share theirs with many others.
"""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from exprgen.engine.grammar import IGNORED
from exprgen.engine.stacks import Stack
from exprgen.engine.summaries import Costs, Summaries


class _Layout:
    """The exits that come down to one parser state, and how those that stay there lead to one another."""

    def __init__(self, summaries: Summaries, state: int) -> None:
        exits = summaries.received[state]
        self.passing = [exit for exit in exits if exit % summaries.radix]
        staying = {
            exit: onward
            for exit in exits
            if not exit % summaries.radix and (onward := summaries.on_reduced(state, exit))
        }
        self.index = {exit: place for place, exit in enumerate([*self.passing, *staying])}
        nowhere = len(self.index)
        self.targets = np.array(
            [self.index.get(exit, nowhere) for onward in staying.values() for exit in onward], dtype=int
        )
        self.weights = np.array([cost for onward in staying.values() for cost in onward.values()], dtype=np.float32)
        self.firsts = np.cumsum([0, *map(len, staying.values())])[:-1]

    def solve(self, passing: np.ndarray) -> np.ndarray:
        """Bellman-Ford. The last value is infinite, and stands for every exit that leads nowhere."""
        values = np.full(len(self.index) + 1, np.inf, dtype=np.float32)
        values[: len(passing)] = passing
        staying = values[len(passing) : -1]
        while len(staying):
            lowered = np.minimum.reduceat(values.take(self.targets) + self.weights, self.firsts)
            if (lowered == staying).all():
                break
            staying[:] = lowered
        return values


@dataclass(eq=False, slots=True)
class Profile:
    state: int
    values: np.ndarray
    above: dict[int, tuple["Profile", float]] = field(default_factory=dict)
    by_lexeme: Costs = field(default_factory=dict)
    by_lexer_state: Costs = field(default_factory=dict)


class Finishing:
    def __init__(self, summaries: Summaries, scanner_of: list[int]) -> None:
        self._summaries, self._scanner_of = summaries, scanner_of
        self._layout = cache(lambda state: _Layout(summaries, state))
        self._lexemes_from = cache(summaries.lexemes_from)
        self._places_below, self._onward = cache(self._find_below), cache(self._find_onward)
        self._profiles: dict[tuple[int, bytes], Profile] = {}
        self._of_stack: dict[Stack, tuple[Profile, float]] = {}
        self.cached_bytes = 0

    def cost(self, stack: Stack, lexer_state: int) -> float:
        """Infinite at a dead end."""
        profile, offset = self._of_stack.get(stack) or self.profile(stack)
        cost = profile.by_lexer_state.get(lexer_state)
        if cost is None:
            cost = profile.by_lexer_state[lexer_state] = self._cheapest(profile, self._lexemes_from(lexer_state))
            self.cached_bytes += 100
        return offset + cost

    def by_terminal(self, stack: Stack, lexer_state: int) -> Costs:
        """The cost for each terminal that the present lexeme can turn out to be, dead ends left out."""
        profile, offset = self.profile(stack)
        costs: Costs = {}
        for lexeme, cost in self._lexemes_from(lexer_state).items():
            terminal, total = self._summaries.lexemes[lexeme].terminal, offset + cost + self._after(profile, lexeme)
            if total < costs.get(terminal, math.inf):
                costs[terminal] = total
        return costs

    def profile(self, stack: Stack) -> tuple[Profile, float]:
        unknown = []
        below: Stack | None = stack
        while below is not None and below not in self._of_stack:
            unknown.append(below)
            below = below.below
        for level in reversed(unknown):
            if level.below is None:  # only acceptance goes below the bottom
                self._of_stack[level] = self._intern(
                    level.state, np.zeros(len(self._layout(level.state).passing), np.float32)
                )
                continue
            lower, offset = self._of_stack[level.below]
            if level.state not in lower.above:
                lower.above[level.state] = self._intern(
                    level.state, lower.values.take(self._places_below(lower.state, level.state))
                )
            profile, more = lower.above[level.state]
            self._of_stack[level] = profile, offset + more
        return self._of_stack[stack]

    def clear(self) -> None:
        self._profiles.clear()
        self._of_stack.clear()
        self.cached_bytes = 0

    def _intern(self, state: int, passing: np.ndarray) -> tuple[Profile, float]:
        least = float(passing.min(initial=np.inf))
        offset = least if least < math.inf else 0.0
        key = (state, (passing - offset).tobytes())
        if key not in self._profiles:
            self._profiles[key] = Profile(state, self._layout(state).solve(passing - offset))
            self.cached_bytes += self._profiles[key].values.nbytes + len(key[1]) + 500
        return self._profiles[key], offset

    def _cheapest(self, profile: Profile, lexemes: Costs) -> float:
        return min([cost + self._after(profile, lexeme) for lexeme, cost in lexemes.items()], default=math.inf)

    def _after(self, profile: Profile, lexeme: int) -> float:
        cost = profile.by_lexeme.get(lexeme)
        if cost is None:
            terminal, carry, rest = self._summaries.lexemes[lexeme]
            if terminal == IGNORED:
                cost = self._cheapest(
                    profile, self._summaries.next_lexemes(self._scanner_of[profile.state], carry, rest)
                )
            else:
                cost = min(
                    [weight + profile.values.item(place) for place, weight in self._onward(profile.state, lexeme)],
                    default=math.inf,
                )
            profile.by_lexeme[lexeme] = cost
            self.cached_bytes += 100
        return cost

    def _find_onward(self, state: int, lexeme: int) -> list[tuple[int, float]]:
        index = self._layout(state).index
        return [(index[exit], cost) for exit, cost in self._summaries.on_lexeme(state, lexeme).items() if exit in index]

    def _find_below(self, lower: int, upper: int) -> np.ndarray:
        index = self._layout(lower).index
        return np.array([index.get(exit - 1, -1) for exit in self._layout(upper).passing], dtype=int)
