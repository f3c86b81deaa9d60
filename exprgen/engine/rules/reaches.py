"""Which tokens can write the start of some symbols. That does not depend on the stack, so it is found once."""

from collections.abc import Iterable

from exprgen.engine.masks import Tokens, bundled
from exprgen.engine.rules.costs import Costs
from exprgen.engine.rules.frames import NONE_TAKEN, Taken, first_state
from exprgen.engine.rules.rule import Fresh, Rule, Symbols
from exprgen.engine.terms.lexicon import Exits, Lexicon, Reach
from exprgen.engine.vocabulary import Suffixes, Vocabulary

_LOOSE_UP_TO = 200
_DEEPEST = 50  # rules within each other on Python's stack; one token of 128 bytes can enter thousands


class _TooDeepError(Exception):
    """Holds the arguments of the call that was put off."""


class Reaches:
    def __init__(self, lexicon: Lexicon, costs: Costs, vocabulary: Vocabulary) -> None:
        self._lexicon, self._costs, self._vocabulary = lexicon, costs, vocabulary
        self._known: dict[tuple[Rule | Symbols, Suffixes, Taken], Reach] = {}

    def __len__(self) -> int:
        return len(self._known)

    def of(self, symbols: Symbols, first_rest: Suffixes, taken: Taken) -> Reach:
        """A rule that lies too deep is put off and worked out from here. The next try then finds it known."""
        put_off: list[tuple] = []
        while True:
            try:
                if not put_off:
                    return self._of_symbols(symbols, first_rest, taken, 0)
                self._of_rule(*put_off[-1])
                put_off.pop()
            except _TooDeepError as call:
                put_off.append(call.args)

    def _of_symbols(self, symbols: Symbols, first_rest: Suffixes, taken: Taken, depth: int) -> Reach:
        key = (symbols, first_rest, taken)
        if (known := self._known.get(key)) is not None:
            return known
        tokens: Tokens = ()
        doubtful: Tokens = ()
        longest: float = 0
        rests: Iterable[Suffixes] = (first_rest,)
        for index, symbol in enumerate(symbols, 1):
            exits: Exits = ()
            for rest in rests:
                if isinstance(symbol, Rule):
                    reach = self._of_rule(symbol, rest, taken if symbol.shares_scope else NONE_TAKEN, depth)
                elif isinstance(symbol, Fresh):
                    reach = self.of_fresh(symbol, rest, taken)
                else:
                    reach = self._lexicon.reach(symbol, rest)
                if reach.tokens:
                    tokens += reach.tokens
                    longest = max(longest, reach.longest + self._costs.in_bytes(symbols[index:]))
                exits += reach.exits
                doubtful += reach.doubtful
            rests = exits if len(exits) < 2 else dict.fromkeys(exits)
            if not rests:
                break
            if isinstance(symbol, Fresh):
                taken = None
        known = self._known[key] = Reach(_compact(tokens), longest, tuple(rests), doubtful)
        return known

    def of_fresh(self, symbol: Fresh, rest: Suffixes, taken: Taken) -> Reach:
        if taken is not None:
            return self._lexicon.reach(first_state(symbol, taken), rest)
        tokens, _, exits, _ = self._lexicon.reach(symbol.term, rest)
        return Reach((), 0, (), tokens + bundled(self._vocabulary.tokens_of(b"".join(exits))))

    def _of_rule(self, rule: Rule, rest: Suffixes, taken: Taken, depth: int = 0) -> Reach:
        key = (rule, rest, taken)
        if (known := self._known.get(key)) is None:
            if depth == _DEEPEST:
                raise _TooDeepError(*key)
            tokens: list = []
            exits: dict[Suffixes, None] = {}
            doubtful: Tokens = ()
            longest: float = 0
            for option in self._costs.live_options(rule):
                reach = self._of_symbols(option, rest, taken, depth + 1)
                tokens += reach.tokens
                if reach.longest > longest:
                    longest = reach.longest
                if reach.exits:
                    exits.update(dict.fromkeys(reach.exits))
                doubtful += reach.doubtful
            known = self._known[key] = Reach(_compact(tuple(tokens)), longest, tuple(exits), _compact(doubtful))
        return known


def _compact(tokens: Tokens) -> Tokens:
    """In an ambiguous grammar the same tokens come by many ways."""
    return tokens if len(tokens) <= _LOOSE_UP_TO else tuple(set(tokens))
