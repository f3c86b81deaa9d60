"""Short sentences of a grammar, as rows of terminals, that between them use each rule in each place."""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, islice

Symbol = int | str  # a terminal's number, or a rule's name
Sentence = tuple[int, ...]
Production = tuple[str, tuple[Symbol, ...]]
_Context = tuple[Sentence, Sentence]  # what stands before something, and after it
_Links = dict[Symbol, list[tuple[Symbol, Sentence, Sentence]]]

_LONGEST = 2000  # terminals in a sentence
_MOST_TERMINALS = 60_000  # in all the sentences of one kind
_RANDOM_SENTENCES, _MOST_RANDOM_CHOICES = 400, 12


class Sentences:
    def __init__(self, productions: list[Production], start: str) -> None:
        self._start, self._shortest = start, _shortest_texts(productions)
        self._productions = [each for each in productions if all(map(self._has_text, each[1]))]
        self._options: dict[Symbol, list[tuple[Symbol, ...]]] = defaultdict(list)
        self._places: dict[Symbol, list[tuple[Production, int]]] = defaultdict(list)
        inward: _Links = defaultdict(list)
        self._ended: _Links = defaultdict(list)  # the rules that can end with a symbol
        self._begun: _Links = defaultdict(list)  # and those that can begin with it
        for name, symbols in self._productions:
            self._options[name].append(symbols)
            for index, symbol in enumerate(symbols):
                if isinstance(symbol, int) and any(isinstance(each, int) for each in symbols[:index]):
                    continue
                before, after = self._text(symbols[:index]), self._text(symbols[index + 1 :])
                self._places[symbol].append(((name, symbols), index))
                inward[name].append((symbol, before, after))
                self._ended[symbol] += [(name, before, after)] * (not after)
                self._begun[symbol] += [(name, before, after)] * (not before)
        self._contexts = _contexts(start, inward, outward=False)

    def covering(self, conflicts: list[tuple[Production, int]]) -> list[Sentence]:
        """The shortest come first. A conflict is a production that may not be reduced before a terminal."""
        kinds = [self._of_each_production(), self._of_each_place()]
        if conflicts:
            kinds += [self._of_conflicts(conflicts), self._at_random()]
        return sorted(dict.fromkeys(sentence for kind in kinds for sentence in _limited(kind)), key=len)

    def _of_each_production(self) -> Iterator[Sentence]:
        for name, symbols in self._productions:
            yield from self._within(name, self._text(symbols))

    def _of_each_place(self) -> Iterator[Sentence]:
        for inner, option in self._productions:
            for (name, symbols), index in self._places[inner]:
                yield from self._within(name, self._text((*symbols[:index], *option, *symbols[index + 1 :])))

    def _of_conflicts(self, conflicts: list[tuple[Production, int]]) -> Iterator[Sentence]:
        """Each way in which the terminal can come straight after the production."""
        endings = {name: _contexts(name, self._ended, outward=True) for name in {each[0][0] for each in conflicts}}
        openings = {first: _contexts(first, self._begun, outward=True) for first in {each[1] for each in conflicts}}
        for (inner, option), terminal in conflicts:
            if not all(map(self._has_text, option)):
                continue
            for ending, (before, _) in endings[inner].items():
                for (name, symbols), index in self._places[ending]:
                    for later, symbol in enumerate(symbols[index + 1 :], index + 1):
                        if symbol in openings[terminal]:
                            middle = (*before, *option, terminal, *openings[terminal][symbol][1])
                            yield from self._within(name, self._text(symbols[:index] + middle + symbols[later + 1 :]))
                        if self._text([symbol]):
                            break

    def _at_random(self) -> Iterator[Sentence]:
        """Some losses need several choices to come together. The seed is fixed, so the answer never changes."""
        rng = random.Random(0)
        for attempt in range(_RANDOM_SENTENCES * self._has_text(self._start)):
            symbols: list[Symbol] = [self._start]
            for _ in range(2 + attempt % _MOST_RANDOM_CHOICES):
                if places := [index for index, symbol in enumerate(symbols) if isinstance(symbol, str)]:
                    place = rng.choice(places)
                    symbols[place : place + 1] = rng.choice(self._options[symbols[place]])
            yield self._text(symbols)

    def _within(self, name: str, text: Sentence) -> list[Sentence]:
        return [self._contexts[name][0] + text + self._contexts[name][1]] if name in self._contexts else []

    def _has_text(self, symbol: Symbol) -> bool:
        return isinstance(symbol, int) or symbol in self._shortest

    def _text(self, symbols: Iterable[Symbol]) -> Sentence:
        return _text(symbols, self._shortest)


def _text(symbols: Iterable[Symbol], shortest: dict[str, Sentence]) -> Sentence:
    text: list[int] = []
    for symbol in symbols:
        text += (symbol,) if isinstance(symbol, int) else shortest[symbol]
    return tuple(text)


def _shortest_texts(productions: list[Production]) -> dict[str, Sentence]:
    """Of each rule that has one within the limit."""
    shortest: dict[str, Sentence] = {}
    users = defaultdict(list)
    for production in productions:
        for symbol in dict.fromkeys(production[1]):
            users[symbol].append(production)
    pending = list(productions)
    for name, symbols in pending:
        if all(isinstance(symbol, int) or symbol in shortest for symbol in symbols):
            text = _text(symbols, shortest)
            if len(text) < (len(shortest[name]) if name in shortest else _LONGEST):
                shortest[name] = text
                pending += users[name]
    return shortest


def _contexts(origin: Symbol, links: _Links, outward: bool) -> dict[Symbol, _Context]:
    """Dijkstra's algorithm: the least text round each symbol within `origin` or, outward, round `origin` within it."""
    contexts: dict[Symbol, _Context] = {}
    tie_breaker = count(1)
    queue: list[tuple[int, int, Symbol, _Context]] = [(0, 0, origin, ((), ()))]
    while queue:
        _, _, symbol, (left, right) = heapq.heappop(queue)
        if symbol not in contexts:
            contexts[symbol] = left, right
            for other, before, after in links[symbol]:
                if other not in contexts:
                    wider = (before + left, right + after) if outward else (left + before, after + right)
                    heapq.heappush(queue, (sum(map(len, wider)), next(tie_breaker), other, wider))
    return contexts


def _limited(sentences: Iterator[Sentence]) -> Iterator[Sentence]:
    left = _MOST_TERMINALS
    for sentence in islice(sentences, _MOST_TERMINALS):
        if (left := left - len(sentence)) < 0:
            return
        yield sentence
