"""What one vocabulary can write of each term. All constraints share it, so a string is split once for all schemas."""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np

from exprgen.engine.lexer import UNSPELLABLE, LexerState
from exprgen.engine.masks import Bundle, Tokens, bundled
from exprgen.engine.splitter import Splitter
from exprgen.engine.terms.distances import Distances
from exprgen.engine.terms.term import EMPTY, PLAIN, Term
from exprgen.engine.terms.word_tokens import tokens_by_state, ways_to_spell
from exprgen.engine.terms.words import Avoiding, Words
from exprgen.engine.vocabulary import TOKEN_END, WHOLE, Suffixes, Trie, Vocabulary

MAX_LEXICON_ENTRIES = 500_000
MAX_LEXICON_BYTES = 256 * 2**20

_LOOSE_UP_TO = 64

Exits = tuple[Suffixes, ...]  # what may be left of a token after something has been read whole
Spellings = dict[Suffixes, float]  # for each such rest, the fewest tokens that are begun on the way


class Reach(NamedTuple):
    """What some suffixes make of a term, or of a rule, whatever comes after it."""

    tokens: Tokens  # those that end within it, or with it
    longest: float  # after any of those, so many bytes suffice to finish it
    exits: Exits  # of those that go on beyond it
    doubtful: Tokens = ()  # those that must be read one by one, since they hold parts of two texts that must differ


