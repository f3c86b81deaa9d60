"""Foresees how large Lark makes a grammar's rules, so that one which would take minutes is refused at once.

Lark writes out every combination of a rule's optional parts and groups as an alternative of its own. Rewriting such a
rule here could change the conflicts of the LALR table, and with them the language, so that is left to its author.
"""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from lark import Tree
from lark.grammar import Symbol
from lark.load_grammar import REPEAT_BREAK_THRESHOLD, SMALL_FACTOR_THRESHOLD
from lark.load_grammar import Grammar as LarkGrammar
from lark.utils import small_factors

from exprgen.errors import GrammarError

MAX_EXPANDED_SYMBOLS = 150_000


class _Size(NamedTuple):
    alternatives: int
    symbols: int  # in all the alternatives together


_NOTHING, _SYMBOL = _Size(1, 0), _Size(1, 1)


def check_expansion(grammar: LarkGrammar) -> None:
    expansion = _Expansion(grammar)
    while expansion.pending:
        expansion.measure_next_rule()
        if expansion.total > MAX_EXPANDED_SYMBOLS:
            rule = expansion.by_rule.most_common(1)[0][0]
            remedy = "move some of its optional parts, groups of alternatives or repeats into rules of their own"
            if expansion.definitions[rule][0]:
                remedy += ", and let no template use itself with a growing argument"
            raise GrammarError(
                f"Lark would expand rule {rule} past the grammar's limit of {MAX_EXPANDED_SYMBOLS:,} symbols; {remedy}"
            )


class _Expansion:
    def __init__(self, grammar: LarkGrammar) -> None:
        self.definitions = {str(name): (parameters, tree) for name, parameters, tree, _ in grammar.rule_defs}
        # Each plain rule, and later each use of a template with its arguments.
        self.pending: list[tuple[str, list[str]]] = [
            (name, []) for name, (parameters, tree) in self.definitions.items() if tree and not parameters
        ]
        self.total, self.by_rule = 0, Counter[str]()
        self._instances: set[str] = set()
        self._rule = ""
        self._arguments: dict[str, str] = {}

    def measure_next_rule(self) -> None:
        self._rule, arguments = self.pending.pop()
        parameters, tree = self.definitions[self._rule]
        self._arguments = dict(zip(parameters, arguments, strict=False))
        self._charge(self._size(tree).symbols)

    def _charge(self, symbols: int) -> None:
        self.total += symbols
        self.by_rule[self._rule] += symbols

    def _size(self, tree: Tree) -> _Size:
        if tree.data == "expansions":
            return _either(map(self._size, tree.children))
        if tree.data == "expansion":
            return _in_a_row(map(self._size, tree.children))
        if tree.data == "alias":
            return self._size(tree.children[0])
        if tree.data == "maybe":
            return _either([self._size(tree.children[0]), _NOTHING])
        if tree.data == "expr":
            part, operator, *counts = tree.children
            return self._repeated(self._size(part), str(operator), [int(str(count)) for count in counts])
        self._name(tree)
        return _SYMBOL

    def _repeated(self, part: _Size, operator: str, counts: list[int]) -> _Size:
        if operator == "?":
            return _either([part, _NOTHING])
        if operator in "+*":  # these become a rule of their own
            self._charge(2 * part.symbols + part.alternatives)
            return _SYMBOL if operator == "+" else _either([_SYMBOL, _NOTHING])
        least, most = counts[0], counts[-1]
        if not 0 <= least <= most:
            return _SYMBOL  # Lark refuses it
        if most < REPEAT_BREAK_THRESHOLD:
            return _either(_in_a_row([part] * count) for count in range(least, most + 1))
        for count in (least, most - least + 1):  # a long repeat becomes a ladder of short rules
            rung = part
            for factor, rest in small_factors(count, SMALL_FACTOR_THRESHOLD):
                self._charge(_in_a_row([rung] * factor + [part] * rest).symbols)
                rung = _SYMBOL
        return _SYMBOL if least == most else _Size(1, 2)

    def _name(self, value: Tree | Symbol) -> str:
        """What a value stands for. A template with new arguments is one more rule to measure."""
        if isinstance(value, Symbol):
            return self._arguments.get(value.name, value.name)
        if value.data == "value":
            return self._name(value.children[0])
        if value.data != "template_usage":
            return "..".join(map(str, value.children))
        template, *arguments = map(self._name, value.children)
        name = f"{template}{{{','.join(arguments)}}}"
        if name not in self._instances and template in self.definitions:
            self._instances.add(name)
            self.pending.append((template, arguments))
            self._charge(len(name))  # names grow without end when a template feeds itself
        return name


def _either(options: Iterable[_Size]) -> _Size:
    sizes = list(options)
    return _Size(sum(size.alternatives for size in sizes), sum(size.symbols for size in sizes))


def _in_a_row(parts: Iterable[_Size]) -> _Size:
    return reduce(_joined, parts, _NOTHING)


def _joined(left: _Size, right: _Size) -> _Size:
    alternatives = left.alternatives * right.alternatives
    symbols = left.symbols * right.alternatives + right.symbols * left.alternatives
    # Past the limit the exact figure is of no use. Empty alternatives take time too.
    return _Size(
        min(alternatives, MAX_EXPANDED_SYMBOLS + 1), min(max(symbols, alternatives - 1), MAX_EXPANDED_SYMBOLS + 1)
    )
