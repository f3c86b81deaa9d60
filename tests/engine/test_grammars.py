"""Lark's features, the grammars that must be refused, and grammars that others wrote."""

import os
import random
from importlib.util import find_spec
from pathlib import Path

import lark
import pytest
from support import EOS, PARENS, parses, walk

from exprgen.engine import language, lexer
from exprgen.engine.checking import find_fault
from exprgen.engine.language import Language
from exprgen.engine.sources import compile_grammar, load_grammar
from exprgen.errors import GrammarError

LARK, OUTLINES = (Path(find_spec(name).origin).parent / "grammars" for name in ("lark", "outlines"))
SYNCODE = Path(os.environ.get("SYNCODE_GRAMMARS", "unset"))
JSON = '{"a": [1, -2.5e3, "é ∛"], "b": {"c": null}}'
REAL = {
    LARK / "lark.lark": 'start: a+ "x"i | /[0-9]/ -> n\n// note\n%import common.WS\n',
    OUTLINES / "json.lark": JSON,
    OUTLINES / "arithmetic.lark": "(1 + 2.5) * -3",
    SYNCODE / "json.lark": JSON,
    SYNCODE / "c.lark": "int f(int n) { /* a */ if (n <= 1) { return 1; } return n * f(n - 1); }",
    SYNCODE / "sql.lark": "select a, COUNT(b) from t left outer join u on a = 'x' where b is not null order by a desc;",
    SYNCODE / "java.lark": "public class A { int f(int n) { return n + 1; } }",
    SYNCODE / "go.lark": 'package main\nimport "fmt"\nfunc main() {\n\tx := 0x1f + 2.5\n\tfmt.Println(x)\n}\n',
    SYNCODE / "prover9.lark": "Predicates:\nP(x) ::: a\nPremises:\n∀x (P(x) → Q(x)) ::: b\nConclusion:\n¬Q(y) ::: c\n",
}


def passes(automaton, tokens):
    tokens = [*tokens, EOS]
    return all(token in mask.tokens for token, mask in zip(tokens, automaton.along(tokens, 1000), strict=True))


@pytest.mark.parametrize("path", REAL, ids=lambda path: f"{path.parent.parent.name}-{path.stem}")
def test_real_grammars(path, vocabulary, tokenizer):
    if not path.exists():
        pytest.skip("set SYNCODE_GRAMMARS to the grammars folder of the syncode package")
    automaton, parser, rng = compile_grammar(path, vocabulary), lark.Lark.open(path, parser="lalr"), random.Random(0)
    assert parses(parser, REAL[path]) and passes(automaton, tokenizer.encode(REAL[path]))
    least = 70 if path.stem == "prover9" else 16
    for budget in (least, least + 8, 100):
        automaton.check_budget(budget)
        for attempt in range(6):
            text = walk(automaton, budget, rng, stubborn=attempt % 2)
            assert parses(parser, text), text
            assert passes(automaton, tokenizer.encode(text)), text


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", [r'"a\"b"', r'"\\"'], ['"a"b"', '"a\nb"', r'"\"']),
        ('start: "x" "+" "y"\n%ignore " "', [" x+y", "x + y "], ["x y"]),
        ('start: "neg" NAME | NAME "!"\nNAME: /[a-z]+/\n%ignore " "', ["neg x", "negx!"], ["negx", "neg!"]),
        ('start: NUMBER F\nF: "exp"\n%import common.NUMBER', ["2exp", "2e1exp"], ["2e"]),
        ('start: e\ne: e "+" "x" | "x"', ["x+x+x"], ["x+"]),
        ('start: A | "sinh" "!"\nA.2: "sin"', ["sin"], ["sinh!"]),
        ('start: a "x" | "y"\na: "x" | "x" a', ["y"], ["xx", "xxx"]),
        ('start: list{"a"}\nlist{item}: "[" item ("," item)* "]"', ["[a,a]"], ["[a,]"]),
        ('start: "sin"i /\\d/', ["SIN1", "ſin٣"], ["sin"]),
        ("start: C_COMMENT\n%import common.C_COMMENT", ["/* a\n*/"], ["/**/ */"]),
    ],
)
def test_larks_features(grammar, good, bad, vocabulary, tokenizer):
    automaton, parser = compile_grammar(grammar, vocabulary), lark.Lark(grammar, parser="lalr")
    for text in good + bad:
        assert passes(automaton, tokenizer.encode(text)) == parses(parser, text) == (text in good), text


