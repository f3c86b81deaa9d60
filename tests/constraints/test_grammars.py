"""Lark's features, the grammars that must be refused, and grammars that others wrote."""

import os
import pickle
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import lark
import pytest
from support import EOS, PARENS, parses, walk

from exprgen.constraints.grammars import lark_expansion as expansion
from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.constraints.grammars.lark_parser import build_parser, load
from exprgen.constraints.grammars.sources import cfg
from exprgen.constraints.sources import compile_grammar
from exprgen.engine.checking import Checker
from exprgen.engine.lalr import language, scanners
from exprgen.engine.lalr.language import Language
from exprgen.engine.vocabulary import BYTES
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


def load_grammar(source):
    return (
        read_grammar(source.read_text("utf-8"), source_path=str(source))
        if isinstance(source, Path)
        else read_grammar(source)
    )


def with_lalr(source, vocabulary):
    return cfg(source, parser="lalr").guide(vocabulary)


def passes(automaton, tokens):
    tokens = [*tokens, EOS]
    return all(token in mask.tokens for token, mask in zip(tokens, automaton.along(tokens, 1000), strict=True))


@pytest.mark.parametrize("path", REAL, ids=lambda path: f"{path.parent.parent.name}-{path.stem}")
def test_real_grammars(path, vocabulary, tokenizer):
    if not path.exists():
        pytest.skip("set SYNCODE_GRAMMARS to the grammars folder of the syncode package")
    automaton, parser, rng = with_lalr(path, vocabulary), lark.Lark.open(path, parser="lalr"), random.Random(0)
    assert parses(parser, REAL[path]) and passes(automaton, tokenizer.encode(REAL[path]))
    least = automaton.least_budget()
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
    automaton, parser = with_lalr(grammar, vocabulary), lark.Lark(grammar, parser="lalr")
    for text in good + bad:
        assert passes(automaton, tokenizer.encode(text)) == parses(parser, text) == (text in good), text


