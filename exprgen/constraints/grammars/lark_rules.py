"""Reads Lark's definitions into EBNF, without the expansion of optional parts that Lark's own parsers need."""

import re
from dataclasses import dataclass
from functools import cache

from lark import Token, Tree
from lark.grammar import Symbol
from lark.lexer import Pattern, TerminalDef
from lark.load_grammar import Grammar as LarkGrammar
from lark.load_grammar import PrepareLiterals, TerminalTreeToPattern, nr_deepcopy_tree

from exprgen.constraints.grammars.ebnf import (
    OPERATORS,
    Choice,
    Definitions,
    Name,
    Node,
    Regex,
    Repeat,
    Row,
    choice,
    row,
)
from exprgen.constraints.grammars.lark_parser import declared_only, label, lark_errors, with_remedy
from exprgen.constraints.grammars.terminals import parse
from exprgen.errors import GrammarError

MAX_TEMPLATE_USES = 2000

_GAP = "%ignore"  # no rule can have this name


@dataclass(frozen=True)
class LarkRules:
    """All that the start rule needs. In the rules, a terminal is a literal or a `Name`."""

    rules: Definitions
    terminals: Definitions  # each is a `Regex`, a literal or a choice of literals
    ignored: list[Node]
    has_priorities: bool

    def with_gaps(self, start: str) -> Definitions:
        """All the definitions, with the ignored terminals written out before the first terminal and after each."""
        if not self.ignored:
            return self.rules | self.terminals
        whole = f"%{start}"  # the start rule itself may be recursive

        def spaced(node: Node) -> Node:
            if isinstance(node, Row):
                return row(map(spaced, node.parts))
            if isinstance(node, Repeat):
                return Repeat(spaced(node.body), node.fewest, node.most)
            if isinstance(node, Choice):
                texts = [option for option in node.options if isinstance(option, str)]
                others = [spaced(option) for option in node.options if not isinstance(option, str)]
                return choice(others + [row([choice(texts), Name(_GAP)])] * bool(texts))
            if isinstance(node, Name) and node.name in self.rules:
                return Name(whole) if node.name == start else node
            return row([node, Name(_GAP)])

        rules = {whole if name == start else name: spaced(body) for name, body in self.rules.items()}
        return rules | self.terminals | {start: row([Name(_GAP), Name(whole)]), _GAP: Repeat(choice(self.ignored))}


def read_rules(grammar: LarkGrammar, start: str) -> LarkRules:
    with lark_errors():
        return _Reader(grammar).read(start)


