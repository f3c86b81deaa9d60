"""With no parser named, no sentence is lost silently; and large grammars keep their language."""

import ast
import random
import re
from importlib.util import find_spec
from pathlib import Path

import lark
import pytest
from support import ROOT, parses, sequences, walk

import exprgen
from exprgen.constraints.grammars import lark_lists
from exprgen.constraints.grammars.agreement import parsers_agree
from exprgen.constraints.grammars.lark_parser import load
from exprgen.constraints.grammars.lark_rules import read_rules
from exprgen.engine.checking import Checker
from exprgen.engine.lalr import scanners
from exprgen.engine.lalr.grammar import Grammar
from exprgen.engine.vocabulary import BYTES
from exprgen.errors import GrammarError

LARK, OUTLINES = (Path(find_spec(name).origin).parent / "grammars" for name in ("lark", "outlines"))
FRUITFLIES = """
start: noun verb noun | noun verb "like" noun
noun: adj? NOUN
verb: VERB
adj: ADJ
NOUN: "flies" | "bananas" | "fruit"
VERB: "like" | "flies"
ADJ: "fruit"
%import common.WS
%ignore WS
"""


def allows(grammar, parser, text):
    return Checker(exprgen.cfg(grammar, parser=parser).syntax).fault(text) is None


def shown_sentence(error):
    return ast.literal_eval(re.match("the grammar derives (.*), but Lark's", str(error))[1])


@pytest.mark.parametrize(
    ("grammar", "lost"),
    [
        ("start: /[1-9]|1[0-2]/", "12"),
        ("start: /(cat|category|dog)/", "category"),
        ("start: /[a-z]+|[a-z0-9]+/", "a1"),
        ('start: cond ["AND" "active"]\ncond: C ("AND" C)*\nC: "a>1" | "b>1"\n%ignore " "', "a>1 AND active"),
        ("start: INT | FLOAT | DATE\nDATE: /[0-9]{4}-[0-9]{2}/\n%import common (INT, FLOAT)", "2021-03"),
        ('start: INT "0" | "none"\n%import common.INT', "10"),
        (FRUITFLIES, "bananas like fruit"),
        ('start: A | "sinh" "!"\nA.2: "sin"', "sinh!"),
        ('start: INT "px" | "0"\n%import common.INT', "0px"),
        ('start: /[a-z]+/ "!" | /[m-p]+/ "?"', "m?"),
        ('start: "a" "b" "c" | "ab" "d"', "abc"),
        ('start: "a" "\\n" "b" | "c"\n%ignore /\\s+/', "a\nb"),
        ('start: one "x" "y" | two "x" "z"\none.2: "a"\ntwo: "a"', "axz"),
        ('start: "a" start "a" | "a"', "aaa"),
    ],
    ids=lambda value: value[:30],
)
def test_a_grammar_that_would_lose_a_sentence_is_refused_with_one(grammar, lost):
    with pytest.raises(GrammarError, match='parser="earley".*parser="lalr"') as error:
        exprgen.cfg(grammar)
    assert "\n" not in str(error.value)
    for text in (lost, shown_sentence(error.value)):
        assert not parses(lark.Lark(grammar, parser="lalr"), text) and not allows(grammar, "lalr", text)
        assert allows(grammar, "earley", text)


@pytest.mark.parametrize(
    "grammar",
    [
        'start: "neg" NAME | NAME "!"\nNAME: /[a-z]+/\n%ignore " "',
        'start: "a" "=" | /[a-z]/ "!"',
        'start: "loop" NAME | NAME "!"\nNAME.-1: /[a-z]+/\n%ignore " "',
        'start: FUNCTION "(" ")" | NAME\nFUNCTION.2: "sin" | "cos"\nNAME: /[a-z]+/',
        'start: INT INT\n%import common.INT\n%ignore " "',
        "start: /[a-z]+/ /[a-z0-9]/",
        "start: WORD+\n%import common.WORD",
        'start: "<" "<" "a" | "<<" "b"\n%ignore " "',
        "start: (ESCAPED_STRING | C_COMMENT)+\n%import common (ESCAPED_STRING, C_COMMENT)",
        'start: "if" "c" start ("else" start)? | "x"',
        'start: e\ne: e "+" e | "x"',
        r"start: /if\b/ /\w+/" + '\n%ignore " "',
        *(ROOT / "grammars" / f"{name}.lark" for name in ("infix", "prefix", "json", "text")),
        LARK / "lark.lark",
        OUTLINES / "json.lark",
        OUTLINES / "arithmetic.lark",
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_is_intended_loads_with_lalr(grammar):
    assert isinstance(exprgen.cfg(grammar).syntax, Grammar)


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        ('start: one "a" "b" | two "a" "c"\none: "x"\ntwo: "x"', "xac"),
        ("start: " + " ".join(f'["k{index}"]' for index in range(200)) + ' "k0"', "k3k0"),
        ("start: /(?i)select/", "SELECT"),
        ('start: /"(?!no)..+"/', '"yes"'),
    ],
    ids=lambda value: value[:24],
)
def test_earley_takes_over_where_lalr_cannot_be_built(grammar, text):
    with pytest.raises(GrammarError):
        allows(grammar, "lalr", text)
    assert allows(grammar, None, text)


