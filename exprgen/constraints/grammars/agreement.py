"""Proves for a simple Lark grammar that its LALR parser accepts every sentence, without building the table.

The table and its costs grow with each counted repeat and each literal, where terms do not. So a large grammar that
passes is read by the rule parser, whichever parser was asked for.

The proof is that nothing is ever in doubt. In the rules, the next terminal always tells which way to go, so the table
has no conflict. In the lexer, the next character always tells which terminal is being read and whether it goes on, so
the first match is the only one. Anything else, however harmless, does not pass.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from itertools import pairwise
from re import _parser as sre
from typing import Any

from exprgen.constraints.grammars.ebnf import (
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
    nodes_in,
    row,
)
from exprgen.constraints.grammars.lark_rules import LarkRules
from exprgen.constraints.grammars.terminals import REPEATS, inner_patterns, is_plain, parse
from exprgen.engine.characters import Ranges, UnsupportedError, characters_of, union

LARGE_FROM = 600

_WIDE_CLASS = 50  # the size of a class that lets most of the vocabulary through
_LADDER_FROM = 50  # Lark builds a repeat with such counts from rules of its own

Leaves = frozenset[Any]  # terminals in a rule, and `Characters` in a regex
_NONE: Leaves = frozenset()


class _DoubtError(Exception):
    pass


def is_large(rules: LarkRules) -> bool:
    """Roughly, whether Lark's lexer and table would have many states."""
    nodes = [node for body in (rules.rules | rules.terminals).values() for node in nodes_in(body)]
    texts = sum(len(text) for text in {node for node in nodes if isinstance(node, str)})
    return len(nodes) + texts + sum(_size(parse(n.pattern)) for n in nodes if isinstance(n, Regex)) >= LARGE_FROM


def parsers_agree(rules: LarkRules, start: str) -> bool:
    try:
        _Proof(rules).check(start)
    except _DoubtError, UnsupportedError, RecursionError:  # left recursion too ends here
        return False
    return True


class _Ways:
    """Checks that the next leaf always tells the way through some definitions. It notes what may follow each leaf."""

    def __init__(self, definitions: Definitions, in_regex: bool) -> None:
        self._definitions, self._in_regex = definitions, in_regex
        self._firsts: dict[int, tuple[Leaves, bool]] = {}
        self._follows: dict[Hashable, Leaves] = {}  # of rules and loops, whose states Lark shares among their uses
        self.after: list[tuple[Any, Leaves]] = []

    def first(self, node: Node) -> tuple[Leaves, bool]:
        """The leaves that it can begin with, and whether it can be empty."""
        if not isinstance(node, Row | Choice | Repeat):
            is_rule = isinstance(node, Name) and node.name in self._definitions
            return self.first(self._definitions[node.name]) if is_rule else (frozenset([node]), False)  # type: ignore[union-attr]
        if id(node) not in self._firsts:
            firsts = []
            for child in children(node):
                firsts.append(self.first(child))
                if isinstance(node, Row) and not firsts[-1][1]:
                    break
            empty = (all if isinstance(node, Row) else any)(each for _, each in firsts)
            leaves = _NONE.union(*[each for each, _ in firsts])
            self._firsts[id(node)] = leaves, empty or (isinstance(node, Repeat) and node.fewest == 0)
        return self._firsts[id(node)]

    def check(self, root: Node, follow: Leaves) -> None:
        pending = [(root, follow)]
        while pending:
            node, follow = pending.pop()
            if isinstance(node, Row):
                for part in reversed(node.parts):
                    pending.append((part, follow))
                    leaves, empty = self.first(part)
                    follow = leaves | follow if empty else leaves
            elif isinstance(node, Choice):
                firsts = list(map(self.first, node.options))
                empties = [index for index, (_, empty) in enumerate(firsts) if empty]
                # A regex tries its options in order, and would never get past an empty one.
                _require(len(empties) < 2 and not (self._in_regex and empties and empties[0] < len(firsts) - 1))
                self._apart([leaves for leaves, _ in firsts] + [follow] * len(empties))
                pending += [(option, follow) for option in node.options]
            elif isinstance(node, Repeat):
                leaves, empty = self.first(node.body)
                _require(not empty and node.most > 0)
                _require(self._in_regex or not _LADDER_FROM <= node.most < float("inf"))
                self._apart([leaves, follow] if node.fewest < node.most else [])
                if node.most == 1 or self._in_regex:
                    pending.append((node.body, follow if node.most == 1 else follow | leaves))
                else:
                    pending += self._shared(node.body, node.body, follow | leaves)
            elif isinstance(node, Name) and node.name in self._definitions:
                pending += self._shared(node.name + ":", self._definitions[node.name], follow)
            else:
                self.after.append((node, follow))

    def _shared(self, key: Hashable, body: Node, follow: Leaves) -> list[tuple[Node, Leaves]]:
        known = self._follows.get(key)
        if known is not None and follow <= known:
            return []
        self._follows[key] = follow | (known or _NONE)
        return [(body, self._follows[key])]

    def _apart(self, ways: list[Leaves]) -> None:
        if self._in_regex:
            _require_apart(union(span for leaf in way for span in leaf.ranges) for way in ways)
        else:
            _require(sum(map(len, ways)) == len(_NONE.union(*ways)))