class _Reader:
    def __init__(self, grammar: LarkGrammar) -> None:
        self._grammar, self._literals = grammar, PrepareLiterals()
        self._rule_trees = {str(name): (parameters, tree) for name, parameters, tree, _ in grammar.rule_defs}
        self._terminal_trees = {str(name): tree for name, (tree, _) in grammar.term_defs}
        self._terminals: Definitions = {}
        self._definition = cache(self._read_terminal)
        self._names: dict[tuple[str, tuple[Node, ...]], Name] = {}  # by the rule and its arguments
        self._pending: list[tuple[str, tuple[Node, ...]]] = []
        self._template_uses = 0
        self._arguments: dict[str, Node] = {}

    def read(self, start: str) -> LarkRules:
        self._rule(start, ())
        rules = {}
        for name, arguments in self._pending:
            parameters, tree = self._rule_trees[name]
            self._arguments = dict(zip(parameters, arguments, strict=True))
            rules[self._names[name, arguments].name] = self._node(tree)
        ignored = [self._definition(name) for name in self._grammar.ignore]
        of_terminals = [each[1][1] for each in self._grammar.term_defs]
        of_rules = [each[3].priority for each in self._grammar.rule_defs]
        return LarkRules(rules, self._terminals, ignored, any(of_terminals) or any(of_rules))

    def _node(self, tree: Tree | Symbol) -> Node:
        if isinstance(tree, Symbol):
            if tree.name in self._arguments:
                return self._arguments[tree.name]
            return self._terminal(tree.name, self._definition(tree.name)) if tree.is_term else self._rule(tree.name, ())
        kind, parts = tree.data, tree.children
        if kind in ("value", "alias") or (kind in ("expansion", "expansions") and len(parts) == 1):
            return self._node(parts[0])
        if kind in ("literal", "range"):
            if text := _plain_text(tree):
                return text
            leaf = _leaf(TerminalDef("__ANON_0", self._pattern(tree)))
            return self._terminal(f"/{leaf.pattern}/", leaf) if isinstance(leaf, Regex) else leaf
        if kind == "maybe":
            return Repeat(self._node(parts[0]), 0, 1)
        if kind == "expr":
            return Repeat(self._node(parts[0]), *_counts(*parts[1:]))  # type: ignore[arg-type]
        if kind == "template_usage":
            template = self._arguments.get(parts[0].name, parts[0])  # type: ignore[union-attr]
            return self._rule(template.name, tuple(map(self._argument, parts[1:])))  # type: ignore[union-attr]
        return (row if kind == "expansion" else choice)(map(self._node, parts))

    def _argument(self, value: Tree) -> Node:
        """It may be a template itself, to be given its arguments later."""
        name = getattr(value.children[0], "name", "")
        return Name(name) if name in self._rule_trees and self._rule_trees[name][0] else self._node(value)

    def _rule(self, name: str, arguments: tuple[Node, ...]) -> Name:
        if (name, arguments) not in self._names:
            parameters, tree = self._rule_trees.get(name, ((), None))
            if tree is None or len(parameters) != len(arguments):
                raise GrammarError(f"the grammar does not define rule {name}")
            self._template_uses += bool(arguments)
            if self._template_uses > MAX_TEMPLATE_USES:
                raise GrammarError(
                    f"template {name} takes the grammar past {MAX_TEMPLATE_USES:,} uses of templates; "
                    "let no template use itself with a growing argument"
                )
            self._names[name, arguments] = Name(f"{name}{{{self._template_uses}}}" if arguments else name)
            self._pending.append((name, arguments))
        return self._names[name, arguments]

    def _terminal(self, name: str, definition: Node) -> Name:
        self._terminals[name] = definition
        return Name(name)

    def _read_terminal(self, name: str) -> Node:
        tree = self._terminal_trees[name]
        if tree is None:
            raise declared_only(name)
        if texts := self._listed_texts(tree):
            return choice(texts)
        pattern = (self._literals * TerminalTreeToPattern()).transform(nr_deepcopy_tree(tree))
        return _leaf(TerminalDef(name, pattern))

    def _listed_texts(self, tree: Tree) -> list[str] | None:
        """If a terminal is just a list of literals. As one regex, a long list would be slow."""
        if tree.data == "literal":
            if text := _plain_text(tree):
                return [text]
            pattern = self._pattern(tree)
            return [pattern.value] if pattern.type == "str" and not pattern.flags else None
        if tree.data != "expansions" and (tree.data not in ("expansion", "value") or len(tree.children) != 1):
            return None
        lists = list(map(self._listed_texts, tree.children))
        return [text for texts in lists for text in texts or ()] if all(lists) else None

    def _pattern(self, tree: Tree) -> Pattern:
        return getattr(self._literals, tree.data)(*tree.children).children[0]


def _plain_text(tree: Tree) -> str | None:
    """Of a literal with no escape and no flag. Lark would have Python compile each one."""
    written = str(tree.children[0])
    return written[1:-1] if len(tree.children) == 1 and written[-1] == '"' and "\\" not in written else None


def _leaf(terminal: TerminalDef) -> Node:
    pattern = terminal.pattern
    if pattern.type == "str" and pattern.value and not pattern.flags:
        return pattern.value
    try:
        shortest, _ = parse(pattern.to_regexp()).getwidth()
    except re.error as error:
        raise GrammarError(f"Python cannot read terminal {label(terminal)}: {with_remedy(error)}") from None
    if shortest == 0:
        raise GrammarError(f"Lark allows no zero-width terminal, and {label(terminal)} can match the empty text")
    return Regex(pattern.to_regexp(), label(terminal))


def _counts(operator: Token, *numbers: Token) -> tuple[int, float]:
    if not numbers:
        return OPERATORS[operator]
    fewest, most = int(numbers[0]), int(numbers[-1])
    if not 0 <= fewest <= most:
        raise GrammarError(f"line {operator.line}: ~{'..'.join(numbers)} is not a range of counts")
    return fewest, most