def test_earley_takes_over_at_a_limit_of_the_lexer(monkeypatch):
    monkeypatch.setattr(scanners, "MAX_LEXER_STATES", 200)
    grammar = "start: /[ab]*a[ab]{12}/"
    with pytest.raises(GrammarError, match='200 states; parser="earley"'):
        exprgen.cfg(grammar, parser="lalr").guide(BYTES)
    assert exprgen.cfg(grammar).guide(BYTES).least_budget() == 14


def test_where_neither_parser_will_do_both_causes_are_named():
    with pytest.raises(GrammarError, match="look past.*Reduce/Reduce"):
        exprgen.cfg('start: one | two | /a(?!b)/\none: "x"\ntwo: "x"')


LITERALS = ['"a"', '"b"', '"c"', '"ab"', '"ca"']
PATTERNS = ["/a+/", "/b|bc/", "/bc?/", "/[bc]{1,2}/", "/a(|b)/", "/c(ab)*/", '"A"i', "LIST", "SAME"]
TEXTS = ["".join(characters) for characters in sequences("abc", 4)]


def random_grammar(rng, terminals):
    def row():
        symbols = terminals * 2 + ["start", "other", "other"]
        return " ".join(rng.choice(symbols) + rng.choice([""] * 6 + [*"?*+"]) for _ in range(rng.randint(1, 3)))

    rules = [f"{name}: {' | '.join(row() for _ in range(rng.randint(1, 2)))}" for name in ("start", "other")]
    return "\n".join([*rules, 'LIST: "a" | "ac" | "b"\nSAME: "c"'])


def test_a_refusal_is_never_false_and_a_lost_row_of_literals_is_found():
    rng, refused = random.Random(0), 0
    for _ in range(50):
        grammar = random_grammar(rng, LITERALS[:3])
        try:
            syntax = exprgen.cfg(grammar).syntax
            if isinstance(syntax, Grammar):
                default, whole = Checker(syntax), Checker(exprgen.cfg(grammar, parser="earley").syntax)
                assert all(whole.fault(text) for text in TEXTS if default.fault(text)), grammar
        except GrammarError as error:
            if "empty" not in str(error):
                refused, text = refused + 1, shown_sentence(error)
                assert parses(lark.Lark(grammar), text) and not parses(lark.Lark(grammar, parser="lalr"), text), grammar
    assert refused


def test_where_the_parsers_are_proved_to_agree_they_do():
    rng, proved = random.Random(0), 0
    while proved < 25:
        ignored = rng.choice(["", "", '\n%ignore "c"', "\n%ignore /c+/"])
        grammar = random_grammar(rng, rng.sample(LITERALS + PATTERNS, 4)) + ignored
        if parsers_agree(read_rules(load(grammar, None).grammar, "start"), "start"):
            try:
                checker = Checker(exprgen.cfg(grammar, parser="earley").syntax)
            except GrammarError:
                continue  # it is empty
            proved, parser = proved + 1, lark.Lark(grammar, parser="lalr")
            assert all(parses(parser, text) == (checker.fault(text) is None) for text in TEXTS), grammar


NAMES = [f"Name{number}" for number in range(0, 30_000, 3)]
LISTED = " | ".join(f'"{name}"' for name in NAMES)
FIELDS = [f'"field {number}": ' for number in range(100)]
PROSE = "All work and no play. " * 180


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        ('start: /"[^"]{0,5000}"/', '"[^"]{0,5000}"'),
        (r'start: "{" /\w{1,255}/ ": " /"[^"]{0,1000}"/ "}"', r'{\w{1,255}: "[^"]{0,1000}"}'),
        (r"start: tag /\w{1,255}/" + '\ntag: tag "#" | "#"', r"#+\w{1,255}"),
        (f"start: {LISTED}", "|".join(NAMES)),
        (f'start: "<" NAME ">"\nNAME: {LISTED}', f"<({'|'.join(NAMES)})>"),
        (
            "start: " + " ".join(f'/{field}/ INT ","' for field in FIELDS) + "\n%import common.INT",
            "[0-9]+,".join([*FIELDS, ""]),
        ),
        (f'start: "{PROSE}"', re.escape(PROSE)),
    ],
    ids=["counted", "record", "counted with a table", "names", "names in a terminal", "fields", "literal"],
)
def test_large_grammars_finish_at_tight_budgets(grammar, pattern, vocabulary):
    automaton, rng = exprgen.cfg(grammar).guide(vocabulary), random.Random(0)
    for extra in (0, 4):
        assert re.fullmatch(pattern, walk(automaton, automaton.least_budget() + extra, rng, stubborn=True))


def test_long_lists_are_read_as_lark_reads_them():
    items = " | ".join(f'"k{number}"' for number in range(250))
    lines = items.replace(" |", "\r\n    |")
    grammar = f'start: ({items} "x") T | /{items}/ // {items}\n    | {items} -> y\nT: /t/ | {lines}\n%ignore {items}'
    assert lark_lists.LongLists(grammar).text.count("k100") == 2
    ours, larks = load(grammar, None).grammar, lark.load_grammar.load_grammar(grammar, "<string>", [], False)[0]
    assert [each[:3] for each in ours.rule_defs] == [each[:3] for each in larks.rule_defs]
    assert ours.term_defs == larks.term_defs
    with pytest.raises(GrammarError, match="line 251"):
        load(f"start: {lines}\nother: $", None)