class _Proof:
    def __init__(self, rules: LarkRules) -> None:
        self._rules = rules
        self._ignored = frozenset(rules.ignored)
        self._openings, self._opening = cache(self._find_openings), cache(self._find_opening)
        self._regexes = cache(lambda regex: _as_ebnf(parsed := parse(regex.pattern), parsed.state.flags))

    def check(self, start: str) -> None:
        # Lark gives one name to equal terminals, and the same text may then have two.
        definitions = [*self._rules.terminals.values(), *self._rules.ignored]
        keys = [each.pattern if isinstance(each, Regex) else each for each in definitions]
        _require(not self._rules.has_priorities and len(set(keys)) == len(keys))
        ways = _Ways({name: self._resolved(body) for name, body in self._rules.rules.items()}, in_regex=False)
        ways.check(Name(start), _NONE)
        followers: dict[Any, set[Leaves]] = defaultdict(set)
        for terminal, follow in ways.after:
            followers[terminal].add(follow)
        _require(self._ignored.isdisjoint(map(self._definition, followers)))
        next_characters = cache(lambda follows: union(span for each in follows for span in self._openings(each)))
        for scanner in {ways.first(Name(start))[0], *(follow for _, follow in ways.after)}:
            self._check_scanner(scanner, followers, next_characters)
        for terminal, follows in followers.items():
            if not isinstance(terminal, str):
                self._check_end(self._definition(terminal), next_characters(frozenset(follows)))
        for ignored in self._ignored:
            # Its first characters begin no other terminal. If it has no others, it cannot run into one.
            node = self._regexes(ignored) if isinstance(ignored, Regex) else ignored
            while isinstance(node, Repeat) and node.fewest == 1:
                node = node.body
            _require(isinstance(node, Characters | str))

    def _resolved(self, node: Node) -> Node:
        """A terminal that is one literal is the same terminal as that literal."""
        if isinstance(node, Name):
            return text if isinstance(text := self._rules.terminals.get(node.name), str) else node
        if isinstance(node, Repeat):
            return Repeat(self._resolved(node.body), node.fewest, node.most)
        return type(node)(tuple(map(self._resolved, children(node)))) if isinstance(node, Row | Choice) else node

    def _definition(self, terminal: Node) -> Node:
        return self._rules.terminals[terminal.name] if isinstance(terminal, Name) else terminal

    def _check_scanner(self, scanner: Leaves, followers: dict[Any, set[Leaves]], next_characters: Any) -> None:
        """Of literals that begin alike, Lark takes the longest. What follows a shorter one must not look like that."""
        texts = sorted(terminal for terminal in scanner if isinstance(terminal, str))
        others = [self._opening(each) for each in (scanner - set(texts))] + list(map(self._opening, self._ignored))
        _require_apart([*others, _ranges(text[0] for text in texts)])
        for text, onward in _extensions(texts).items():
            _require_apart([_ranges(onward), next_characters(frozenset(followers[text]))])

    def _check_end(self, definition: Node, following: Ranges) -> None:
        if isinstance(definition, Regex):
            _require(is_plain(definition))
            _Ways({}, in_regex=True).check(self._regexes(definition), frozenset([Characters(following)]))
        else:
            onward = _extensions(sorted(set(children(definition)))).values()  # type: ignore[arg-type]
            _require_apart([_ranges(set().union(*onward)), following])

    def _find_openings(self, scanner: Leaves) -> Ranges:
        firsts = {terminal[0] if isinstance(terminal, str) else terminal for terminal in scanner | self._ignored}
        return union(span for terminal in firsts for span in self._opening(terminal))

    def _find_opening(self, terminal: Node) -> Ranges:
        """The characters that it can begin with."""
        definition = self._definition(terminal)
        if not isinstance(definition, Regex):
            return _ranges(text[0] for text in nodes_in(definition) if isinstance(text, str))
        _require(is_plain(definition))
        leaves, _ = _Ways({}, in_regex=True).first(self._regexes(definition))
        return union(span for leaf in leaves for span in leaf.ranges)


def _as_ebnf(items: Any, flags: int) -> Node:
    parts: list[Node] = []
    for operation, argument in items:
        if operation is sre.SUBPATTERN:
            parts.append(_as_ebnf(argument[3], (flags | argument[1]) & ~argument[2]))
        elif operation is sre.BRANCH:
            parts.append(choice(_as_ebnf(option, flags) for option in argument[1]))
        elif operation is sre.MAX_REPEAT:
            parts.append(Repeat(_as_ebnf(argument[2], flags), argument[0], argument[1]))
        else:
            parts.append(Characters(characters_of(operation, argument, flags)))
    return row(parts)


def _size(items: Any) -> int:
    size = 0
    for operation, argument in items:
        if inner := inner_patterns(operation, argument):
            counts = [count for count in argument[:2] if count is not sre.MAXREPEAT] if operation in REPEATS else []
            size += sum(map(_size, inner)) * max([1, *counts])
        else:
            kinds = {kind for kind, _ in argument} if operation is sre.IN else {operation}
            size += _WIDE_CLASS if kinds & {sre.NEGATE, sre.CATEGORY, sre.ANY, sre.NOT_LITERAL} else 1
    return size


def _extensions(texts: list[str]) -> dict[str, set[str]]:
    """For each of these sorted texts that begins a longer one, the characters with which the longer ones go on."""
    extensions: dict[str, set[str]] = defaultdict(set)
    beginnings: list[str] = []
    for text in texts:
        beginnings = [shorter for shorter in beginnings if text.startswith(shorter)]
        for shorter in beginnings:
            extensions[shorter].add(text[len(shorter)])
        beginnings.append(text)
    return extensions


def _ranges(characters: Iterable[str]) -> Ranges:
    return union((ord(character), ord(character) + 1) for character in set(characters))


def _require_apart(sets: Iterable[Ranges]) -> None:
    _require(all(left[1] <= right[0] for left, right in pairwise(sorted(span for each in sets for span in each))))


def _require(condition: object) -> None:
    if not condition:
        raise _DoubtError
