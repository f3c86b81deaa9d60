"""Chooses the parser for a Lark grammar."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.grammars.agreement import is_large, parsers_agree
from exprgen.constraints.grammars.lark_grammar import grammar_of
from exprgen.constraints.grammars.lark_parser import Loaded, build_parser
from exprgen.constraints.grammars.lark_rules import read_rules
from exprgen.constraints.grammars.losses import find_loss
from exprgen.constraints.grammars.lowering import lowered
from exprgen.engine.automaton import Automaton
from exprgen.engine.lalr.grammar import Grammar, LimitError
from exprgen.engine.lalr.language import Reader
from exprgen.engine.rules.rule import Rules
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError

ParserName = Literal["lalr", "earley"]


def lark_constraint(loaded: Loaded, start: str, parser: ParserName | None) -> Constraint:
    if parser == "earley":
        return Constraint(_earley(loaded, start))
    rules = None
    with suppress(GrammarError):  # whatever is wrong shows again below
        rules = read_rules(loaded.grammar, start)
        if is_large(rules) and parsers_agree(rules, start):  # the same language, at far less cost
            return Constraint(Rules(partial(lowered, rules.with_gaps(start), start), loaded.imports))
    if parser == "lalr":
        return Constraint(grammar_of(build_parser(loaded, start), loaded.imports))
    fallback = partial(_earley_instead, loaded, start)
    try:
        lark = build_parser(loaded, start)
        grammar = grammar_of(lark, loaded.imports)
        reader = Reader(grammar)
        loss = rules and find_loss(lark, reader, rules)
    except GrammarError as error:
        return Constraint(fallback(error))
    if loss:
        raise GrammarError(
            f"the grammar derives {loss.text!r}, but Lark's LALR parser rejects that text, because {loss.cause}; "
            'choose parser="earley" to allow every sentence, or parser="lalr" to accept the loss '
            "(in exprgen.cfg, with --parser, or as exprgen_parser in vLLM)"
        )
    return _WithFallback(grammar, fallback)


class _WithFallback(Constraint):
    """Some of LALR's limits show only when the grammar is compiled for a tokenizer."""

    def __init__(self, grammar: Grammar, fallback: Callable[[GrammarError], Rules]) -> None:
        super().__init__(grammar)
        self._grammar, self._fallback = grammar, fallback

    def __reduce__(self) -> tuple:
        return _WithFallback, (self._grammar, self._fallback)

    def guide(self, vocabulary: Vocabulary) -> Automaton:
        try:
            return super().guide(vocabulary)
        except LimitError as error:
            self.syntax = self._fallback(error)
            return super().guide(vocabulary)


def _earley(loaded: Loaded, start: str) -> Rules:
    return Rules(partial(lowered, read_rules(loaded.grammar, start).with_gaps(start), start), loaded.imports)


def _earley_instead(loaded: Loaded, start: str, lalr_error: GrammarError) -> Rules:
    try:
        return _earley(loaded, start)
    except GrammarError as error:
        if error.args == lalr_error.args:
            raise error from None
        raise GrammarError(f"{error}; nor can LALR be used: {lalr_error.args[0]}") from None