def test_a_prefix_that_can_never_be_lexed_to_an_end_is_masked(vocabulary):
    automaton = compile_grammar('start: "a" INT INT | "b"\n%import common.INT', vocabulary)
    assert [vocabulary.text([token]) for token in automaton.allowed(automaton.start, 50).tokens] == ["b"]


def test_relative_imports_a_bom_and_a_start_rule(tmp_path, vocabulary, tokenizer):
    (tmp_path / "main.lark").write_text('pair: item "," item\r\n%import .items.item\r\n', encoding="utf-8-sig")
    for item in "ab":
        (tmp_path / "items.lark").write_text(f'item: "{item}"')
        assert passes(compile_grammar(tmp_path / "main.lark", vocabulary, "pair"), tokenizer.encode(f"{item},{item}"))


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('start: one | two\none: "x"\ntwo: "x"', "Reduce/Reduce.*one"),
        (r"start: TWICE" + "\n" + r"TWICE: /(a)\1/", "TWICE uses a backreference"),
        ("start: FAR\nFAR: /a(?!bc)/", "FAR uses a lookahead"),
        ("start: LONG\nLONG: /a{200000}/", "LONG uses more than"),
        ('start: "x" _INDENT\n%declare _INDENT', "_INDENT.*indenter"),
        ('start: "(" start ")"', "rule start.*empty"),
        ("start: INT INT\n%import common.INT", "empty"),
        ("start: missing", "missing"),
        ("start: /(/", "Lark rejects"),
        ("%import nowhere.x\nstart: x", "Lark rejects"),
        ('start: "x"' + " " * 200_000, "limit"),
        ("json.lark", "pass Path"),
        (Path("missing.lark"), "cannot read"),
    ],
    ids=range(13),
)
def test_refusals_name_the_cause(grammar, cause, vocabulary):
    with pytest.raises(GrammarError, match=cause) as error:
        compile_grammar(grammar, vocabulary)
    assert "\n" not in str(error.value)


def test_size_limits(monkeypatch):
    monkeypatch.setattr(lexer, "MAX_LEXER_STATES", 200)
    with pytest.raises(GrammarError, match="terminal WIDE"):
        Language(load_grammar('start: "x" WIDE\nWIDE: /[ab]*a[ab]{12}/'))
    monkeypatch.setattr(language, "MAX_SUMMARY_FACTS", 3)
    with pytest.raises(GrammarError, match="at rule start"):
        Language(load_grammar(PARENS))


@pytest.mark.parametrize("grammar", [PARENS, 'start: "(" start | "x"'])
def test_work_for_a_token_does_not_grow_with_depth(grammar, vocabulary):
    automaton = compile_grammar(grammar, vocabulary)
    state, entries = automaton.start, []
    for _ in range(2000):
        automaton.allowed(state, 10_000)
        state = automaton.advance(state, 7)
        entries.append(automaton.cached_entries)
    assert 0 < entries[-1] - entries[-101] <= entries[200] - entries[100]


def test_a_fault_says_where_and_what_was_expected():
    checked = Language(load_grammar(PARENS + '\n%ignore "\\n"'))
    assert find_fault(checked, "((\nx(") == "line 2, column 2: unexpected '('; expected ')'"
    assert find_fault(checked, "(") == "line 1, column 2: the text ends too early; expected '(', 'x'"
    assert find_fault(checked, "x)") == "line 1, column 2: unexpected ')'; expected the end"
