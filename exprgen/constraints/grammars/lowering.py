"""Turns EBNF into the rule parser's symbols.

The parser is quickest with few terminals, and GBNF is written character by character. So each small part that is not
recursive becomes one term. A loop that has a name and several uses, such as a string, stays a terminal by itself, so
that the vocabulary is run through it only once.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from exprgen.constraints.grammars.ebnf import (
    NO_TEXT,
    Characters,
    Choice,
    Definitions,
    Name,
    Node,
    Regex,
    Repeat,
    Row,
    children,
    choice,
    names_in,
    nodes_in,
    parts_of,
    row,
)
from exprgen.constraints.grammars.terminals import is_plain, terminal_term
from exprgen.constraints.patterns import MAX_SHORTEST_MATCH
from exprgen.engine.rules.graphs import components
from exprgen.engine.rules.left_corners import remove_left_recursion
from exprgen.engine.rules.rule import Built, ListedRule, Symbol, Symbols
from exprgen.engine.terms.operators import either, literal, one_of, repeat, sequence
from exprgen.engine.terms.term import Term
from exprgen.engine.terms.words import words
from exprgen.errors import GrammarError

MAX_REPEAT_RULES = 50_000

_HEAVIEST_TERM = 200  # in nodes and characters
_REGEX_WEIGHT = 20
# Costs are remembered for each symbol. In short pieces, a step does not pay for all the text that is still to come.
_LONGEST_WORD, _LONGEST_OPTION = 32, 16
_MOST_SHARED_PREFIXES = 50  # on one way through a rule's options
_PREPARED_FROM = 1000  # words


def lowered(definitions: Definitions, start: str) -> Built:
    try:
        lowering = _Lowering(definitions, start)
    except RecursionError:
        raise GrammarError("the grammar is nested too deeply") from None
    except UnicodeEncodeError as error:
        raise GrammarError(f"the literal {error.object!r:.80} is not valid Unicode") from None
    symbols = lowering.named[start]
    remove_left_recursion(symbols)
    return Built(symbols, f"no text matches rule {start}: the language is empty", lowering.prepared)


class _Lowering:
    def __init__(self, definitions: Definitions, start: str) -> None:
        self.named: dict[str, Symbols] = {}
        self.prepared: list[Symbol] = []
        self._terms: dict[str, tuple[Term, float]] = {}  # of the names that may be part of a term, with their weights
        self._looping: set[str] = set()
        self._lists: dict[frozenset[str], Symbols] = {}
        self._repeat_rules = 0
        bodies = {name: _with_loops(name, body) for name, body in definitions.items()}
        used = {name: names_in(body) for name, body in bodies.items()}
        groups = components([start], used.__getitem__)
        self._uses = Counter(each for group in groups for name in group for each in used[name])
        for group in groups:
            if len(group) == 1 and group[0] not in used[group[0]]:
                self._define(group[0], bodies[group[0]])
                continue
            rules = {name: ListedRule() for name in group}
            self.named |= {name: (rule,) for name, rule in rules.items()}
            for name, rule in rules.items():
                rule.listed = self._options(bodies[name])

    def _define(self, name: str, body: Node) -> None:
        """For a name that is not recursive. One that stands for a single symbol needs no rule."""
        symbols = self._symbols(body)
        self.named[name] = symbols if len(symbols) < 2 else (ListedRule([_in_pieces(symbols)]),)
        if any(map(self._loops, nodes_in(body))):
            self._looping.add(name)
        if (weight := self._weight(body)) <= _HEAVIEST_TERM and not (name in self._looping and self._uses[name] > 1):
            self._terms[name] = self._term(body), weight

    def _loops(self, node: Node) -> bool:
        if isinstance(node, Name):
            return node.name in self._looping
        return isinstance(node, Regex) or (isinstance(node, Repeat) and node.most > 1)

    def _weight(self, node: Node) -> float:
        """Infinite if it cannot be part of a term."""
        if isinstance(node, str):
            return len(node)
        if isinstance(node, Name):
            return self._terms[node.name][1] if node.name in self._terms else math.inf
        if isinstance(node, Regex):
            return _REGEX_WEIGHT if is_plain(node) else math.inf
        weight: float = 1
        for child in children(node):
            if (weight := weight + self._weight(child)) > _HEAVIEST_TERM:
                return math.inf
        return weight

    def _term(self, node: Node) -> Term:
        if isinstance(node, str):
            return literal(node)
        if isinstance(node, Characters):
            return one_of(node.ranges)
        if isinstance(node, Regex):
            return terminal_term(node)
        if isinstance(node, Name):
            return self._terms[node.name][0]
        if isinstance(node, Repeat):
            return repeat(self._term(node.body), node.fewest, node.most)
        terms = map(self._term, children(node))
        return sequence(*terms) if isinstance(node, Row) else either(terms)

    def _terminal(self, node: Node) -> Symbols:
        term = self._term(node)
        if MAX_SHORTEST_MATCH < term.least < math.inf:
            raise GrammarError(f"a repeat needs {term.least:,} characters; the limit is {MAX_SHORTEST_MATCH:,}")
        return (term,)

    def _symbols(self, node: Node) -> Symbols:
        if isinstance(node, str):
            pieces = [node[first : first + _LONGEST_WORD] for first in range(0, len(node), _LONGEST_WORD)]
            return tuple(words([piece.encode()]) for piece in pieces)
        if isinstance(node, Name):
            return self.named[node.name]
        if isinstance(node, Row):
            return self._row(node.parts)
        if isinstance(node, Choice) and all(isinstance(option, str) for option in node.options):
            return self._list(frozenset(node.options))  # type: ignore[arg-type]
        if isinstance(node, Regex) or self._weight(node) <= _HEAVIEST_TERM:
            return self._terminal(node)
        return self._repeated(node) if isinstance(node, Repeat) else (ListedRule(self._options(node)),)

    def _list(self, texts: frozenset[str]) -> Symbols:
        if texts not in self._lists:
            self._lists[texts] = (words(text.encode() for text in texts),)
            self.prepared += self._lists[texts] * (len(texts) >= _PREPARED_FROM)
        return self._lists[texts]

    def _row(self, parts: Iterable[Node]) -> Symbols:
        runs: list[list[Node]] = []  # neighbours that become one terminal
        room: float = -1
        for part in parts:
            weight = self._weight(part)
            if weight > room:
                runs.append([])
                room = _HEAVIEST_TERM
            runs[-1].append(part)
            room -= weight
        return tuple(symbol for run in runs for symbol in self._run(run))

    def _run(self, parts: list[Node]) -> Symbols:
        if all(isinstance(part, str) for part in parts):
            return self._symbols("".join(parts))  # type: ignore[arg-type]
        return self._symbols(parts[0]) if len(parts) == 1 else self._terminal(Row(tuple(parts)))

    def _options(self, node: Node) -> list[Symbols]:
        options = node.options if isinstance(node, Choice) else (node,)
        texts = [option for option in options if isinstance(option, str)]
        others = [option for option in options if not isinstance(option, str)]
        return _factored([self._symbols(option) for option in others + [choice(texts)] * bool(texts)])

    def _repeated(self, node: Repeat) -> Symbols:
        body = self._symbols(node.body)
        if node.most == 1 and node.fewest == 0:
            return (ListedRule([_in_pieces(body), ()]),)
        if len(body) > 1:
            body = (ListedRule([_in_pieces(body)]),)
        self._repeat_rules += node.fewest if node.most == math.inf else int(node.most)
        if self._repeat_rules > MAX_REPEAT_RULES:
            raise GrammarError(f"the counts of the grammar's repeated rules add up to more than {MAX_REPEAT_RULES:,}")
        further: Symbols = ()
        if node.most == math.inf:
            loop = ListedRule()
            loop.listed, further = [(*body, loop), ()], (loop,)
        else:
            for _ in range(int(node.most) - node.fewest):
                further = (ListedRule([body + further, ()]),)
        return body * node.fewest + further


def _with_loops(name: str, body: Node) -> Node:
    """Turns `a: x a | a y | z` into `a: x* z y*`, which may then become a term.

    An option `a "+" a` adds `("+" a)?` at the end. One round is enough, since the inner `a` can take all the others.
    So a long sum has one reading, and not one for each way to bracket it.
    """
    options = body.options if isinstance(body, Choice) else (body,)
    if isinstance(body, Repeat) and (body.fewest, body.most) == (0, 1):
        options = (body.body, NO_TEXT)
    itself = (Name(name),)
    before, middle, after, last = (list[Node]() for _ in range(4))
    for option in options:
        parts = parts_of(option)
        if parts[:1] == itself:
            (last if parts[1:][-1:] == itself else after).append(row(parts[1:]))
        elif parts[-1:] == itself:
            before.append(row(parts[:-1]))
        else:
            middle.append(option)
    if len(middle) == len(options):
        return body

    def repeated(options: list[Node], most: float = math.inf) -> list[Node]:
        return [Repeat(choice(options), 0, most)] if options else []

    return row([*repeated(before), choice(middle), *repeated(after), *repeated(last, 1)])


def _factored(options: list[Symbols], depth: int = 0) -> list[Symbols]:
    """Options that begin alike become one, or the parser would read that beginning once for each."""
    by_first: dict[Symbols, dict[Symbols, None]] = {}
    for option in options:
        by_first.setdefault(option[:1], {})[option] = None
    factored: list[Symbols] = []
    for alike in by_first.values():
        if len(alike) == 1 or depth == _MOST_SHARED_PREFIXES:
            factored += alike
            continue
        _, agreeing = next(groupby(zip(*alike, strict=False), lambda column: len(set(column)) == 1))
        prefix = tuple(column[0] for column in agreeing)
        factored.append((*prefix, ListedRule(_factored([option[len(prefix) :] for option in alike], depth + 1))))
    return list(map(_in_pieces, factored))


def _in_pieces(symbols: Symbols) -> Symbols:
    """The same text, where a long row ends in a rule for the rest of it."""
    rest: Symbols = ()
    for first in reversed(range(_LONGEST_OPTION, len(symbols), _LONGEST_OPTION)):
        rest = (ListedRule([symbols[first : first + _LONGEST_OPTION] + rest]),)
    return symbols[:_LONGEST_OPTION] + rest
