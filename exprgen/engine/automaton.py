"""The token automaton: which tokens keep the text valid and let it finish in time. docs/engine.md explains it."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from exprgen.engine.guide import NO_BUDGET, Mask, TextGuide
from exprgen.engine.lalr.conditions import Condition, ConditionedParser
from exprgen.engine.lalr.grammar import Grammar
from exprgen.engine.lalr.grammar_parser import GrammarParser
from exprgen.engine.lalr.language import Language
from exprgen.engine.lexer import UNSPELLABLE
from exprgen.engine.masks import Tokens, masks_of, unbundled
from exprgen.engine.parser import DEAD_END, Parser
from exprgen.engine.rules.rule import Rules
from exprgen.engine.rules.rule_parser import RuleParser
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError

Syntax = Grammar | Rules  # the engine's input, one kind for each parser

MAX_CACHED_ENTRIES = 400_000
MAX_CACHED_BYTES = 256 * 2**20

_ANSWERS_A_CHECK = 8
_THIS_TOKEN_AND_EOS = 2  # what a budget must hold besides the ending that follows a token


class _GrammarMask(NamedTuple):
    """All the tokens that the grammar allows in a state."""

    mask: Mask
    enough: int | None  # with so many tokens remaining, each of them surely fits; None if the byte bound cannot say


@dataclass(eq=False, slots=True)
class State:
    """What the text so far leaves open. A state never changes; the other fields only remember answers."""

    configs: frozenset[Hashable]  # none once the text has ended or left the grammar
    following: dict[int, State] = field(default_factory=dict)  # by token
    grammar_mask: _GrammarMask | None = None
    tight_masks: dict[int, Mask] = field(default_factory=dict)  # by the tokens remaining, where those are not enough


class Automaton(TextGuide[State]):
    """For a grammar, and optionally for a condition on top of it.

    Threads may share one: known answers are read freely, and new ones are worked out under a lock. A table here, or in
    the parts below, is only ever given a finished answer, so an interrupt leaves all of them right.
    """

    def __init__(self, syntax: Syntax, vocabulary: Vocabulary, condition: Condition | None = None) -> None:
        self._syntax, self.vocabulary, self._condition = syntax, vocabulary, condition
        self._parser, self._masks = parser_for(syntax, vocabulary, condition), masks_of(vocabulary)
        self._lock = threading.RLock()
        self._states: dict[frozenset[Hashable], State] = {}
        self._with_more_eos: dict[tuple[int, ...], Automaton] = {}
        self._answers = self._mask_bytes = 0
        self._held: set[Mask] = set()
        self.start = self._state([self._parser.first])

    def __reduce__(self) -> tuple:
        """A copy compiles again, and starts with empty caches."""
        return Automaton, (self._syntax, self.vocabulary, self._condition)

    def advance(self, state: State, token: int) -> State:
        following = state.following.get(token)
        if following is None:
            pieces = self.vocabulary.pieces
            following = state.following[token] = self.read(state, pieces[token] if 0 <= token < len(pieces) else b"")
        return following

    def read(self, state: State, piece: bytes) -> State:
        with self._lock:
            self._make_room()
            return self._state(self._parser.read(state.configs, piece) if piece else ())

    def alive(self, state: State) -> bool:
        return bool(state.configs)

    def accepts(self, state: State) -> bool:
        """Whether the text is whole."""
        with self._lock:
            return self._parser.accepts(state.configs)

    def allowed(self, state: State, remaining: int) -> Mask:
        """The tokens after which a valid text and its EOS still fit in `remaining`. Only EOS, where there are none."""
        mask, enough = state.grammar_mask or self._find_grammar_mask(state)
        if enough is not None and remaining >= enough:
            return mask
        return state.tight_masks.get(remaining) or self._find_tight_mask(state, remaining)

    def ample_budget(self, state: State) -> int:
        return (state.grammar_mask or self._find_grammar_mask(state)).enough or NO_BUDGET

    def openers(self, piece: bytes, budget: int) -> list[int]:
        with self._lock:
            return unbundled(self._parser.fitting_tokens(self.start.configs, budget - _THIS_TOKEN_AND_EOS, piece))

    def fits(self, state: State, budget: int) -> bool:
        with self._lock:
            return any(self._parser.fits(config, budget - 1) for config in state.configs)

    def least_budget(self, state: State | None = None) -> int:
        with self._lock:
            cost = min(map(self._parser.token_cost, (state or self.start).configs))
        if cost == DEAD_END:
            raise GrammarError("this tokenizer cannot spell any text of the grammar")
        return int(cost) + 1

    def also_ending_on(self, eos: Iterable[int]) -> Automaton:
        pieces, own = self.vocabulary.pieces, self.vocabulary.eos
        more = tuple(sorted({token for token in eos if 0 <= token < len(pieces)}.difference(own)))
        if more and more not in self._with_more_eos:
            vocabulary = _vocabulary_ending_on(self.vocabulary, own + more)
            self._with_more_eos[more] = Automaton(self._syntax, vocabulary, self._condition)
        return self._with_more_eos[more] if more else self

    @property
    def cached_entries(self) -> int:
        return self._answers + self._parser.cached_entries

    @property
    def cached_bytes(self) -> int:
        return self._mask_bytes + self._parser.cached_bytes

    def _find_grammar_mask(self, state: State) -> _GrammarMask:
        with self._lock:
            self._make_room()
            tokens, bound = self._parser.next_tokens(state.configs)
            enough = bound + _THIS_TOKEN_AND_EOS if tokens else 1  # with no token there is only EOS
            mask = self._mask(state, tokens)
            found = state.grammar_mask = _GrammarMask(mask, int(enough) if enough < UNSPELLABLE else None)
            return found

    def _find_tight_mask(self, state: State, remaining: int) -> Mask:
        with self._lock:
            self._make_room()
            tokens = self._parser.fitting_tokens(state.configs, remaining - _THIS_TOKEN_AND_EOS, b"")
            mask = state.tight_masks[remaining] = self._mask(state, tokens)
            return mask

    def _mask(self, state: State, tokens: Tokens) -> Mask:
        """With EOS, if the text is whole or nothing else is left."""
        may_end = not tokens or self._parser.accepts(state.configs)
        mask = self._masks.of(tokens + self.vocabulary.eos if may_end else tokens)
        if mask not in self._held:
            self._held.add(mask)
            self._mask_bytes += mask.tokens.nbytes + len(mask.content)
        return mask

    def _state(self, configs: Iterable[Hashable]) -> State:
        key = frozenset(configs)
        state = self._states.get(key)
        if state is None:
            state = self._states[key] = State(key)
        return state

    def _make_room(self) -> None:
        """At the cap, forget everything. States that rows still hold stay right, and are merely no longer shared."""
        self._answers += 1
        if self._answers % _ANSWERS_A_CHECK:
            return
        if self.cached_entries < MAX_CACHED_ENTRIES and self.cached_bytes < MAX_CACHED_BYTES:
            return
        for state in self._states.values():
            state.following.clear()
            state.tight_masks.clear()
        for table in (self._states, self._held, self._parser):
            table.clear()
        self._answers = self._mask_bytes = 0
        self._states[self.start.configs] = self.start


def parser_for(syntax: Syntax, vocabulary: Vocabulary, condition: Condition | None = None) -> Parser[Any]:
    """The type of its configs is left open, since the automaton only hands them back to it."""
    if isinstance(syntax, Rules):
        return RuleParser(syntax, vocabulary)
    language = Language(syntax, vocabulary.single_bytes)
    return ConditionedParser(language, vocabulary, condition) if condition else GrammarParser(language, vocabulary)


@lru_cache(maxsize=4)
def _vocabulary_ending_on(vocabulary: Vocabulary, eos: tuple[int, ...]) -> Vocabulary:
    return Vocabulary(vocabulary.pieces, eos, vocabulary.special)
