"""What it costs to write a symbol whole, in bytes and in tokens, whatever stands round it."""

import math
from collections.abc import Callable, Generator, Hashable, Sequence

from exprgen.engine.lexer import UNSPELLABLE
from exprgen.engine.rules.rule import Fresh, Rule, Symbol, Symbols
from exprgen.engine.terms.lexicon import Lexicon, Spellings
from exprgen.engine.vocabulary import WHOLE, Suffixes

_MOST_SPELT = 6  # of the options of a rule, the shortest in bytes


class Costs:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._bytes: dict[Symbol | Symbols, float] = {(): 0}
        self._finite: dict[Rule, bool] = {}
        self._live: dict[Rule, list[Symbols]] = {}
        self._spellings: dict[tuple[Rule | Symbols, Suffixes], Spellings] = {}

    def __len__(self) -> int:
        return len(self._bytes) + len(self._spellings)

    def in_bytes(self, symbols: Symbols) -> float:
        """Infinite if they have no text."""
        cost = self._bytes.get(symbols)
        if cost is None:
            cost = self._bytes[symbols] = sum(map(self._of_symbol, symbols))
        return cost

    def live_options(self, rule: Rule) -> list[Symbols]:
        options = self._live.get(rule)
        if options is None:
            options = self._live[rule] = [option for option in rule.options() if self.in_bytes(option) < math.inf]
        return options

    def in_tokens(self, symbols: Symbols, rest: Suffixes) -> Spellings:
        """The best way to tokenize one of their short texts, starting with `rest` of a token."""
        return solved((symbols, rest), self._spell, self._spellings)

    def _of_symbol(self, symbol: Symbol) -> float:
        cost = self._bytes.get(symbol)
        if cost is not None:
            return cost
        if isinstance(symbol, Rule):
            self._settle(symbol)
        elif isinstance(symbol, Fresh):
            self._bytes[symbol] = self._lexicon.distances.avoiding(symbol.term, len(symbol.reserved) + symbol.earlier)
        else:
            self._bytes[symbol] = self._lexicon.distances.of(symbol)
        return self._bytes[symbol]

    def _settle(self, root: Rule) -> None:
        """Finds the costs of a rule and of all that it needs, lowering them from infinity until none changes."""
        known = self._bytes
        options: dict[Rule, Sequence[Symbols]] = {}
        users: dict[Rule, list[Rule]] = {root: []}
        found = [root]
        for rule in found:
            options[rule] = rule.short_options()
            for option in options[rule]:
                for symbol in option:
                    if symbol in known:
                        continue
                    if not isinstance(symbol, Rule):
                        self._of_symbol(symbol)
                    elif symbol in users:
                        users[symbol].append(rule)
                    else:
                        users[symbol] = [rule]
                        found.append(symbol)
        costs: dict[Symbol, float] = dict.fromkeys(found, math.inf)
        while found:
            stale: dict[Rule, None] = {}
            for rule in reversed(found):
                stale.pop(rule, None)
                sums = [sum([costs[each] if each in costs else known[each] for each in one]) for one in options[rule]]
                if (cost := min(sums, default=math.inf)) < costs[rule]:
                    costs[rule] = cost
                    stale.update(dict.fromkeys(users[rule]))
            found = list(stale)[::-1]
        known.update(costs)  # type: ignore[arg-type]

    def _is_finite(self, symbols: Symbols) -> bool:
        """Whether no rule among them, or among the short options of those, ever comes back to itself."""
        opened: set[Rule] = set()

        def ask(rule: Rule) -> Generator[Rule, bool, bool]:
            opened.add(rule)
            for inner in (symbol for option in rule.short_options() for symbol in option if isinstance(symbol, Rule)):
                if (inner in opened and inner not in self._finite) or not (yield inner):
                    return False
            return True

        return all(solved(symbol, ask, self._finite) for symbol in symbols if isinstance(symbol, Rule))

    def _spell(
        self, key: tuple[Rule | Symbols, Suffixes]
    ) -> Generator[tuple[Rule | Symbols, Suffixes], Spellings, Spellings]:
        what, first_rest = key
        best: Spellings = {}
        if isinstance(what, Rule):
            # A shortest option always leads to an end. A longer one could lead back to this rule.
            least = self._of_symbol(what)
            for option in sorted(what.short_options(), key=self.in_bytes)[:_MOST_SPELT]:
                cost = self.in_bytes(option)
                if cost < math.inf and (cost == least or self._is_finite(option)):
                    lower(best, (yield option, first_rest), 0)
            return best
        best[first_rest] = 0
        for symbol in what:
            before, best = best, {}
            for rest, spent in before.items():
                if isinstance(symbol, Rule):
                    lower(best, (yield symbol, rest), spent)
                elif not isinstance(symbol, Fresh):
                    lower(best, self._lexicon.spellings(symbol, rest), spent)
                elif rest == WHOLE and self._of_symbol(symbol) < UNSPELLABLE:
                    best[WHOLE] = spent + self._of_symbol(symbol)  # its text is not known, so a token for each byte
        return best


def lower(spellings: Spellings, others: Spellings, extra: float) -> None:
    for rest, cost in others.items():
        if cost + extra < spellings.get(rest, math.inf):
            spellings[rest] = cost + extra


def solved[KeyT: Hashable, AnswerT](
    key: KeyT, solve: Callable[[KeyT], Generator[KeyT, AnswerT, AnswerT]], known: dict[KeyT, AnswerT]
) -> AnswerT:
    """Recursion of any depth, with its answers kept. `solve` yields each key that it needs, and is sent the answer.

    A key that needs itself is an error in the caller's grammar.
    """
    answer = known.get(key)
    pending = [] if answer is not None else [(key, solve(key))]
    while pending:
        asked, work = pending[-1]
        try:
            needed = work.send(answer)  # type: ignore[arg-type]
        except StopIteration as done:
            answer = known[asked] = done.value
            pending.pop()
        else:
            answer = known.get(needed)
            if answer is None:
                pending.append((needed, solve(needed)))
    return answer  # type: ignore[return-value]
