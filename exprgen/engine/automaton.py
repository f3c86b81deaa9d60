"""The token automaton: which tokens keep the text valid and let it finish in time. docs/engine.md explains it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from exprgen.engine.conditions import Condition, ConditionedParser
from exprgen.engine.grammar import Grammar
from exprgen.engine.grammar_parser import GrammarParser
from exprgen.engine.guide import NO_BUDGET, Guide, Mask
from exprgen.engine.language import UNSPELLABLE, Language
from exprgen.engine.lexer import DEAD
from exprgen.engine.parser import DEAD_END, Config, CostedParser, ParserStack
from exprgen.engine.splitter import WHOLE, Group, Splitter, Suffixes
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, GrammarError, require_count

MAX_CACHED_ENTRIES = 400_000
MAX_CACHED_BYTES = 256 * 2**20

_THIS_TOKEN_AND_EOS = 2  # what a budget must hold besides the ending that follows a token


class _GrammarMask(NamedTuple):
    """All the tokens that the grammar allows in a state."""

    mask: Mask
    enough: int | None  # with so many tokens remaining, each of them surely fits; None if the byte bound cannot say


@dataclass(eq=False, slots=True)
class State:
    """What the text so far leaves open. A state never changes; the other fields only remember answers."""

    configs: frozenset[Config[ParserStack]]  # none once the text has ended or left the grammar
    following: dict[int, "State"] = field(default_factory=dict)  # by token
    grammar_mask: _GrammarMask | None = None
    tight_masks: dict[int, Mask] = field(default_factory=dict)  # by the tokens remaining, where those are not enough


class Automaton(Guide[State]):
    """For a grammar, and optionally for a condition on top of it.

    Threads may share one: known answers are read freely, and new ones are worked out under a lock. A table here, or in
    the parts below, is only ever given a finished answer, so an interrupt leaves all of them right.
    """

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary, condition: Condition | None = None) -> None:
        self.vocabulary, self._condition = vocabulary, condition
        self._language = language = Language(grammar, vocabulary.single_bytes)
        self._splitter = splitter = Splitter(language.lexer, vocabulary)
        self._parser = _parser_for(language, splitter, condition)
        self._eos = Group(DEAD, np.array(vocabulary.eos))
        self._lock = threading.RLock()
        self._states: dict[frozenset[Config[ParserStack]], State] = {}
        self._masks: dict[frozenset[Group] | bytes, Mask] = {}  # by its groups, and by its content
        self._with_more_eos: dict[tuple[int, ...], Automaton] = {}
        self._answers = self._mask_bytes = 0
        self.start = self._state([language.first(self._parser)])

    def __reduce__(self) -> tuple:
        """A copy compiles again, and starts with empty caches."""
        return Automaton, (self._language.grammar, self.vocabulary, self._condition)

    def advance(self, state: State, token: int) -> State:
        following = state.following.get(token)
        if following is None:
            pieces = self.vocabulary.pieces
            following = state.following[token] = self.read(state, pieces[token] if 0 <= token < len(pieces) else b"")
        return following

    def read(self, state: State, piece: bytes) -> State:
        """The state after some bytes. No bytes stand for a token that is not text, which no grammar allows."""
        with self._lock:
            self._make_room()
            configs = self._language.read(self._parser, state.configs, piece) if piece else ()
            return self._state(config for config in configs if self._parser.byte_bound(*config) != DEAD_END)

    def alive(self, state: State) -> bool:
        return bool(state.configs)

    def accepts(self, state: State) -> bool:
        """Whether the text is whole."""
        with self._lock:
            return self._language.accepts(self._parser, state.configs)

    def allowed(self, state: State, remaining: int) -> Mask:
        """The tokens after which a valid text and its EOS still fit in `remaining`. Only EOS, where there are none."""
        mask, enough = state.grammar_mask or self._find_grammar_mask(state)
        if enough is not None and remaining >= enough:
            return mask
        return state.tight_masks.get(remaining) or self._find_tight_mask(state, remaining)

    def ample_budget(self, state: State) -> int:
        return (state.grammar_mask or self._find_grammar_mask(state)).enough or NO_BUDGET

    def openers(self, piece: bytes, budget: int) -> list[np.ndarray]:
        """The tokens that spell `piece` and then begin a text which fits the budget."""
        rest = self.vocabulary.after(piece).tobytes() if piece else b""
        with self._lock:
            return [group.tokens for group in self._fitting_groups(self.start, budget, rest)] if rest else []

    def check_budget(self, budget: int) -> None:
        require_count("max_new_tokens", budget, 0, BudgetError)
        (first,) = self.start.configs
        with self._lock:
            if self._fits(*first, budget - 1):
                return
            cost = self._parser.token_cost(*first)
        if cost == DEAD_END:
            raise GrammarError("this tokenizer cannot spell any text of the grammar")
        raise BudgetError(f"a budget of {budget} tokens is too small: the least is {cost + 1:.0f}, EOS included")

    def also_ending_on(self, eos: Iterable[int]) -> "Automaton":
        pieces, own = self.vocabulary.pieces, self.vocabulary.eos
        more = tuple(sorted({token for token in eos if 0 <= token < len(pieces)}.difference(own)))
        if more and more not in self._with_more_eos:
            vocabulary = _vocabulary_ending_on(self.vocabulary, own + more)
            self._with_more_eos[more] = Automaton(self._language.grammar, vocabulary, self._condition)
        return self._with_more_eos[more] if more else self

    @property
    def cached_entries(self) -> int:
        return self._answers + self._parser.cached_entries

    @property
    def cached_bytes(self) -> int:
        return self._mask_bytes + self._splitter.cached_bytes + self._parser.cached_bytes

    def _find_grammar_mask(self, state: State) -> _GrammarMask:
        with self._lock:
            self._make_room()
            bounds = [(self._parser.byte_bound(stack, group.state), group) for stack, group in self._groups(state)]
            live = [(bound, group) for bound, group in bounds if bound != DEAD_END]
            # With no live group there is only EOS, which needs one token.
            enough = max([bound + _THIS_TOKEN_AND_EOS for bound, _ in live], default=1)
            mask = self._mask(state, [group for _, group in live])
            found = state.grammar_mask = _GrammarMask(mask, int(enough) if enough < UNSPELLABLE else None)
            return found

    def _find_tight_mask(self, state: State, remaining: int) -> Mask:
        with self._lock:
            self._make_room()
            mask = state.tight_masks[remaining] = self._mask(state, self._fitting_groups(state, remaining))
            return mask

    def _fitting_groups(self, state: State, remaining: int, suffixes: Suffixes = WHOLE) -> list[Group]:
        for_ending = remaining - _THIS_TOKEN_AND_EOS
        return [group for stack, group in self._groups(state, suffixes) if self._fits(stack, group.state, for_ending)]

    def _groups(self, state: State, suffixes: Suffixes = WHOLE) -> list[tuple[ParserStack, Group]]:
        """Every group of tokens that the lexer and the parser can read, with the stack that it leaves.

        A token may run over several lexemes. Each time one ends, the parser is fed, and the search goes on with the
        rest of the tokens that got so far.
        """
        groups = []
        feed, start, split = self._parser.feed, self._language.lexer.start, self._splitter.split
        pending = [(stack, suffixes, lexer_state) for stack, lexer_state in state.configs]
        seen = set(pending)
        while pending:
            stack, rest, lexer_state = pending.pop()
            ends, crossings = split(rest, lexer_state)
            groups += [(stack, group) for group in ends]
            for terminal, restriction, rest in crossings:
                fed = feed(stack, terminal)
                if fed and (onward := (fed, rest, start(fed.scanner, restriction))) not in seen:
                    seen.add(onward)
                    pending.append(onward)
        return groups

    def _fits(self, stack: ParserStack, lexer_state: int, tokens: int) -> bool:
        """Whether the text can be finished in so many tokens, EOS apart."""
        bound = self._parser.byte_bound(stack, lexer_state)
        if bound <= tokens and bound < UNSPELLABLE:
            return True
        return bound != DEAD_END and self._parser.token_cost(stack, lexer_state) <= tokens

    def _mask(self, state: State, groups: list[Group]) -> Mask:
        """The groups' tokens, and EOS if the text is whole or nothing else is left."""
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

    def _state(self, configs: Iterable[Config[ParserStack]]) -> State:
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
            state.tight_masks.clear()
        for table in (self._states, self._masks, self._parser, self._splitter):
            table.clear()
        self._answers = self._mask_bytes = 0
        self._states[self.start.configs] = self.start


def _parser_for(language: Language, splitter: Splitter, condition: Condition | None) -> CostedParser[Any]:
    """The type of its stacks is left open, since the automaton only hands them back to it."""
    return GrammarParser(language, splitter) if condition is None else ConditionedParser(language, splitter, condition)


@lru_cache(maxsize=4)
def _vocabulary_ending_on(vocabulary: Vocabulary, eos: tuple[int, ...]) -> Vocabulary:
    return Vocabulary(vocabulary.pieces, eos)
