"""Guesses the next token, so that it can be run ahead. A wrong guess costs time, and changes no result.

It mixes what the constraint predicts, what the prompt has after the same tokens, and what the model did before in a
like place. The more often it has seen a place, the more the last one counts.
"""

from collections.abc import Sequence
from itertools import groupby
from os.path import commonprefix
from string import ascii_letters, digits
from typing import NamedTuple

from exprgen.engine.guide import Mask

_MOST_ENTRIES = 20_000
_MOST_TOKENS = 6  # that one tally keeps
_MEMORY = 64  # visits, after which the older ones fade
_SPELLED_UP_TO = 256  # tokens; a wider mask is free text
_MOST_BRANCHES = 4
_TRUST_IN_SPELLING, _TRUST_IN_PROMPT, _TRUST_IN_SCOUT = 0.9, 0.5, 0.9
_KINDS_OF_BYTE = bytes.maketrans((ascii_letters + digits).encode(), b"a" * 26 + b"A" * 26 + b"0" * 10)
_COPY = -1  # stands for whichever token the prompt suggests


class Place(NamedTuple):
    """Masks are told apart by content: a full automaton makes them anew, and that must not change a seeded run."""

    mask: Mask
    state: int
    recent: tuple[int, ...]  # the last three tokens
    prompt: PromptIndex


class PromptIndex:
    """What follows a token or two in a prompt. Spaces round a token do not count: a copy often starts without one."""

    def __init__(self, prompt: Sequence[int], pieces: list[bytes]) -> None:
        self.pieces = pieces
        self.scouted: dict[tuple[int, int], list[tuple[int, float]]] = {}  # by state and last token
        words = list(map(self._word, prompt))
        self._after_one = dict(zip(words, prompt[1:], strict=False))
        self._after_two = dict(zip(zip(words, words[1:], strict=False), prompt[2:], strict=False))

    def suggest(self, place: Place) -> tuple[int | None, bytes]:
        """A token that the mask allows, and its kind: a copy stops at a comma more often than within a word."""
        before_last, last = map(self._word, place.recent[-2:])
        token = self._after_two.get((before_last, last), self._after_one.get(last))
        if token is None or not _allows(place.mask, token):
            return None, b""
        piece = self.pieces[token]
        return token, piece[: 1 + piece.startswith(b" ")].translate(_KINDS_OF_BYTE)

    def _word(self, token: int) -> bytes:
        return self.pieces[token].strip() if token < len(self.pieces) else b""


class _Tally:
    __slots__ = ("visits", "weights")

    def __init__(self) -> None:
        self.visits, self.weights = 0.0, dict[int, float]()

    def add(self, chances: list[tuple[int, float]]) -> None:
        weights = self.weights
        for token, chance in chances:
            weights[token] = weights.get(token, 0) + chance
        self.visits += 1
        if self.visits > _MEMORY or len(weights) > 2 * _MOST_TOKENS:
            fade = 0.5 if self.visits > _MEMORY else 1
            best = sorted(weights, key=weights.__getitem__)[-_MOST_TOKENS:]
            self.visits, self.weights = self.visits * fade, {token: weights[token] * fade for token in best}


class Drafter:
    def __init__(self) -> None:
        self._tallies: dict[tuple, _Tally] = {}
        self._spellings: dict[bytes, dict[int, float]] = {}

    def learn(self, place: Place, chances: list[tuple[int, float]]) -> None:
        """A wider context learns only while the narrower ones are new, since it is asked only then."""
        if len(self._tallies) + len(self._spellings) > _MOST_ENTRIES:
            self._tallies, self._spellings = {}, {}
        copied, kind = self._copy(place)
        chances = [(_COPY if token == copied else token, chance) for token, chance in chances]
        for context in _contexts(place, kind):
            tally = self._tallies.get(context) or self._tallies.setdefault(context, _Tally())
            tally.add(chances)
            if tally.visits > 2:
                return

    def likely(self, place: Place) -> dict[int, float]:
        """Tokens that the mask allows, with their chances."""
        copied, kind = self._copy(place)
        chances: dict[int, float] = {}
        left = 1.0  # each context leaves to the wider ones the weight of one visit
        if scouted := place.prompt.scouted.get((place.state, place.recent[-1])):
            chances = {token: chance * _TRUST_IN_SCOUT for token, chance in scouted if _allows(place.mask, token)}
            left -= _TRUST_IN_SCOUT
        for context in _contexts(place, kind):
            if tally := self._tallies.get(context):
                left /= tally.visits + 1
                for token, weight in tally.weights.items():
                    chances[token] = chances.get(token, 0) + weight * left
        guesses = self._spelled(place.mask, place.prompt.pieces) or {_COPY: _TRUST_IN_PROMPT}
        for token, chance in guesses.items():
            chances[token] = chances.get(token, 0) + chance * left
        if (chance := chances.pop(_COPY, 0)) and copied is not None:
            chances[copied] = chances.get(copied, 0) + chance
        return chances

    def _copy(self, place: Place) -> tuple[int | None, bytes]:
        """Where the constraint spells the text out, the prompt is not asked."""
        return (None, b"") if self._spelled(place.mask, place.prompt.pieces) else place.prompt.suggest(place)

    def _spelled(self, mask: Mask, pieces: list[bytes]) -> dict[int, float]:
        if len(mask.tokens) > _SPELLED_UP_TO:
            return {}
        if mask.content not in self._spellings:
            self._spellings[mask.content] = _usual_tokens({pieces[token]: token for token in mask.tokens.tolist()})
        return self._spellings[mask.content]


def _allows(mask: Mask, token: int) -> bool:
    return token <= mask.tokens[-1] and mask.tokens[mask.tokens.searchsorted(token)] == token


def _contexts(place: Place, kind: bytes) -> tuple[tuple, ...]:
    content = place.mask.content
    return (content, kind, place.recent), (content, kind, place.recent[-1]), (content, kind)


def _usual_tokens(tokens: dict[bytes, int]) -> dict[int, float]:
    """For each first byte, the longest token within the text that must then follow. Tokenizers mostly write that one.

    Of `n`, `na`, `nam` and `name` it is `name`. Of `:`, `:"`, `:"$` and `:"/` it is `:"`, where the others part.
    """
    usual = []
    for _, run in groupby(sorted(tokens), lambda piece: piece[:1]):
        pieces = list(run)
        ends = [piece for piece, after in zip(pieces, [*pieces[1:], None], strict=True) if not _extends(after, piece)]
        known = commonprefix(ends) or b""
        usual.append(tokens[max((piece for piece in pieces if known.startswith(piece)), key=len, default=pieces[0])])
    return dict.fromkeys(usual, _TRUST_IN_SPELLING / len(usual)) if len(usual) <= _MOST_BRANCHES else {}


def _extends(longer: bytes | None, piece: bytes) -> bool:
    return longer is not None and longer.startswith(piece)