def test_a_prefix_that_can_never_be_lexed_to_an_end_is_masked(vocabulary):
    automaton = with_lalr('start: "a" INT INT | "b"\n%import common.INT', vocabulary)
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
        ('other: "x"', "does not define rule start"),
        ('start: "a"\nnext: "b" $', r'line 2 column 11.*next: "b" \$'),
        ('start: ("a"', "Expected one of.*RPAR"),
        ('start: a? a? -> x | a -> y\na: "a"', "defined twice.*<start : a>"),
        ("start: /(a/", r"/\(a/.*missing \)"),
        ("start: /a{99999999999}/", "too large"),
        ('start: one "=>" | two "=>"\none: /x+/\ntwo: /x+/', r'in "=>" .*one : /x\+/'),
        ("start: /a*/", r"zero-width.*/a\*/"),
        ('start: "a"\n%ignore / */', r"zero-width.*/ \*/"),
        ("start: /a(?!bc)/i", r"terminal /a\(\?!bc\)/i uses a lookahead"),
        ('start: /.+/s "Answer: " "no"', r"empty.*terminal /.\+/s swallows the 'Answer: '"),
        ('start: "Q:" WORDS+ "end"\nWORDS: /[a-z ]+/', "terminal WORDS swallows the 'end'"),
        ('start: N "," N "0"\nN: /[0-9]+/', "terminal N swallows the '0'"),
        ('start: "a" " " "b"\n%ignore /\\s+/', "terminal ' ' never wins"),
        ('start: "(" start ")"', "empty$"),
        ("start: row\nrow: " + " ".join(f'["k{index % 9}"]' for index in range(200)), "rule row .*rules of their own"),
        ("start: " + '("a" | "b" | "c") ' * 30, "expand rule start"),
        ("start: " + '"a"* "b" ' * 30, "expand rule start"),
        ('start: ("a" | "b")~1..40', "expand rule start"),
        ("start: (" + " | ".join(f'"k{index}"' for index in range(30)) + ")~125", "expand rule start"),
        ('start: row{"a"}\nrow{x}: ' + 'x? "b" ' * 30, "expand rule row"),
        ('start: nest{"a"}\nnest{x}: x | nest{pair{x, x}}\npair{x, y}: x y', "growing argument"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_cause(grammar, cause, vocabulary):
    with pytest.raises(GrammarError, match=cause) as error:
        with_lalr(grammar, vocabulary)
    assert "\n" not in str(error.value) and "__ANON" not in str(error.value)


@pytest.mark.parametrize(
    ("grammar", "text", "remedy"),
    [
        ("start: /(?i)select/", "select", r"/\(\?i\)select/: flags go after"),
        ('start: "a" ANY\nANY: /(?s)./', "ab", "ANY: flags go after"),
        ("start: /(?P<n>a)/ | /(?P<n>b)/", "a", "name is used twice"),
        ('start: /(?P<IF>a)/ | "if"', "a", "name is used twice"),
        ("start: /(?P<n>a)/ /(?P<n>b)/", "ab", None),
        ("start: /(?i:select)/", "SELECT", None),
    ],
)
def test_a_pattern_is_refused_exactly_when_larks_lexer_fails_on_it(grammar, text, remedy):
    parser = lark.Lark(grammar, parser="lalr")
    if remedy is None:
        assert parses(parser, text) and Checker(load_grammar(grammar)).fault(text) is None
        return
    with pytest.raises(re.error):
        parser.parse(text)
    with pytest.raises(GrammarError, match=remedy):
        load_grammar(grammar)


@pytest.mark.parametrize(
    "grammar",
    [
        'start: "a"? ["b" "c"] ("d" | "e" "f")? "g" -> x | "h"',
        'start: ("a" | "b")~1..4 ("c" "d"?)+ "e"*',
        'start: ("a" | "b" | "c")~125',
    ],
)
def test_the_expansion_is_foreseen_as_lark_makes_it(grammar, monkeypatch):
    symbols = sum(len(rule.expansion) for rule in lark.Lark(grammar, parser="lalr").rules)
    monkeypatch.setattr(expansion, "MAX_EXPANDED_SYMBOLS", symbols + 5)
    load_grammar(grammar)
    monkeypatch.setattr(expansion, "MAX_EXPANDED_SYMBOLS", symbols - 1)
    with pytest.raises(GrammarError, match="expand rule start"):
        load_grammar(grammar)


def test_the_remedy_for_many_optional_parts_works():
    parts = "".join(f'\nk{index}: ["k{index},"]' for index in range(40))
    checked = Checker(load_grammar('start: "{" ' + " ".join(f"k{index}" for index in range(40)) + ' "}"' + parts))
    assert checked.fault("{k3,k27,}") is None and checked.fault("{k27,k3,}")


@pytest.mark.parametrize(
    "grammar", [(LARK / "lark.lark").read_text(), 'start: a b "x" a\na: b b | "a"\nb: ["b"] c\nc:']
)
def test_the_table_is_the_one_that_lark_builds_alone(grammar):
    def rows(parser):
        """State numbers differ from one build to the next, so states are numbered as they are met."""
        table = parser.parser.parser._parse_table
        met = [table.start_states["start"]]
        for state in met:
            for name, (action, target) in sorted(table.states[state].items()):
                if isinstance(target, int) and target not in met:
                    met.append(target)
                yield met.index(state), name, action, met.index(target) if isinstance(target, int) else target

    assert list(rows(build_parser(load(grammar, None), "start"))) == list(rows(lark.Lark(grammar, parser="lalr")))


def first_bytes(source):
    automaton = compile_grammar(source, BYTES)
    return bytes(automaton.allowed(automaton.start, 9).tokens.tolist())


@pytest.mark.parametrize("statement", ["%import  .items.item", "%import\t.items (item)", "%import.items.item"])
def test_an_edit_of_any_imported_file_gives_the_new_grammar(statement, tmp_path):
    main, items, letters = (tmp_path / f"{name}.lark" for name in ("main", "items", "letters"))
    main.write_text(f"start: item\n{statement}")
    items.write_text("item: LETTER\n%import .letters.LETTER")
    for letter in "ab":
        letters.write_text(f'LETTER: "{letter}"', encoding="utf-8-sig")
        os.utime(letters, (0, 0))
        assert first_bytes(main) == letter.encode()
    assert compile_grammar(main, BYTES) is compile_grammar(main, BYTES)
    letters.write_text("LETTER: $")
    with pytest.raises(GrammarError, match="letters.lark: Unexpected input"):
        first_bytes(main)
    letters.unlink()
    with pytest.raises(GrammarError, match="cannot read.*letters.lark"):
        first_bytes(main)
    items.write_text('item: "c"')
    assert first_bytes(main) == b"c"


def test_in_a_notebook_imports_follow_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    for letter in "ab":
        (tmp_path / letter).mkdir()
        monkeypatch.chdir(tmp_path / letter)
        Path("items.lark").write_text(f'item: "{letter}"')
        assert first_bytes("start: item\n%import  .items.item") == letter.encode()


def test_threads_share_one_compilation():
    with ThreadPoolExecutor(4) as pool:
        automata = list(pool.map(compile_grammar, [LARK / "lark.lark"] * 4, [BYTES] * 4))
    assert len(set(map(id, automata))) == 1


def test_a_grammar_can_be_pickled_and_copied():
    grammar = load_grammar(LARK / "lark.lark")
    assert pickle.loads(pickle.dumps(grammar)) == deepcopy(grammar) == grammar


def test_size_limits(monkeypatch):
    monkeypatch.setattr(scanners, "MAX_LEXER_STATES", 200)
    with pytest.raises(GrammarError, match="terminal WIDE"):
        Language(load_grammar('start: "x" WIDE\nWIDE: /[ab]*a[ab]{12}/'))
    with pytest.raises(GrammarError, match=r"terminal /\[ab\]\*a"):
        Language(load_grammar('start: "x" /[ab]*a[ab]{12}/'))
    monkeypatch.setattr(language, "MAX_SUMMARY_EDGES", 3)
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
    checked = Checker(load_grammar(PARENS + '\n%ignore "\\n"'))
    assert checked.fault("((\nx(") == "line 2, column 2: unexpected '('; expected ')'"
    assert checked.fault("(") == "line 1, column 2: the text ends too early; expected '(', 'x'"
    assert checked.fault("x)") == "line 1, column 2: unexpected ')'; expected the end"
    unnamed = Checker(load_grammar('start: /[0-9]+/i | "a".."f" | "=>"'))
    assert unnamed.fault("?") == "line 1, column 1: unexpected '?'; expected '=>', /[0-9]+/i, /[a-f]/"