class Lexicon:
    """Known answers are read freely, and new ones are worked out under a lock."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._lock = threading.RLock()
        self._splitter = Splitter(vocabulary)
        self._plain, self._unplain = _plain_and_others(vocabulary)
        self._clear()

    def reach(self, state: LexerState, rest: Suffixes) -> Reach:
        reach = self._reaches.get((state, rest))
        if reach is None:
            with self._lock:
                self._make_room()
                reach = self._reaches[state, rest] = self._find_reach(state, rest)
        return reach

    def groups(self, state: LexerState, rest: Suffixes) -> list[tuple[LexerState, Tokens]]:
        """The tokens of a reach, by the state in which they end."""
        groups = self._groups.get((state, rest))
        if groups is None:
            with self._lock:
                self._make_room()
                groups = self._groups[state, rest] = self._find_groups(state, rest)
        return groups

    def spellings(self, state: LexerState, rest: Suffixes) -> Spellings:
        """Of the state's shortest texts. A token is paid for when it starts, so the rest of one is free."""
        spellings = self._spellings.get((state, rest))
        if spellings is None:
            with self._lock:
                self._make_room()
                spellings = self._spellings[state, rest] = self._find_spellings(self.distances.closing(state), rest)
        return spellings

    def _find_groups(self, state: LexerState, rest: Suffixes) -> list[tuple[LexerState, Tokens]]:
        if isinstance(state, Words):
            return [(end, tuple(tokens)) for end, tokens in tokens_by_state(state, self._splitter.trie(rest)).items()]
        return [(group.state, bundled(group.tokens)) for group in self._splitter.split(rest, state).groups]

    def _find_reach(self, state: LexerState, rest: Suffixes) -> Reach:
        if isinstance(state, Words):
            return self._of_words(state, rest)
        if isinstance(state, Avoiding):
            return self._of_base(state, rest) or self._of_split(state, rest)
        if isinstance(state, Term) and (loose := state.loosened(self._vocabulary.longest)) is not state:
            # A limit that no token and no shortest ending after it can get to changes nothing.
            reach = self.reach(loose, rest)
            if state.loosened(self._vocabulary.longest + reach.longest) is loose:
                return reach
        return (rest == WHOLE and isinstance(state, Term) and self._of_unplain(state)) or self._of_split(state, rest)

    def _of_unplain(self, state: Term) -> Reach | None:
        """Where every plain token is allowed and none can get past the term's end, only the others are tried."""
        if not state.encloses_plain or not self._unplain:
            return None
        if (distance := self.distances.of(state.after_plain())) >= UNSPELLABLE:
            return None
        others = self._of_split(state, self._unplain)
        return Reach(self._plain + others.tokens, max(distance, others.longest), others.exits)

    def _of_split(self, state: LexerState, rest: Suffixes) -> Reach:
        groups, crossings = self._splitter.split(rest, state)
        distances = [self.distances.of(group.state) for group in groups]
        live = [group.tokens for group, distance in zip(groups, distances, strict=True) if distance < math.inf]
        tokens = np.concatenate(live or [np.empty(0, dtype=np.int32)])
        self._bytes += tokens.nbytes
        longest = max([distance for distance in distances if distance < math.inf], default=0)
        return Reach(bundled(tokens), longest, (rest,) * state.whole + tuple([each.rest for each in crossings]))

    def _of_words(self, state: Words, rest: Suffixes) -> Reach:
        """Each word is followed down the trie, with no lexer states in between."""
        tokens: list[int] = []
        exits = [rest] * state.whole
        root, texts = self._splitter.trie(rest), state.texts[state.whole :]
        firsts, depth = root.children, state.depth
        for text in [text for text in texts if text[depth] in firsts]:
            node: Trie | None = root
            for byte in text[state.depth :]:
                if (node := node.children.get(byte)) is None:  # type: ignore[union-attr]
                    break
                tokens += node.tokens
            if node and node.suffixes:
                exits.append(node.suffixes)
        longest = (
            max(map(len, texts), default=0) - state.depth if self.distances.spells(b"".join(texts)) else UNSPELLABLE
        )
        if len(exits) > 1 + state.whole:
            exits[state.whole :] = self._joined(exits[state.whole :])
        return Reach(tuple(tokens) if len(tokens) < _LOOSE_UP_TO else bundled(np.unique(tokens)), longest, tuple(exits))

    def _of_base(self, state: Avoiding, rest: Suffixes) -> Reach | None:
        """The base's reach, less the tokens that finish a rival. None where rivals could leave a token no way on."""
        rivals = state.rivals.texts if isinstance(state.rivals, Words) else (b"",)
        depth = state.rivals.depth if isinstance(state.rivals, Words) else 0
        base = state.base
        if isinstance(base, Term) and base.loosened(self._vocabulary.longest) is not base:
            return None
        longest = self._longest_avoiding(base, rest, 2 ** len(rivals).bit_length())
        if longest == math.inf:
            return None
        tokens, _, exits, _ = self.reach(base, rest)
        if base.whole and not state.whole:
            exits = exits[1:]
        root = self._splitter.trie(rest)
        for text in rivals[state.rivals.whole :]:
            node: Trie | None = root
            for byte in text[depth:]:
                if (node := node.children.get(byte)) is None:  # type: ignore[union-attr]
                    break
            if node:
                if node.tokens and _read(base, text[depth:]) is EMPTY:
                    tokens = _without(tokens, node.tokens)
                exits = exits[: state.whole] + self._joined(exits[state.whole :], node.suffixes)
        return Reach(tokens, longest, exits)

    def _longest_avoiding(self, state: LexerState, rest: Suffixes, taken: int) -> float:
        if (key := (state, rest, taken)) not in self._slack:
            ends = [group.state for group in self._splitter.split(rest, state).groups if group.state is not EMPTY]
            live = [end for end in ends if self.distances.of(end) < math.inf]
            self._slack[key] = max([self.distances.avoiding(end, taken) for end in live], default=0)
        return self._slack[key]

    def _joined(self, rests: Iterable[Suffixes], but: bytes = b"") -> Exits:
        places = np.setdiff1d(np.frombuffer(b"".join(rests), dtype=np.int32), np.frombuffer(but, dtype=np.int32))
        return (self._splitter.trie(places.tobytes()).suffixes,) if len(places) else ()

    def _find_spellings(self, first: LexerState, first_rest: Suffixes) -> Spellings:
        """Breadth first, a token at a time. The first that finds an exit has found the cheapest way to it."""
        spellings: Spellings = {first_rest: 0} if first.whole else {}
        if isinstance(first, Words):
            return self._spellings_of_words(first, first_rest) | spellings
        layer, seen, spent = [(first, first_rest)], set(), int(first_rest == WHOLE)
        while layer:
            following = []
            for state, rest in layer:
                groups, crossings = self._splitter.split(rest, state)
                for crossing in crossings:
                    spellings.setdefault(crossing.rest, spent)
                for group in groups:
                    if group.state.whole:
                        spellings.setdefault(WHOLE, spent)
                    if group.state not in seen:
                        seen.add(group.state)
                        following.append((group.state, WHOLE))
            layer, spent = following, spent + 1
        return spellings

    def _spellings_of_words(self, state: Words, rest: Suffixes) -> Spellings:
        tries, paid = (self._splitter.trie(rest), self._vocabulary.trie), int(rest == WHOLE)
        spellings: Spellings = {}
        by_cost: dict[float, dict[Suffixes, None]] = {}
        for text in state.texts[state.whole :]:
            for left, spent in ways_to_spell(text[state.depth :], *tries):
                if left == WHOLE:
                    spellings[WHOLE] = min(spellings.get(WHOLE, math.inf), paid + spent)
                else:
                    by_cost.setdefault(paid + spent, {})[left] = None
        for spent, lefts in sorted(by_cost.items()):
            for left in self._joined(lefts) if len(lefts) > 1 else lefts:
                spellings.setdefault(left, spent)
        return spellings

    def _make_room(self) -> None:
        entries = len(self._reaches) + len(self._groups) + len(self._spellings) + len(self.distances)
        if entries > MAX_LEXICON_ENTRIES or self._bytes + self._splitter.cached_bytes > MAX_LEXICON_BYTES:
            self._clear()

    def _clear(self) -> None:
        self.distances, self._bytes = Distances(self._vocabulary.single_bytes), 0
        self._reaches: dict[tuple[LexerState, Suffixes], Reach] = {}
        self._groups: dict[tuple[LexerState, Suffixes], list[tuple[LexerState, Tokens]]] = {}
        self._spellings: dict[tuple[LexerState, Suffixes], Spellings] = {}
        self._slack: dict[tuple[LexerState, Suffixes, int], float] = {}
        self._splitter.clear()


def _plain_and_others(vocabulary: Vocabulary) -> tuple[Tokens, Suffixes]:
    is_plain = np.array([symbol in PLAIN or symbol == TOKEN_END for symbol in range(TOKEN_END + 1)])
    starts = np.frombuffer(vocabulary.trie.suffixes, dtype=np.int32)
    tokens = vocabulary.owners[starts]
    others = np.isin(tokens, vocabulary.owners[~is_plain[vocabulary.symbols]])
    return bundled(tokens[~others]), starts[others].tobytes()


def _read(state: LexerState | None, text: bytes) -> LexerState | None:
    for byte in text:
        state = state and state.after(byte)
    return state


def _without(tokens: Tokens, unwanted: tuple[int, ...]) -> Tokens:
    return tuple(
        Bundle(part.tokens[~np.isin(part.tokens, unwanted)]) if isinstance(part, Bundle) else part
        for part in tokens
        if part not in unwanted
    )


_lexicons: WeakKeyDictionary[Vocabulary, Lexicon] = WeakKeyDictionary()


def lexicon_of(vocabulary: Vocabulary) -> Lexicon:
    # A strong reference from the value would keep its key alive for ever.
    return _lexicons.get(vocabulary) or _lexicons.setdefault(vocabulary, Lexicon(proxy(vocabulary)))
