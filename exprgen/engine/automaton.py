"""The token automaton: which tokens keep the text valid and let it finish in time."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from exprgen.engine.finishing import Finishing
from exprgen.engine.grammar import Grammar
from exprgen.engine.language import UNSPELLABLE, Config, Language
from exprgen.engine.rules import Rule, RuledParser
from exprgen.engine.splitter import WHOLE, Group, Splitter, Suffixes
from exprgen.engine.summaries import Summaries, TooLargeError
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, GrammarError, require_count

NO_BUDGET = 2**31  # so many tokens that the grammar alone decides the mask
MAX_CACHED_ENTRIES = 400_000
MAX_CACHED_BYTES = 256 * 2**20
# Tokens are counted exactly for a grammar within all three of these. Past them, each byte counts as a token.
MAX_EXACT_BYTE_FACTS = 20_000
MAX_EXACT_FACTS = 300_000
MAX_EXACT_TOKEN_VISITS = 10_000_000


@dataclass(eq=False, slots=True, weakref_slot=True)
class Mask:
    tokens: np.ndarray  # sorted
    only: int | None  # the token, if there is no choice
    content: bytes  # equal for masks of the same tokens


@dataclass(eq=False, slots=True)
class State:
    """What the text so far leaves open. A state never changes; the other fields only remember answers."""

    configs: frozenset[Config]
    following: dict[int, "State"] = field(default_factory=dict)
    loose: Mask | None = None
    loose_from: float = math.inf
    tight: dict[int, Mask] = field(default_factory=dict)


class Automaton:
    """Any number of threads may share one: known answers are read freely, and new ones are worked out under a lock.

    A table here, or in the parts below, is only ever given a finished answer, so an interrupt leaves all of them right.
    """

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary, rule: Rule | None = None) -> None:
        self.vocabulary, self._rule = vocabulary, rule
        self._lock = threading.RLock()
        self._with_more_eos: dict[tuple[int, ...], Automaton] = {}
        self._language = Language(grammar, vocabulary.single_bytes)
        self._splitter = Splitter(self._language.lexer, vocabulary)
        self._ruled = None if rule is None else RuledParser(self._language, self._splitter, rule)
        self._parser = self._language.stacks if self._ruled is None else self._ruled
        self._bound = self._language.in_bytes.cost if self._ruled is None else self._ruled.bound
        self._finishings = [self._language.in_bytes]
        self._eos = Group(-1, np.array(vocabulary.eos))
        self._states: dict[frozenset[Config], State] = {}
        self._masks: dict[frozenset[Group] | bytes, Mask] = {}
        self._answers = self._mask_bytes = 0
        self.start = self._state([self._language.first(self._parser)])

    def __reduce__(self) -> tuple:
        """A copy compiles again, and starts with empty caches."""
        return Automaton, (self._language.grammar, self.vocabulary, self._rule)

    def also_ending_on(self, eos: Iterable[int]) -> "Automaton":
        """The same language, where these tokens end a text too."""
        pieces, own = self.vocabulary.pieces, self.vocabulary.eos
        more = tuple(sorted({token for token in eos if 0 <= token < len(pieces)}.difference(own)))
        if more and more not in self._with_more_eos:
            vocabulary = _vocabulary_ending_on(self.vocabulary, own + more)
            self._with_more_eos[more] = Automaton(self._language.grammar, vocabulary, self._rule)
        return self._with_more_eos[more] if more else self

    @property
    def cached_entries(self) -> int:
        return self._answers + len(self._parser)

    @property
    def cached_bytes(self) -> int:
        return (
            self._mask_bytes
            + self._splitter.cached_bytes
            + sum(finishing.cached_bytes for finishing in self._finishings)
        )

    def advance(self, state: State, token: int) -> State:
        """After a token off the grammar, or after EOS, the state has no configs."""
        following = state.following.get(token)
        if following is None:
            pieces = self.vocabulary.pieces
            following = state.following[token] = self.read(state, pieces[token] if 0 <= token < len(pieces) else b"")
        return following

    def read(self, state: State, piece: bytes) -> State:
        with self._lock:
            self._make_room()
            configs = self._language.read(self._parser, state.configs, piece) if piece else ()
            return self._state(config for config in configs if self._bound(*config) < math.inf)

    def alive(self, state: State) -> bool:
        return bool(state.configs)

    def allowed(self, state: State, remaining: int) -> Mask:
        """The tokens after which a valid text and its EOS still fit in `remaining`. Only EOS, where there are none."""
        if state.loose is None:
            with self._lock:
                self._make_room()
                bounds = [(self._bound(stack, group.state), group) for stack, group in self._groups(state)]
                live = [pair for pair in bounds if pair[0] < math.inf]
                state.loose_from = 2 + max([bound for bound, _ in live], default=-1)
                state.loose = self._mask(state, [group for _, group in live])
        if remaining >= state.loose_from and state.loose_from < UNSPELLABLE:
            return state.loose
        mask = state.tight.get(remaining)
        if mask is None:
            with self._lock:
                self._make_room()
                groups = self._groups(state)
                fitting = [group for stack, group in groups if self._fits(stack, group.state, remaining - 2)]
                mask = state.tight[remaining] = self._mask(state, fitting)
        return mask

    def openers(self, piece: bytes, budget: int) -> list[np.ndarray]:
        """The tokens that spell `piece` and then begin a text which fits the budget."""
        rest = self.vocabulary.after(piece).tobytes() if piece else b""
        with self._lock:
            groups = self._groups(self.start, rest) if rest else []
            return [group.tokens for stack, group in groups if self._fits(stack, group.state, budget - 2)]

    def along(self, tokens: Iterable[int], budget: int) -> list[Mask]:
        """The mask from which each of these tokens was drawn."""
        masks, state = [], self.start
        for used, token in enumerate(tokens):
            masks.append(self.allowed(state, budget - used))
            state = self.advance(state, token)
        return masks

    def accepts(self, state: State) -> bool:
        with self._lock:
            return self._language.accepts(self._parser, state.configs)

    def check_budget(self, budget: int) -> None:
        require_count("max_new_tokens", budget, 0, BudgetError)
        (first,) = self.start.configs
        with self._lock:
            if self._fits(*first, budget - 1):
                return
            least = self._cost(*first) + 1
        if least == math.inf:
            raise GrammarError("this tokenizer cannot spell any text of the grammar")
        raise BudgetError(f"a budget of {budget} tokens is too small: the least is {least:.0f}, EOS included")

    def _groups(self, state: State, suffixes: Suffixes = WHOLE) -> list[tuple[Any, Group]]:
        """Every group of tokens that the lexer and the parser can read, with the stack that it leaves."""
        groups = []
        feed, start, split = self._parser.feed, self._language.lexer.start, self._splitter.split
        pending = [(stack, suffixes, lexer_state) for stack, lexer_state in state.configs]
        seen = set(pending)
        while pending:
            stack, rest, lexer_state = pending.pop()
            ends, crossings = split(rest, lexer_state)
            groups += [(stack, group) for group in ends]
            for terminal, carry, rest in crossings:
                if (fed := feed(stack, terminal)) and (place := (fed, rest, start(fed.scanner, carry))) not in seen:
                    seen.add(place)
                    pending.append(place)
        return groups

    def _fits(self, stack: Any, lexer_state: int, tokens: int) -> bool:
        bound = self._bound(stack, lexer_state)
        return bound <= min(tokens, UNSPELLABLE - 1) or (bound < math.inf and self._cost(stack, lexer_state) <= tokens)

    def _cost(self, stack: Any, lexer_state: int) -> float:
        counter = self._in_tokens if self._ruled is None else self._ruled
        if counter is not None:
            return counter.cost(stack, lexer_state)
        bound = self._bound(stack, lexer_state)
        return bound if bound < UNSPELLABLE or len(self.vocabulary.single_bytes) == 256 else math.inf

    @cached_property
    def _in_tokens(self) -> Finishing | None:
        """Built when a budget first gets tight."""
        if self._language.facts > MAX_EXACT_BYTE_FACTS:
            return None
        visits: dict[tuple[Suffixes, int], int] = {}
        spare = MAX_EXACT_TOKEN_VISITS

        def moves(rest: Suffixes, lexer_state: int) -> tuple[list[tuple[int, float]], list]:
            nonlocal spare
            groups, crossings = self._splitter.split(rest, lexer_state)
            if (rest, lexer_state) not in visits:
                visits[rest, lexer_state] = 1000 + sum(len(group.tokens) for group in groups)
                spare -= visits[rest, lexer_state]
            if spare < 0:
                raise TooLargeError
            return [(group.state, int(rest == WHOLE)) for group in groups], crossings

        try:
            summaries = Summaries(self._language.grammar, self._language.lexer, moves, MAX_EXACT_FACTS)
        except TooLargeError:
            return None
        spare = 2**62
        self._finishings.append(Finishing(summaries, self._language.lexer.scanner_of))
        return self._finishings[-1]

    def _mask(self, state: State, groups: list[Group]) -> Mask:
        key = frozenset([*groups, self._eos] if not groups or self.accepts(state) else groups)
        if key not in self._masks:
            flags = np.zeros(len(self.vocabulary.pieces), dtype=bool)
            flags[np.concatenate([group.tokens for group in key])] = True
            content = np.packbits(flags).tobytes()
            if content not in self._masks:
                tokens = np.flatnonzero(flags)
                self._masks[content] = Mask(tokens, int(tokens[0]) if len(tokens) == 1 else None, content)
                self._mask_bytes += tokens.nbytes + len(content)
            self._masks[key] = self._masks[content]
            self._mask_bytes += 60 * len(key)
        return self._masks[key]

    def _state(self, configs: Iterable[Config]) -> State:
        key = frozenset(configs)
        state = self._states.get(key)
        if state is None:
            state = self._states[key] = State(key)
        return state

    def _make_room(self) -> None:
        """At the cap, forget everything. States that rows still hold stay right, and are merely no longer shared."""
        self._answers += 1
        if self.cached_entries < MAX_CACHED_ENTRIES and self.cached_bytes < MAX_CACHED_BYTES:
            return
        for state in self._states.values():
            state.following.clear()
            state.tight.clear()
        for table in (self._states, self._masks, self._parser, self._splitter, *self._finishings):
            table.clear()
        self._answers = self._mask_bytes = 0
        self._states[self.start.configs] = self.start


@lru_cache(maxsize=4)
def _vocabulary_ending_on(vocabulary: Vocabulary, eos: tuple[int, ...]) -> Vocabulary:
    return Vocabulary(vocabulary.pieces, eos)
