"""The figures that docs/engine.md works out by hand."""

from support import PARENS

import exprgen
from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.constraints.sources import compile_grammar
from exprgen.engine.lalr.language import Language
from exprgen.engine.vocabulary import BYTES


def configs_after(language, text):
    return language.read(language.stacks, [language.first(language.stacks)], text.encode())


def test_the_readings_of_2exp():
    language = Language(read_grammar('start: NUMBER "exp"\nNUMBER: /[0-9]+(e[0-9]+)?/'))
    assert [len(configs_after(language, text)) for text in ("2", "2e", "2ex", "2exp")] == [2, 2, 1, 1]


def test_the_costs_and_profiles_of_brackets():
    language = Language(read_grammar(PARENS))
    (two,), (three,) = (configs_after(language, text) for text in ("((", "((("))
    assert (language.summary_edges, language.in_bytes.cost(*two), language.in_bytes.cost(*three)) == (13, 3, 4)
    profile, offset = language.in_bytes.profile(two[0])
    assert language.in_bytes.profile(three[0]) == (profile, offset + 1)


def test_the_frames_of_brackets():
    automaton, found = exprgen.gbnf('root ::= "(" root ")" | "x"').guide(BYTES), []
    for text in (b"(", b"((", b"((x"):
        ((frame, _),) = automaton.read(automaton.start, text).configs
        found.append((frame.cost, len(frame.symbols), len(frame.below[0].symbols)))
    assert found == [(2, 2, 0), (3, 2, 1), (2, 1, 1)]


def test_the_masks_after_two_brackets(vocabulary, tokenizer):
    automaton = compile_grammar(PARENS, vocabulary)
    state = automaton.read(automaton.start, b"((")
    masks = [{tokenizer.decode(token) for token in automaton.allowed(state, left).tokens} for left in (7, 4, 3)]
    assert masks == [{"x", "(", "(("}, {"x", "(", "(("}, {"x"}]
