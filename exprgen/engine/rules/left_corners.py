"""Rewrites left recursion, on which a top-down parser would never get to any text.

A *left corner* of a rule is a symbol that it can begin with. Where rules are each other's left corners, they are read
from the bottom up: first a *seed*, which is an option that begins outside their cycle, and then a *climb* from the
seed's rule to the rule that was asked for.

    a: b "x" | "p"        becomes        a: "p" from_a | "q" from_b
    b: a "y" | "q"                       from_a: "y" from_b | (nothing)
                                         from_b: "x" from_a

Rules that are on no such cycle stay as they are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from exprgen.engine.rules.graphs import components
from exprgen.engine.rules.rule import ListedRule, Symbol, Symbols
from exprgen.engine.terms.operators import sized
from exprgen.engine.terms.term import Term
from exprgen.errors import GrammarError

MAX_CLIMB_OPTIONS = 200_000


def remove_left_recursion(start: Symbols) -> None:
    """Changes the options of the `ListedRule`s that `start` reaches, and keeps the texts of each."""
    rules = [rule for group in components(_rules_in([start]), lambda rule: _rules_in(rule.listed)) for rule in group]
    empties = _Empties(rules)
    cycles = [
        group
        for group in components(rules, empties.left_corners)
        if len(group) > 1 or group[0] in empties.left_corners(group[0])
    ]
    options = 0
    for cycle in [_Cycle(group, empties) for group in cycles]:
        options += cycle.size
        if options > MAX_CLIMB_OPTIONS:
            raise GrammarError(f"rewriting the left recursion would take more than {MAX_CLIMB_OPTIONS:,} alternatives")
        cycle.rewrite()


class _Empties:
    """Knows which symbols hold the empty text, and can take it out of them."""

    def __init__(self, rules: list[ListedRule]) -> None:
        self._written = {rule: rule.listed for rule in rules}  # as they were before any rewriting
        self._nullable: set[Symbol] = set()
        self._filled: dict[ListedRule, ListedRule] = {}
        self._unlisted: list[ListedRule] = []
        users = defaultdict(list)
        for rule in rules:
            for used in _rules_in(rule.listed):
                users[used].append(rule)
        pending = rules[::-1]
        while pending:
            rule = pending.pop()
            if rule not in self._nullable and any(map(self.may_be_empty, rule.listed)):
                self._nullable.add(rule)
                pending += users[rule]

    def may_be_empty(self, symbols: Symbols) -> bool:
        return all(symbol.whole if isinstance(symbol, Term) else symbol in self._nullable for symbol in symbols)

    def left_corners(self, rule: ListedRule) -> list[ListedRule]:
        return _rules_in([rest[:1] for option in rule.listed for rest in self._beginnings(option)])

    def filled(self, rule: ListedRule) -> ListedRule:
        """The rule without its empty text."""
        filled = self._filled_symbol(rule)
        self._list_options()
        return filled  # type: ignore[return-value]

    def filled_options(self, options: list[Symbols]) -> list[Symbols]:
        """The same texts but the empty one, in options whose first symbols are never empty."""
        filled = self._split(options)
        self._list_options()
        return filled

    def _beginnings(self, option: Symbols) -> Iterator[Symbols]:
        """The option from each symbol that can hold its first character."""
        for index, symbol in enumerate(option):
            yield option[index:]
            if not self.may_be_empty((symbol,)):
                return

    def _split(self, options: list[Symbols]) -> list[Symbols]:
        return [(self._filled_symbol(rest[0]), *rest[1:]) for option in options for rest in self._beginnings(option)]

    def _filled_symbol(self, symbol: Symbol) -> Symbol:
        if not self.may_be_empty((symbol,)):
            return symbol
        if not isinstance(symbol, ListedRule):
            return sized(symbol, 1, math.inf)  # type: ignore[arg-type]
        if symbol not in self._filled:
            self._filled[symbol] = ListedRule()
            self._unlisted.append(symbol)
        return self._filled[symbol]

    def _list_options(self) -> None:
        while self._unlisted:
            rule = self._unlisted.pop()
            self._filled[rule].listed = self._split(self._written[rule])


class _Cycle:
    """Rules that are each other's left corners. Its members are those rules without their empty texts."""

    def __init__(self, rules: list[ListedRule], empties: _Empties) -> None:
        self._members = {empties.filled(rule): rule for rule in rules}
        self._seeds: dict[ListedRule, list[Symbols]] = defaultdict(list)
        # For each member: the members that can begin with it, and the text that they then add.
        self._steps: dict[ListedRule, list[tuple[ListedRule, Symbols]]] = {member: [] for member in self._members}
        free: dict[ListedRule, list[ListedRule]] = {member: [] for member in self._members}  # they may add no text
        for member, rule in self._members.items():
            for option in empties.filled_options(rule.listed):
                corner, rest = option[0], option[1:]
                if not (isinstance(corner, ListedRule) and corner in self._members):
                    self._seeds[member].append(option)
                    continue
                self._steps[corner] += [(member, more) for more in empties.filled_options([rest])]
                if empties.may_be_empty(rest):
                    self._steps[corner].append((member, ()))
                    free[corner].append(member)
        # Members that turn into each other for free share one climb, or their climbs would be left-recursive in turn.
        self._levels = components(self._members, free.__getitem__)
        self.size = len(rules) * (len(self._seeds) + sum(map(len, self._steps.values())))

    def rewrite(self) -> None:
        seeds = {member: ListedRule(options) for member, options in self._seeds.items()}
        for goal, rule in self._members.items():
            climbs: dict[ListedRule, ListedRule] = {}
            for level in self._levels:
                climbs |= dict.fromkeys(level, ListedRule([()] if goal in level else []))
            for member, climb in climbs.items():
                for above, more in self._steps[member]:
                    if more[-1:] == (rule,) and (above is goal or self._steps[above] == [(goal, ())]):
                        climb.listed.append(more)  # the inner rule can climb on by itself, which spares readings
                    elif more or climbs[above] is not climb:
                        climb.listed.append((*more, climbs[above]))
            goal.listed = [(seed, climbs[member]) for member, seed in seeds.items()]
            if rule is not goal:
                rule.listed = [(goal,), ()]


def _rules_in(options: list[Symbols]) -> list[ListedRule]:
    return [symbol for option in options for symbol in option if isinstance(symbol, ListedRule)]
