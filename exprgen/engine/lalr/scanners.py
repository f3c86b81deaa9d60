"""Lark's contextual lexer as a byte automaton that never backs up.

Lark takes the first pattern that matches, and may have to read far past a lexeme to learn that it has ended. Here a
lexeme may end wherever a pattern matches. That is a guess, and it comes with a *follow restriction*: no match that Lark
would have preferred, such as a longer number, may turn up in the text that follows. Of all the guesses, exactly the one
that Lark makes survives its restriction. docs/engine.md traces an example.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

from exprgen.engine.alphabet import Alphabet, classes_in
from exprgen.engine.lalr.grammar import END, IGNORED, Grammar, LimitError
from exprgen.engine.lalr.patterns import Patterns
from exprgen.engine.lexer import Edges, LexerState, joined, wide_edges

MAX_LEXER_STATES = 30_000

_Threads = tuple[int, ...]
_NONE: frozenset[int] = frozenset()


class FollowRestriction(NamedTuple):
    """What may follow a lexeme, if it is to end where it did."""

    next_classes: int  # the classes that the next character may have, as a bit mask
    rivals: tuple[tuple[int, frozenset[int]], ...]  # a next class, and the threads that must never match after it
    previous: int  # the class of the lexeme's last character, for a lookbehind


class _Inside(NamedTuple):
    """A state within a lexeme, after a whole character."""

    threads: _Threads  # of the patterns that may still match, best first
    keywords: _Threads  # of the literals that the lexeme may still equal, and would then be retyped to
    rivals: frozenset[int]  # threads from earlier lexemes: if one of them matches, a guess was wrong
    previous: int


class ScannerState(LexerState):
    """Between two characters."""

    __slots__ = ("_alphabet", "targets")

    def __init__(
        self, emits: tuple[tuple[int, int], ...], alphabet: Alphabet, targets: Callable[[], dict[int, LexerState]]
    ) -> None:
        super().__init__(emits)
        self._alphabet, self.targets = alphabet, targets  # the state after a character of each class

    def find_edges(self) -> Edges:
        alphabet, targets = self._alphabet, self.targets()
        narrow = joined((alphabet.ascii[character], target) for character, target in targets.items())
        return narrow + wide_edges(alphabet, targets)


class Lexer:
    """Restrictions are numbered as they are first met.

    A *scanner* is the set of terminals that Lark tries in some parser state, and `scanner_of[parser_state]` numbers it.
    """

    def __init__(self, grammar: Grammar) -> None:
        self._terminals = grammar.terminals
        self._patterns = Patterns(grammar.terminals)
        self.alphabet = self._patterns.alphabet
        self._state_count = 0
        self._restrictions: list[FollowRestriction] = []
        # Caches of this lexer's own, so that they go when it goes.
        self.start = cache(self._start)
        self._inside, self._number = cache(self._new_inside), cache(self._new_restriction)
        self._closure, self._after = cache(self._patterns.closure), cache(self._threads_after)
        self._restriction = cache(self._restriction_from)
        self._scanner_threads = cache(self._threads_of)

        ignored = {index for index, terminal in enumerate(self._terminals) if terminal.ignored}
        scanners: dict[frozenset[int], int] = {}
        self.scanner_of = [
            scanners.setdefault(frozenset(row.keys() - {END} | ignored), len(scanners)) for row in grammar.actions
        ]
        self._scanners = list(scanners)
        self.first_restriction = self._number(
            FollowRestriction(self.alphabet.everything, (), self._patterns.lookbehind_class[Alphabet.EDGE])
        )

    def first_bytes(self, restriction: int) -> list[int]:
        """No other byte can follow a lexeme that ends with this restriction."""
        classes = classes_in(self._restrictions[restriction].next_classes)
        return [byte for character in classes for byte in self.alphabet.ascii[character]] + list(range(0xC2, 0xF5))

    def _start(self, scanner: int, restriction: int) -> LexerState:
        """The state between two lexemes."""
        may_end = self._restrictions[restriction].next_classes >> Alphabet.EDGE & 1
        targets = partial(self._targets, *self._scanner_threads(scanner), self._restrictions[restriction])
        return ScannerState(((END, self.first_restriction),) if may_end else (), self.alphabet, targets)

    def _threads_of(self, scanner: int) -> tuple[_Threads, _Threads]:
        """The first threads of a scanner's patterns, and of its keywords."""
        members, entries = self._scanners[scanner], self._patterns.entries
        absorbed = _NONE.union(*(self._terminals[index].absorbs for index in members))
        keywords = _NONE.union(*(self._terminals[index].keywords for index in members)) & members
        return tuple(entries[index] for index in sorted(members - absorbed)), tuple(
            entries[index] for index in sorted(keywords)
        )

    def _targets(self, threads: _Threads, keywords: _Threads, restriction: FollowRestriction) -> dict[int, LexerState]:
        """The state after a character of each class."""
        rivals, lookbehind_class = dict(restriction.rivals), self._patterns.lookbehind_class
        keywords_after = self._after(keywords, restriction.previous, False)
        return {
            character: self._inside(
                _Inside(
                    after, keywords_after.get(character, ()), rivals.get(character, _NONE), lookbehind_class[character]
                )
            )
            for character, after in self._after(threads, restriction.previous, True).items()
            if restriction.next_classes >> character & 1
        }

    def _threads_after(self, threads: _Threads, previous: int, first_match_wins: bool) -> dict[int, _Threads]:
        return {
            character: tuple(nodes)
            for character, nodes in _by_class(self._closure(threads, previous, first_match_wins).steps).items()
        }

    def _new_inside(self, inside: _Inside) -> LexerState:
        """Adds a state, with the ways in which its lexeme can end or go on."""
        self._state_count += 1
        if self._state_count > MAX_LEXER_STATES:
            name = self._terminals[self._patterns.owner(inside.threads[0])].label
            raise LimitError(f"terminal {name} takes the lexer past its limit of {MAX_LEXER_STATES:,} states")
        own = self._closure(inside.threads, inside.previous, True)
        rivals = self._closure(inside.rivals, inside.previous, True)
        open_classes = self.alphabet.everything  # the next characters before which no rival matches
        for _, mask, _ in rivals.matches:
            open_classes &= ~mask
        keywords = [match[0] for match in self._closure(inside.keywords, inside.previous, False).matches]
        emits = []
        for index, mask, preferred in own.matches:
            # The threads that `re` tries before this match become rivals of whatever follows it.
            restriction = self._restriction(
                mask & open_classes, frozenset(rivals.steps + own.steps[:preferred]), inside.previous
            )
            terminal = self._terminals[index]
            retyped = next((keyword for keyword in keywords if keyword in terminal.keywords), index)
            if restriction.next_classes:
                emits.append((IGNORED if terminal.ignored else retyped, self._number(restriction)))
        onward = self._restriction(open_classes, frozenset(rivals.steps), inside.previous)
        targets = partial(self._targets, inside.threads, inside.keywords, onward)
        return ScannerState(tuple(emits), self.alphabet, targets)

    def _restriction_from(
        self, next_classes: int, rival_steps: frozenset[tuple[int, int]], previous: int
    ) -> FollowRestriction:
        """Rule out at once each next character that makes a rival match, whatever follows it."""
        rivals = []
        for character, nodes in sorted(_by_class((node, mask & next_classes) for node, mask in rival_steps).items()):
            threads = frozenset(nodes)
            matches = self._closure(threads, self._patterns.lookbehind_class[character], True).matches
            if sum(mask for _, mask, _ in matches) == self.alphabet.everything:
                next_classes &= ~(1 << character)
            else:
                rivals.append((character, threads))
        return FollowRestriction(next_classes, tuple(rivals), previous)

    def _new_restriction(self, restriction: FollowRestriction) -> int:
        self._restrictions.append(restriction)
        return len(self._restrictions) - 1


def _by_class(steps: Iterable[tuple[int, int]]) -> dict[int, dict[int, None]]:
    """For each class, the nodes that it leads to, in order and without repeats."""
    nodes: dict[int, dict[int, None]] = {}
    for node, mask in steps:
        for character in classes_in(mask):
            nodes.setdefault(character, {})[node] = None
    return nodes
