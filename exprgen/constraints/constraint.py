"""What `json_schema`, `regex`, `choice`, `cfg` and `gbnf` return."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from exprgen.engine.automaton import Automaton, Syntax
from exprgen.engine.guide import TextGuide
from exprgen.engine.vocabulary import Vocabulary

_MOST_VOCABULARIES = 4


class AnyConstraint(ABC):
    """A set of valid texts."""

    parse: Callable[[str], Any]  # gives the value of a valid text; outputs keep it, so it is small and can be pickled

    @abstractmethod
    def guide(self, vocabulary: Vocabulary) -> TextGuide: ...


class Constraint(AnyConstraint):
    """It is compiled once for each tokenizer that it is used with."""

    def __init__(self, syntax: Syntax, parse: Callable[[str], Any] = str) -> None:
        self.syntax, self.parse = syntax, parse
        self._automata: dict[Vocabulary, Automaton] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return Constraint, (self.syntax, self.parse)

    def guide(self, vocabulary: Vocabulary) -> Automaton:
        with self._lock:
            if vocabulary not in self._automata:
                if len(self._automata) == _MOST_VOCABULARIES:
                    del self._automata[next(iter(self._automata))]
                self._automata[vocabulary] = Automaton(self.syntax, vocabulary)
            return self._automata[vocabulary]
