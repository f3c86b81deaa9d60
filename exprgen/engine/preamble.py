"""Free text up to a delimiter, and then an answer. The free text never takes a token that the answer needs."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from exprgen.engine.automaton import Automaton, State
from exprgen.engine.characters import EVERY_CHARACTER
from exprgen.engine.guide import NO_BUDGET, Mask, TextGuide
from exprgen.engine.masks import Bundle, masks_of
from exprgen.engine.rules.rule import Built, Rules
from exprgen.engine.terms.operators import all_of, literal, one_of, other_than, sequence
from exprgen.engine.terms.term import ANYTHING
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError


class _Free(NamedTuple):
    state: State
    left: int  # the tokens that the free text and the delimiter may still take


class _Answering(NamedTuple):
    state: Any  # the answer's


_Position = _Free | _Answering


class Preamble(TextGuide[_Position]):
    """`most` limits the free text alone. That limit is part of the constraint, so it does not make a text closed."""

    def __init__(self, delimiter: str, most: int | None, answer: TextGuide[Any]) -> None:
        self._delimiter, self._most, self._answer = delimiter, most, answer
        if any(answer.vocabulary.special.get(delimiter) == eos for eos in answer.vocabulary.eos):
            raise GrammarError(f"the delimiter {delimiter!r} ends the generation, so no answer could follow it")
        self.vocabulary, self._free = _free_text(delimiter, answer.vocabulary)
        self._last_byte, self._answer_budget = delimiter.encode()[-1:], answer.least_budget()
        self._overruns: dict[State, list[tuple[int, Any]]] = {}
        self._masks: dict[tuple, Mask] = {}
        self.start = _Free(self._free.start, NO_BUDGET if most is None else most + self._free.least_budget() - 1)

    def __reduce__(self) -> tuple:
        return Preamble, (self._delimiter, self._most, self._answer)

    def advance(self, position: _Position, token: int) -> _Position:
        if isinstance(position, _Answering):
            return _Answering(self._answer.advance(position.state, token))
        piece = self.vocabulary.pieces[token] if 0 <= token < len(self.vocabulary.pieces) else b""
        if self._last_byte in piece:
            return self.read(position, piece)
        return _Free(self._free.advance(position.state, token), position.left - (self._most is not None))

    def read(self, position: _Position, piece: bytes) -> _Position:
        if isinstance(position, _Answering):
            return _Answering(self._answer.read(position.state, piece))
        for end in [index + 1 for index, byte in enumerate(piece) if byte == self._last_byte[0]]:
            if self._free.accepts(self._free.read(position.state, piece[:end])):
                start = self._answer.start
                return _Answering(self._answer.read(start, piece[end:]) if piece[end:] else start)
        return _Free(self._free.read(position.state, piece), position.left - (self._most is not None))

    def allowed(self, position: _Position, remaining: int) -> Mask:
        if isinstance(position, _Answering):
            return self._answer.allowed(position.state, remaining)
        mask = self._free.allowed(position.state, self._free_budget(position, remaining))
        overruns = [token for token, state in self._overruns_of(position) if self._answer.fits(state, remaining - 1)]
        if not overruns:
            return mask
        if (key := (mask, *overruns)) not in self._masks:
            own = [] if mask.tokens.item(0) in self.vocabulary.eos else [Bundle(mask.tokens)]
            self._masks[key] = masks_of(self.vocabulary).of([*own, *overruns])
        return self._masks[key]

    def ample_budget(self, position: _Position) -> int:
        return self._answer.ample_budget(position.state) if isinstance(position, _Answering) else NO_BUDGET

    def alive(self, position: _Position) -> bool:
        if isinstance(position, _Answering):
            return self._answer.alive(position.state)
        return self.fits(position, NO_BUDGET)

    def fits(self, position: _Position, budget: int) -> bool:
        if isinstance(position, _Answering):
            return self._answer.fits(position.state, budget)
        return self._free.fits(position.state, self._free_budget(position, budget))

    def least_budget(self) -> int:
        return self._free.least_budget() - 1 + self._answer_budget

    def also_ending_on(self, eos: Sequence[int]) -> Preamble:
        answer = self._answer.also_ending_on(eos)
        return self if answer is self._answer else Preamble(self._delimiter, self._most, answer)

    def _free_budget(self, position: _Free, remaining: int) -> int:
        """For the free text's automaton, which counts on an EOS of its own."""
        return min(position.left, remaining - self._answer_budget) + 1

    def _overruns_of(self, position: _Free) -> list[tuple[int, Any]]:
        """The tokens that finish the delimiter and go on into the answer, each with the answer's state."""
        if position.state not in self._overruns:
            tokens = self._free_overruns(position.state)
            after = [(token, self.read(position, self.vocabulary.pieces[token]).state) for token in tokens]
            self._overruns[position.state] = [(token, state) for token, state in after if self._answer.alive(state)]
        return self._overruns[position.state]

    def _free_overruns(self, state: State) -> list[int]:
        delimiter = self._delimiter.encode()
        ends = [delimiter[cut:] for cut in range(1, len(delimiter))]
        ends = [end for end in ends if self._free.accepts(self._free.read(state, end))]
        rests = [rest for end in ends if (rest := self.vocabulary.after(end))]
        return [*self.vocabulary.tokens_of(b"".join(rests)).tolist(), *_holding(delimiter, self.vocabulary)]


@lru_cache(maxsize=16)
def _holding(delimiter: bytes, vocabulary: Vocabulary) -> list[int]:
    return [token for token, piece in enumerate(vocabulary.pieces) if delimiter in piece[:-1]]


@lru_cache(maxsize=4)
def _free_text(delimiter: str, vocabulary: Vocabulary) -> tuple[Vocabulary, Automaton]:
    """A special token gets its name as its text, for the free text alone, if the delimiter holds it or closes it."""
    named = {
        token: name.encode()
        for name, token in vocabulary.special.items()
        if name in delimiter or f"{name[:1]}/{name[1:]}" in delimiter
    }
    if named:
        pieces = [named.get(token, piece) for token, piece in enumerate(vocabulary.pieces)]
        vocabulary = Vocabulary(pieces, vocabulary.eos, vocabulary.special)
    return vocabulary, Automaton(Rules(partial(_up_to, delimiter)), vocabulary)


def _up_to(delimiter: str) -> Built:
    ending = sequence(ANYTHING, literal(delimiter))
    return Built((all_of([ending, other_than(sequence(ending, one_of(EVERY_CHARACTER), ANYTHING))]),))
