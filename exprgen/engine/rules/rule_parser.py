"""Reads top-down and keeps every reading. docs/engine.md traces an example."""

import math
from collections.abc import Collection, Generator, Iterable
from typing import NamedTuple

from exprgen.engine.lexer import UNSPELLABLE, LexerState
from exprgen.engine.masks import Bundle, Tokens, unbundled
from exprgen.engine.parser import DEAD_END, Parser
from exprgen.engine.rules.costs import Costs, solved
from exprgen.engine.rules.frames import Frame, Frames, first_state
from exprgen.engine.rules.reaches import Reaches
from exprgen.engine.rules.rule import Fresh, Rules
from exprgen.engine.terms.lexicon import lexicon_of
from exprgen.engine.terms.term import EMPTY
from exprgen.engine.terms.words import Words
from exprgen.engine.vocabulary import WHOLE, Suffixes, Vocabulary
from exprgen.errors import GrammarError

_MOST_LISTED = 16
_JOINED_FROM = 8  # configs; fewer are cheaper to keep apart


class _Capture(NamedTuple):
    """Within a `Fresh` terminal, whose text must be remembered."""

    state: LexerState
    text: bytes

    @property
    def whole(self) -> bool:
        return self.state.whole

    def run(self, text: bytes, at: int) -> tuple[_Capture | None, int]:
        state, end = self.state.run(text, at)
        return _Capture(state, self.text + text[at:end]) if state else None, end


Config = tuple[Frame, LexerState | _Capture]  # what follows the present terminal, and the place within that terminal


