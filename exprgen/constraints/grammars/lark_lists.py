"""Keeps long lists of literals away from Lark's reader, which would take seconds over tens of thousands of them.

The middle of such a list is replaced by one literal before Lark reads the text, and put back into Lark's trees after.
"""

import re

from lark import Token, Tree
from lark.load_grammar import TERMINALS
from lark.load_grammar import Grammar as LarkGrammar

_LONG_FROM = 200
_MARK = "\0"

_PLAIN_LITERAL = r'"[^"\\\n]+"'
# Lark's own lexemes are passed over, so that nothing within a literal, a regex or a comment is taken for a list.
_LIST_OR_LEXEME = re.compile(
    rf"(?P<list>(?:\|[ \t]*{_PLAIN_LITERAL}[ \t]*(?:\r?\n\s*)?(?=\|)){{{_LONG_FROM},}})"
    rf"|{TERMINALS['STRING']}|{TERMINALS['REGEXP']}|(?://|#)[^\n]*"
)


class LongLists:
    def __init__(self, text: str) -> None:
        self._literals: dict[str, list[str]] = {}  # by the literal that stands in for them
        self.text = text if _MARK in text else _LIST_OR_LEXEME.sub(self._stand_in, text)

    def put_back(self, grammar: LarkGrammar) -> None:
        """Into what Lark has made of `text`."""
        roots = [each[2] for each in grammar.rule_defs] + [each[1][0] for each in grammar.term_defs]
        for tree in list(Tree("", [root for root in roots if root and self._literals]).find_data("expansions")):
            tree.children = [each for option in tree.children for each in self._options(option)]

    def _stand_in(self, match: re.Match[str]) -> str:
        if not match["list"]:
            return match[0]
        stand_in = f'"{_MARK}{len(self._literals)}"'
        self._literals[stand_in] = re.findall(_PLAIN_LITERAL, match[0])
        return f"| {stand_in} "

    def _options(self, option: Tree) -> list[Tree]:
        inner: Tree | Token = option
        while isinstance(inner, Tree) and len(inner.children) == 1 and inner.data != "expansions":
            inner = inner.children[0]
        if not isinstance(inner, Token) or inner not in self._literals:
            return [option]
        literals = (Tree("literal", [Token("STRING", literal)]) for literal in self._literals[inner])
        return [Tree("expansion", [Tree("value", [literal])]) for literal in literals]
