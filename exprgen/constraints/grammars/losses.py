"""Looks for a sentence that a grammar's author plainly wrote, and that Lark's LALR parser rejects.

Whether there is one cannot be decided in general. This tries short sentences that use each rule in each place, and
plain texts of each terminal in each set of terminals that the lexer tries together. A sentence is lost in three ways.

- The table refuses its terminals, because of a conflict.
- The lexer reads a text of one of its terminals as something else. That is intended where a keyword beats a name.
- However its terminals are spelt and spaced, one runs into the next. If only some spellings do, that is the longest
  match, which is intended.

A loss is reported only if the rule parser accepts the text and the LALR parser does not.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import NamedTuple

from lark import Lark
from lark.grammar import Rule

from exprgen.constraints.grammars.ebnf import Choice, Node, Regex
from exprgen.constraints.grammars.lark_rules import LarkRules
from exprgen.constraints.grammars.lowering import lowered
from exprgen.constraints.grammars.samples import Sample, samples_of
from exprgen.constraints.grammars.sentences import Production, Sentence, Sentences
from exprgen.constraints.grammars.terminals import terminal_term
from exprgen.engine.checking import Checker
from exprgen.engine.lalr.grammar import END, IGNORED
from exprgen.engine.lalr.language import Reader
from exprgen.engine.lexer import LexerState
from exprgen.engine.rules.rule import Rules
from exprgen.errors import GrammarError

_MOST_SPELLINGS = 40  # of a terminal with the gap before it
_MOST_GAPS = 4
_MOST_MISREADINGS, _MOST_PLACES = 8, 8  # for one terminal in one scanner
_MOST_TEXTS = 2000  # that are read whole
_LONGEST_RIVAL = 16  # a text of one terminal that is tried on the others


class Loss(NamedTuple):
    text: str
    cause: str


def find_loss(lark: Lark, reader: Reader, rules: LarkRules) -> Loss | None:
    (start,) = lark.options.start
    numbers = {terminal.name: index for index, terminal in enumerate(reader.grammar.terminals)} | {"$END": END}

    def production(rule: Rule) -> Production:
        return str(rule.origin.name), tuple(numbers[s.name] if s.is_term else str(s.name) for s in rule.expansion)

    conflicts = sorted(((production(rule), numbers[name]) for rule, name in lark.parser.parser.conflicts), key=repr)
    sentences = Sentences(list(map(production, lark.rules)), start).covering(conflicts)
    search = _Search(reader, rules, start)
    suspects = (suspect for sentence in sentences for suspect in search.suspects(sentence))
    return next((loss for loss in islice(suspects, _MOST_TEXTS) if search.is_lost(loss.text)), None)


class _Search:
    def __init__(self, reader: Reader, rules: LarkRules, start: str) -> None:
        self._reader, self._rules, self._start = reader, rules, start
        self._lexer, self._terminals = reader.lexer, reader.grammar.terminals
        own = [samples_of(terminal.regex) for terminal in self._terminals]
        self._listed = [{sample.text.lower() for sample in samples if sample.listed} for samples in own]
        rivals = list(dict.fromkeys(each.text for some in own for each in some if len(each.text) <= _LONGEST_RIVAL))
        self._samples = []
        for terminal, samples in zip(self._terminals, own, strict=True):
            shared = filter(re.compile(terminal.regex).fullmatch, rivals if terminal.literal is None else [])
            self._samples.append([each for each in samples + [Sample(t, False) for t in shared] if _encodes(each.text)])
        ignored = [some[0].text for each, some in zip(self._terminals, own, strict=True) if each.ignored and some]
        self._gaps = [*sorted(ignored, key=lambda gap: (gap != " ", len(gap)))[:_MOST_GAPS], ""]
        self._spellings, self._misreadings = cache(self._find_spellings), cache(self._find_misreadings)
        self._plain_text = cache(self._find_plain_text)
        self._tried = Counter[tuple[int, int]]()

    def suspects(self, sentence: Sentence) -> Iterator[Loss]:
        """Texts of the sentence that the LALR parser does not read as this sentence."""
        if not all(self._samples[terminal] for terminal in sentence):
            return
        stacks, scanners = self._reader.stacks, []
        stack = stacks.bottom
        for terminal in (*sentence, END):
            scanners.append(stack.scanner)
            if (fed := stacks.feed(stack, terminal)) is None:
                unread = "the end" if terminal == END else self._terminals[terminal]
                yield Loss(_written(self._plain(sentence)), f"a conflict in its table leaves no way to read {unread}")
                return
            stack = fed
        spelling = self._spelt(sentence, scanners, 1) or self._spelt(sentence, scanners, _MOST_SPELLINGS)
        pieces = spelling or self._plain(sentence)
        for index, place in enumerate(zip(scanners, sentence, strict=False)):
            if self._misreadings(*place) and self._tried[place] < _MOST_PLACES:
                self._tried[place] += 1
                for text, cause in self._misreadings(*place):
                    yield Loss(_written([*pieces[:index], (pieces[index][0], text), *pieces[index + 1 :]]), cause)
        if sentence and not spelling:
            yield Loss(_written(pieces), "one terminal swallows or hides another, however they are written")

    def is_lost(self, text: str) -> bool:
        reader, stacks = self._reader, self._reader.stacks
        if reader.accepts(stacks, reader.read(stacks, [reader.first(stacks)], text.encode())):
            return False
        return self._rule_parser is not None and self._rule_parser.fault(text) is None

    @cached_property
    def _rule_parser(self) -> Checker | None:
        """For the sentences whose terminals it can read. None if there are no such sentences."""
        terminals = {name: _if_readable(each) for name, each in self._rules.terminals.items()}
        rules = replace(self._rules, terminals=terminals, ignored=list(map(_if_readable, self._rules.ignored)))
        try:
            return Checker(Rules(partial(lowered, rules.with_gaps(self._start), self._start)))
        except GrammarError:
            return None

    def _plain(self, sentence: Sentence) -> list[tuple[str, str]]:
        return [(self._gaps[0] * bool(index), self._plain_text(each)) for index, each in enumerate(sentence)]

    def _find_plain_text(self, terminal: int) -> str:
        """If possible, one that is no keyword."""
        keywords = set().union(*self._listed)
        return min(self._samples[terminal], key=lambda each: not each.listed and each.text.lower() in keywords).text

    def _spelt(self, sentence: Sentence, scanners: list[int], most: int) -> list[tuple[str, str]] | None:
        """A gap and a text for each terminal, which the lexer reads as just these terminals."""
        ways: dict[int, list[tuple[str, str]]] = {self._lexer.first_restriction: []}
        for scanner, terminal in zip(scanners, sentence, strict=False):
            ways = {
                after: [*pieces, piece]
                for restriction, pieces in ways.items()
                for after, piece in self._spellings(scanner, restriction, terminal, most)
            }
        return next((pieces for after, pieces in ways.items() if self._lexer.start(scanners[-1], after).emits), None)

    def _find_spellings(self, scanner: int, restriction: int, terminal: int, most: int) -> list[tuple]:
        spellings = (
            (after, (gap, sample.text))
            for sample in self._samples[terminal]
            for gap in self._gaps
            for between in (self._ends(scanner, restriction, gap, IGNORED) if gap else [restriction])
            for after in self._ends(scanner, between, sample.text, terminal)
        )
        return list(dict(reversed(list(islice(spellings, most)))).items())

    def _ends(self, scanner: int, restriction: int, text: str, terminal: int) -> list[int]:
        """The restrictions with which the lexer can read the text as this terminal."""
        state: LexerState | None = self._lexer.start(scanner, restriction)
        for byte in text.encode():
            state = state and state.after(byte)
        return [after for emitted, after in state.emits if emitted == terminal] if state else []

    def _find_misreadings(self, scanner: int, terminal: int) -> list[tuple[str, str]]:
        """Texts of the terminal that the lexer takes for something else, each with the cause in words."""
        misreadings = []
        for text, listed in self._samples[terminal]:
            winner, taken = self._first_lexeme(scanner, text)
            if winner is None or (winner, taken) == (terminal, text):
                continue
            if listed or not self._is_intended(winner, taken, text):
                rival = "ignored text" if winner == IGNORED else self._terminals[winner].label
                cause = f"its lexer takes {taken!r} as {rival}, where {text!r} is meant as {self._terminals[terminal]}"
                if winner == terminal:
                    cause = f"terminal {rival} stops at {taken!r}, the first of its alternatives to match"
                misreadings.append((text, cause))
        return misreadings[:_MOST_MISREADINGS]

    def _first_lexeme(self, scanner: int, text: str) -> tuple[int | None, str]:
        state: LexerState | None = self._lexer.start(scanner, self._lexer.first_restriction)
        terminal, end, encoded = None, 0, text.encode()
        for length, byte in enumerate(encoded, 1):
            if (state := state and state.after(byte)) and state.emits:
                terminal, end = state.emits[0][0], length
        return terminal, encoded[:end].decode()

    def _is_intended(self, winner: int, taken: str, text: str) -> bool:
        """Whether a keyword or ignored text has been taken out of an open pattern, such as a name."""
        if winner == IGNORED:
            return True
        is_keyword = any(map(str.isalpha, taken)) or (taken == text and not taken.isdigit())
        return is_keyword and taken.lower() in self._listed[winner]


def _written(pieces: list[tuple[str, str]]) -> str:
    return "".join(gap * bool(index) + text for index, (gap, text) in enumerate(pieces))


def _encodes(text: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in text)


def _if_readable(terminal: Node) -> Node:
    try:
        return terminal if not isinstance(terminal, Regex) or terminal_term(terminal) else Choice(())
    except GrammarError:
        return Choice(())