class RuleParser(Parser[Config]):
    def __init__(self, rules: Rules, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._lexicon = vocabulary, lexicon_of(vocabulary)
        self._frames = Frames(Costs(self._lexicon))
        self.clear()
        self._first = self._frames.push(rules.built.start, (self._frames.bottom,)), EMPTY
        if self.byte_bound(self._first) == DEAD_END:
            raise GrammarError(rules.built.when_empty)
        for symbol in rules.built.prepared:
            self._costs.in_bytes((symbol,))
            if isinstance(symbol, Words):
                self._lexicon.reach(symbol, WHOLE)

    @property
    def first(self) -> Config:
        return self._first

    def read(self, configs: Collection[Config], text: bytes) -> list[Config]:
        waiting = {0: list(configs)}  # by the number of bytes that they have read
        for at in range(len(text)):
            here = waiting.pop(at, ())
            for frame, state in here if len(here) < _JOINED_FROM else self._joined(here):
                onward = self._begun(self._ended(frame, state)) if state.whole else []
                for following, begun in onward if state is EMPTY else [(frame, state), *onward]:
                    target, end = begun.run(text, at)
                    if target:
                        waiting.setdefault(end, []).append((following, target))
        live: list[Config] = []
        for frame, state in waiting.get(len(text), ()):
            if (plain := _lexer_state(state)) is EMPTY:  # it gives way, so that equal readings are equal configs
                live.append((self._ended(frame, state), plain))
            elif isinstance(plain, Words) or self._lexicon.distances.of(plain) != DEAD_END:
                live.append((frame, state))
        return live if len(live) < _JOINED_FROM else self._joined(live)

    def accepts(self, configs: Collection[Config]) -> bool:
        return any([state.whole and frame.cost == 0 for frame, state in configs])  # noqa: C419

    def expected(self, configs: Collection[Config]) -> list[str]:
        firsts = [byte for byte in range(256) if self.read(configs, bytes([byte]))]
        listed = [repr(chr(byte)) for byte in firsts if byte < 0x80][:_MOST_LISTED]
        return listed + ["other characters"] * (len(listed) < len(firsts))

    def next_tokens(self, configs: Collection[Config]) -> tuple[Tokens, float]:
        tokens: list[int | Bundle] = []
        doubtful: Tokens = ()
        longest: float = 0
        pending: list[tuple[Frame, Suffixes]] = []
        for frame, state in configs:
            reach = self._lexicon.reach(_lexer_state(state), WHOLE)
            if reach.tokens:
                tokens += reach.tokens
                longest = max(longest, reach.longest + frame.cost)
            for rest in reach.exits:
                pending.append((self._left(frame, state, rest), rest))
        seen = set()
        for point in pending:
            frame, rest = point
            if frame.below and point not in seen:
                seen.add(point)
                reach = self._reaches.of(frame.symbols, rest, frame.taken)
                if reach.tokens:
                    tokens += reach.tokens
                    longest = max(longest, reach.longest + min([below.cost for below in frame.below]))
                doubtful += reach.doubtful
                pending += [(below, rest) for rest in reach.exits for below in frame.below]
        for token in set(unbundled(doubtful)):
            if after := self.read(configs, self._vocabulary.pieces[token]):
                tokens.append(token)
                longest = max(longest, min(map(self.byte_bound, after)))
        return tuple(tokens), longest

    def fitting_tokens(self, configs: Collection[Config], tokens: int, written: bytes) -> Tokens:
        """Terminal by terminal, as far as any token gets."""
        suffixes = self._vocabulary.after(written)
        fitting: list[int | Bundle] = []
        doubtful: Tokens = ()
        pending = {} if suffixes is None else {suffixes: list(configs)}
        seen: set[tuple[Suffixes, Config]] = set()
        while pending:
            crossed: dict[Suffixes, list[Frame]] = {}
            for rest, unjoined in pending.items():
                for config in self._joined(unjoined):
                    if (rest, config) not in seen:
                        seen.add((rest, config))
                        fitting += self._fitting_within(config, rest, tokens)
                        for left in self._lexicon.reach(_lexer_state(config[1]), rest).exits:
                            crossed.setdefault(left, []).append(self._left(*config, left))
            pending = {rest: [] for rest in crossed}
            for rest, frames in crossed.items():
                for following, symbol in (start for frame in frames for start in self._frames.starts(frame)):
                    if not isinstance(symbol, Fresh):
                        pending[rest].append((following, symbol))
                    elif following.taken is None:
                        doubtful += self._reaches.of_fresh(symbol, rest, None).doubtful
                    else:
                        pending[rest].append((following, _Capture(first_state(symbol, following.taken), b"")))
        for token in set(unbundled(doubtful)):
            after = self.read(configs, self._vocabulary.pieces[token][len(written) :])
            if any(self.fits(config, tokens) for config in after):
                fitting.append(token)
        return tuple(fitting)

    def byte_bound(self, config: Config) -> float:
        return config[0].cost + self._lexicon.distances.of(_lexer_state(config[1]))

    def token_cost(self, config: Config) -> float:
        frame, state = config
        if isinstance(state, _Capture):
            distance = self._lexicon.distances.of(state.state)
            return distance + self._tokens_from(frame, WHOLE) if distance < UNSPELLABLE else DEAD_END
        spellings = self._lexicon.spellings(state, WHOLE)
        return min([spent + self._tokens_from(frame, rest) for rest, spent in spellings.items()], default=DEAD_END)

    @property
    def cached_entries(self) -> int:
        return len(self._frames) + len(self._costs) + len(self._reaches) + len(self._token_costs)

    @property
    def cached_bytes(self) -> int:
        return 0  # all that is large is in the lexicon, which has a limit of its own

    def clear(self) -> None:
        costs = Costs(self._lexicon)
        self._frames.clear(costs)
        self._costs, self._reaches = costs, Reaches(self._lexicon, costs, self._vocabulary)
        self._token_costs: dict[tuple[Frame, Suffixes], float] = {}

    def _begun(self, frame: Frame) -> list[Config]:
        """At the start of each terminal that can come next."""
        return [
            (following, _Capture(first_state(symbol, following.taken), b"") if isinstance(symbol, Fresh) else symbol)
            for following, symbol in frame.starts or self._frames.starts(frame)
        ]

    def _ended(self, frame: Frame, state: LexerState | _Capture) -> Frame:
        return self._frames.after_fresh(frame, state.text) if isinstance(state, _Capture) else frame

    def _left(self, frame: Frame, state: LexerState | _Capture, rest: Suffixes) -> Frame:
        """The frame after a terminal that ends before the next token or, if there is a `rest`, somewhere inside it."""
        if isinstance(state, _Capture):
            return self._frames.after_fresh(frame, state.text if rest == WHOLE else None)
        return frame

    def _joined(self, configs: Iterable[Config]) -> list[Config]:
        by_state: dict[LexerState | _Capture, list[Frame]] = {}
        for frame, state in configs:
            by_state.setdefault(state, []).append(frame)
        return [
            (frame, state)
            for state, frames in by_state.items()
            for frame in (frames if len(frames) == 1 else self._frames.joined(frames))
        ]

    def _fitting_within(self, config: Config, rest: Suffixes, tokens: int) -> Iterable[int | Bundle]:
        """Of the tokens that end within the config's terminal."""
        frame, state = config[0], _lexer_state(config[1])
        reach = self._lexicon.reach(state, rest)
        if not reach.tokens or (reach.longest < UNSPELLABLE and self.fits((frame, EMPTY), tokens - int(reach.longest))):
            return reach.tokens
        captures = isinstance(config[1], _Capture)
        return [
            part
            for end, parts in self._lexicon.groups(state, rest)
            if self.fits((frame, _Capture(end, b"") if captures else end), tokens)
            for part in parts
        ]

    def _tokens_from(self, frame: Frame, rest: Suffixes) -> float:
        return solved((frame, rest), self._find_tokens_from, self._token_costs)

    def _find_tokens_from(self, key: tuple[Frame, Suffixes]) -> Generator[tuple[Frame, Suffixes], float, float]:
        frame, first_rest = key
        if not frame.below:
            return 0 if first_rest == WHOLE else DEAD_END  # a text cannot end inside a token
        best = math.inf
        for rest, spent in self._costs.in_tokens(frame.symbols, first_rest).items():
            for below in frame.below:
                best = min(best, spent + (yield below, rest))
        return best


def _lexer_state(state: LexerState | _Capture) -> LexerState:
    return state.state if isinstance(state, _Capture) else state
