"""Lark's contextual lexer as a byte automaton that never backs up.

Lark takes the first pattern that matches, and may have to read far past a lexeme to learn that it ended. Here a lexeme
may end wherever a pattern matches, at the price of a `Carry`: the patterns that Lark would have preferred must never
match later. Of all these guesses, exactly the one that Lark makes survives.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from exprgen.engine.alphabet import Alphabet, Partial, classes_in
from exprgen.engine.grammar import END, IGNORED, Grammar
from exprgen.engine.patterns import Patterns
from exprgen.errors import GrammarError

MAX_LEXER_STATES = 30_000
DEAD = -1

_Threads = tuple[int, ...]
_NONE: frozenset[int] = frozenset()


class Carry(NamedTuple):
    """What the end of a lexeme demands of the text after it."""

    next_classes: int
    rivals: tuple[tuple[int, frozenset[int]], ...]  # a next class, and the threads that must fail after it
    previous: int


class _Inside(NamedTuple):
    threads: _Threads
    keywords: _Threads
    rivals: frozenset[int]
    previous: int


class Lexer:
    """States and carries are numbered as they are first met. `emits[state]` lists pairs of a terminal and a carry."""

    def __init__(self, grammar: Grammar) -> None:
        self._terminals = grammar.terminals
        self._patterns = Patterns(grammar.terminals)
        self._alphabet = self._patterns.alphabet
        self.emits: list[tuple[tuple[int, int], ...]] = []
        self._rows: list[list[int] | None] = []
        self._moves: dict[int, tuple[_Threads, _Threads, Carry]] = {}
        self._carries: list[Carry] = []
        # Caches of this lexer's own, so that they go when it goes.
        self.start = cache(self._start)
        self._inside, self._partial, self._number = (
            cache(self._new_inside),
            cache(self._new_partial),
            cache(self._new_carry),
        )
        self._outlook, self._after = cache(self._patterns.outlook), cache(self._threads_after)
        self._carry, self._spelt = cache(self._settle), cache(self._spell_partial)
        self._scanner_threads = cache(self._threads_of)

        ignored = {index for index, terminal in enumerate(self._terminals) if terminal.ignored}
        scanners: dict[frozenset[int], int] = {}
        self.scanner_of = [
            scanners.setdefault(frozenset(row.keys() - {END} | ignored), len(scanners)) for row in grammar.actions
        ]
        self._scanners = list(scanners)
        self.first_carry = self._number(Carry(self._alphabet.everything, (), self._patterns.trace[Alphabet.EDGE]))

    def row(self, state: int) -> list[int]:
        """The state after each of the 256 bytes."""
        row = self._rows[state]
        if row is None:
            row = self._rows[state] = self._spell(self._targets(*self._moves.pop(state)))
        return row

    def first_bytes(self, carry: int) -> list[int]:
        """No other byte can follow a lexeme that ends with this carry."""
        classes = classes_in(self._carries[carry].next_classes)
        return [byte for character in classes for byte in self._alphabet.ascii[character]] + list(range(0xC2, 0xF5))

    def _start(self, scanner: int, carry: int) -> int:
        """The state between two lexemes."""
        may_end = self._carries[carry].next_classes >> Alphabet.EDGE & 1
        state = self._add(((END, self.first_carry),) if may_end else ())
        self._moves[state] = (*self._scanner_threads(scanner), self._carries[carry])
        return state

    def _threads_of(self, scanner: int) -> tuple[_Threads, _Threads]:
        members, entries = self._scanners[scanner], self._patterns.entries
        absorbed = _NONE.union(*(self._terminals[index].absorbs for index in members))
        keywords = _NONE.union(*(self._terminals[index].keywords for index in members)) & members
        return tuple(entries[index] for index in sorted(members - absorbed)), tuple(
            entries[index] for index in sorted(keywords)
        )

    def _targets(self, threads: _Threads, keywords: _Threads, carry: Carry) -> dict[int, int]:
        rivals, trace = dict(carry.rivals), self._patterns.trace
        keywords_after = self._after(keywords, carry.previous, False)
        return {
            character: self._inside(
                _Inside(after, keywords_after.get(character, ()), rivals.get(character, _NONE), trace[character])
            )
            for character, after in self._after(threads, carry.previous, True).items()
            if carry.next_classes >> character & 1
        }

    def _threads_after(self, threads: _Threads, previous: int, first_match_wins: bool) -> dict[int, _Threads]:
        return {
            character: tuple(nodes)
            for character, nodes in _by_class(self._outlook(threads, previous, first_match_wins).steps).items()
        }

    def _new_inside(self, inside: _Inside) -> int:
        if len(self.emits) >= MAX_LEXER_STATES:
            name = self._terminals[self._patterns.owner(inside.threads[0])].label
            raise GrammarError(f"terminal {name} takes the lexer past its limit of {MAX_LEXER_STATES:,} states")
        own = self._outlook(inside.threads, inside.previous, True)
        rivals = self._outlook(inside.rivals, inside.previous, True)
        open_classes = self._alphabet.everything
        for _, mask, _ in rivals.matches:
            open_classes &= ~mask
        keywords = [match[0] for match in self._outlook(inside.keywords, inside.previous, False).matches]
        emits = []
        for index, mask, preferred in own.matches:
            carry = self._carry(mask & open_classes, frozenset(rivals.steps + own.steps[:preferred]), inside.previous)
            terminal = self._terminals[index]
            retyped = next((keyword for keyword in keywords if keyword in terminal.keywords), index)
            if carry.next_classes:
                emits.append((IGNORED if terminal.ignored else retyped, self._number(carry)))
        state = self._add(tuple(emits))
        if own.steps:
            self._moves[state] = (
                inside.threads,
                inside.keywords,
                self._carry(open_classes, frozenset(rivals.steps), inside.previous),
            )
        else:
            self._rows[state] = _DEAD_ROW
        return state

    def _settle(self, next_classes: int, rival_steps: frozenset[tuple[int, int]], previous: int) -> Carry:
        """Rule out at once each next character that makes a rival match, whatever follows it."""
        rivals = []
        for character, nodes in sorted(_by_class((node, mask & next_classes) for node, mask in rival_steps).items()):
            threads = frozenset(nodes)
            matches = self._outlook(threads, self._patterns.trace[character], True).matches
            if sum(mask for _, mask, _ in matches) == self._alphabet.everything:
                next_classes &= ~(1 << character)
            else:
                rivals.append((character, threads))
        return Carry(next_classes, tuple(rivals), previous)

    def _spell(self, targets: dict[int, int]) -> list[int]:
        row = _DEAD_ROW.copy()
        for character, target in targets.items():
            for byte in self._alphabet.ascii[character]:
                row[byte] = target
        if not self._alphabet.wide.isdisjoint(targets):
            for lead, partial in self._alphabet.leads().items():
                row[lead] = self._resolve(partial, targets)
        return row if targets else _DEAD_ROW

    def _resolve(self, step: Partial | int | None, targets: dict[int, int]) -> int:
        if isinstance(step, Partial):
            return self._spelt(step, tuple([targets.get(character, DEAD) for character in step.classes]))
        return DEAD if step is None else targets.get(step, DEAD)

    def _spell_partial(self, partial: Partial, targets: tuple[int, ...]) -> int:
        if max(targets) == DEAD:
            return DEAD
        by_class = dict(zip(partial.classes, targets, strict=True))
        resolved = {step: self._resolve(step, by_class) for step in set(partial.following)}
        return self._partial(tuple([resolved[step] for step in partial.following]))

    def _new_partial(self, following: tuple[int, ...]) -> int:
        state = self._add(())
        self._rows[state] = [DEAD] * 0x80 + list(following) + [DEAD] * 0x40
        return state

    def _new_carry(self, carry: Carry) -> int:
        self._carries.append(carry)
        return len(self._carries) - 1

    def _add(self, emits: tuple[tuple[int, int], ...]) -> int:
        self.emits.append(emits)
        self._rows.append(None)
        return len(self.emits) - 1

    def continues(self, state: int) -> bool:
        return self.row(state) is not _DEAD_ROW


_DEAD_ROW = [DEAD] * 256


def _by_class(steps: Iterable[tuple[int, int]]) -> dict[int, dict[int, None]]:
    """For each class, the nodes that it leads to, in order and without repeats."""
    nodes: dict[int, dict[int, None]] = {}
    for node, mask in steps:
        for character in classes_in(mask):
            nodes.setdefault(character, {})[node] = None
    return nodes
