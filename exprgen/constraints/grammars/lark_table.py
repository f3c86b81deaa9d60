"""Lark's own LALR construction, less one step whose result it never reads.

Lark computes FIRST and FOLLOW sets for all its parsers, in time that is cubic in the length of a rule. For LALR it uses
only the nullable rules, so the table is the same without them.
"""

from lark.common import ParserConf
from lark.grammar import NonTerminal, Rule, Symbol
from lark.parsers.grammar_analysis import LR0ItemSet
from lark.parsers.lalr_analysis import LALR_Analyzer
from lark.utils import classify

from exprgen.errors import GrammarError


class TableBuilder:
    """Takes the place of Lark's LALR_Parser. It holds the table, and cannot parse."""

    def __init__(self, conf: ParserConf, debug: bool, strict: bool) -> None:
        analyzer = _Analyzer(conf.rules, conf.start[0])
        analyzer.compute_lalr()
        self._parse_table = analyzer.parse_table
        # Each rule that had a rival, with the terminal before which it had. Lark settles these without a word.
        self.conflicts = {
            (rule, lookahead.name)
            for state in analyzer.lr0_itemsets
            for lookahead, rules in state.lookaheads.items()
            if len(rules) > 1 or lookahead in state.transitions
            for rule in rules
        }


class _Analyzer(LALR_Analyzer):
    def __init__(self, rules: list[Rule], start: str) -> None:
        # Lark sets itself up for a grammar of one empty rule, which the real ones then replace.
        super().__init__(ParserConf([Rule(NonTerminal(start), [])], {}, [start]))
        (root,) = kernel = self.lr0_start_states[start].kernel
        rules = [*rules, root.rule]
        self.lr0_rules_by_origin = classify(rules, lambda rule: rule.origin)
        for rule in rules:
            for symbol in rule.expansion:
                if not symbol.is_term and symbol not in self.lr0_rules_by_origin:
                    raise GrammarError(f"the grammar does not define rule {symbol.name}")
        self.lr0_start_states[start] = LR0ItemSet(kernel, self.expand_rule(root.rule.origin, self.lr0_rules_by_origin))
        self.NULLABLE = _nullable(rules)


def _nullable(rules: list[Rule]) -> set[Symbol]:
    nullable: set[Symbol] = set()
    while found := {rule.origin for rule in rules if all(symbol in nullable for symbol in rule.expansion)} - nullable:
        nullable |= found
    return nullable
