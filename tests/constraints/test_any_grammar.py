"""parser="earley" and GBNF, against the enumeration of derivations and against Lark's Earley parser."""

import pickle
import random
import re
from itertools import product

import lark
import pytest
from support import parses, reachable, sequences, walk

import exprgen
from exprgen.constraints.grammars import lowering
from exprgen.engine.checking import Checker
from exprgen.engine.vocabulary import BYTES, Vocabulary
from exprgen.errors import GrammarError, SettingError

LONGEST = 4
TEXTS = ["".join(characters) for characters in sequences("ab", LONGEST)]
RULES = ["root", "p", "q", "r"]
COUNTS = {"": (1, 1), "?": (0, 1), "*": (0, LONGEST), "+": (1, LONGEST), "{2,3}": (2, 3)}


def accepted(constraint, texts):
    checker = Checker(constraint.syntax)
    return {text for text in texts if checker.fault(text) is None}


def earley(grammar):
    return exprgen.cfg(grammar, parser="earley")


def random_options(rng, depth=0):
    """A list of rows of (item, operator). Left recursion, empty rules, cycles and ambiguity are all common."""
    items = ['"a"', '"b"', '"ab"', *RULES, *[None] * (depth == 0)]
    operators = [""] * 12 + list(COUNTS)
    return [
        [(rng.choice(items) or random_options(rng, 1), rng.choice(operators)) for _ in range(rng.randint(0, 3))]
        for _ in range(rng.randint(1, 3))
    ]


def written(options):
    rows = [
        " ".join((item if isinstance(item, str) else f"({written(item)})") + op for item, op in row) for row in options
    ]
    return " | ".join(row or "()" for row in rows)


def derived(rules):
    """Every sentence up to LONGEST characters, by expanding the rules until nothing new turns up."""
    known = {name: set() for name in rules}

    def joined(lefts, rights):
        return {left + right for left, right in product(lefts, rights) if len(left + right) <= LONGEST}

    def of_item(item, operator):
        once = of_options(item) if isinstance(item, list) else known[item] if item in known else {item.strip('"')}
        fewest, most = COUNTS[operator]
        powers = [{""}]
        for _ in range(most):
            powers.append(joined(powers[-1], once))
        return set().union(*powers[fewest:])

    def of_options(options):
        found = set()
        for row in options:
            texts = {""}
            for item in row:
                texts = joined(texts, of_item(*item))
            found |= texts
        return found

    while (wider := {name: of_options(options) for name, options in rules.items()}) != known:
        known = wider
    return known["root"]


def random_grammars(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        rules = {name: random_options(rng) for name in RULES}
        yield "\n".join(f"{name} ::= {written(options)}" for name, options in rules.items()), derived(rules), rng


@pytest.mark.parametrize("heaviest", [200, 0], ids=["terms", "rules only"])
def test_every_derivation_is_allowed_and_nothing_else(heaviest, monkeypatch):
    monkeypatch.setattr(lowering, "_HEAVIEST_TERM", heaviest)
    for text, sentences, _ in random_grammars(heaviest, 25):
        in_lark = text.replace(" ::=", ":").replace("{2,3}", "~2..3")
        for constraint in (exprgen.gbnf(text), exprgen.cfg(in_lark, "root", "earley")):
            try:
                assert accepted(constraint, TEXTS) == sentences, text
            except GrammarError as error:
                assert "empty" in str(error) and not sentences, text


def test_masks_hold_just_the_sentences_that_finish_in_time():
    for text, sentences, rng in random_grammars(1, 12):
        if not sentences:
            continue
        pieces = [b"a", b"b", *rng.sample([b"ab", b"ba", b"aa", b"bb", b"aba"], 2)]
        automaton = exprgen.gbnf(text).guide(Vocabulary([*pieces, b""], [len(pieces)]))
        for budget in range(automaton.least_budget(), 5):
            found = {automaton.vocabulary.text(tokens) for tokens in reachable(automaton, budget)}
            assert {each for each in sentences if len(each) < budget} <= found, text
            assert found and {each for each in found if len(each) <= LONGEST} <= sentences, text


@pytest.mark.parametrize(
    ("grammar", "alphabet"),
    [
        ('start: e\ne: e "+" e | e e | /[01]+/\n%ignore " "', "01+ "),
        ('start: "a" start "a" | "b" start "b" | "a" | "b" |\n%ignore " "', "ab "),
        ('start: INT "0" | INT INT "."\n%import common.INT', "01."),
        ('start: pair{word, "b"}\npair{x, y}: x y | pair{y, x} ","\nword: "a"i+', "aAb,"),
        ('start: use{twice}\nuse{form}: form{"a"} form{B}\ntwice{x}: x x?\nB: "b" | "bc"', "abc"),
        ('start: A " " A\nA: "a".."b"\n%ignore " "\n%ignore /#.*?#/', "a #"),
        ("start: ESCAPED_STRING+\n%import common.ESCAPED_STRING", 'a"\\'),
        ('start: C_COMMENT "/"?\n%import common.C_COMMENT', "/*"),
        (r"start: /a(b*?c)+?b*/ | /(?!ab)[ab]{2}c\Bc/", "abc"),
    ],
)
def test_larks_earley_parser_agrees(grammar, alphabet):
    texts = ["".join(each) for each in sequences(alphabet, {2: 7, 3: 5, 4: 4}[len(alphabet)])]
    parser = lark.Lark(grammar, lexer="dynamic_complete")
    assert accepted(earley(grammar), texts) == {text for text in texts if parses(parser, text)} != set()


@pytest.mark.parametrize("pattern", ["a|ab", "(a|ab)(b|)a?", "(?i:A)b{2,3}", "a(?<!b)(?=b)[ab]+"])
def test_a_terminal_means_fullmatch(pattern):
    assert accepted(earley(f"start: /{pattern}/"), TEXTS) == {text for text in TEXTS if re.fullmatch(pattern, text)}


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        *[
            (f"start: T\nT: /{each}/", "T uses a look.*past")
            for each in (r"a\b", "(?<!b)a", "a(?!b)", "^a", "a$", "(?!ab)a")
        ],
        ("start: /(a.*?b){2}/", "lazy quantifier within a counted"),
        (r"start: /(a)\1/", "backreference"),
        ("start: /a*/", "zero-width"),
        ("start: /(a/", r"/\(a/.*missing \)"),
        ('start: "a"~3..2', "not a range"),
        ('start: "x" _IN\n%declare _IN', "_IN is only declared"),
        ('other: "x"', "does not define rule start"),
        ('start: "a"~999999', "limit is 20,000"),
        ('start: e~999999\ne: "(" e ")" | "x"', "more than 50,000"),
        ('start: nest{"a"}\nnest{x}: x | nest{pair{x, x}}\npair{x, y}: x y', "growing argument"),
        ("start: " + '("a" ' * 2000 + ")?" * 2000, "nested too deeply"),
        ("start: r0\n" + "".join(f'r{n}: r{(n + 1) % 500} "a" | "b"\n' for n in range(500)), "left recursion"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_earleys_refusals_name_the_cause(grammar, cause):
    with pytest.raises(GrammarError, match=cause) as error:
        earley(grammar)
    assert "\n" not in str(error.value)


def test_the_parser_is_one_of_two():
    with pytest.raises(SettingError, match="'cyk'"):
        exprgen.cfg('start: "a"', parser="cyk")


def test_optional_parts_are_not_expanded():
    constraint = earley('start: "{" ' + " ".join(f'["k{index},"]' for index in range(200)) + ' "}"')
    assert accepted(constraint, ["{k3,k199,}", "{k199,k3,}"]) == {"{k3,k199,}"}


@pytest.mark.parametrize("byte", "- ")
def test_one_token_may_enter_a_thousand_rules(byte):
    levels = "".join(f'e{level} ::= e{level + 1} ("{level}" e{level + 1})*\n' for level in range(10))
    vocabulary = Vocabulary([b"x", byte.encode(), byte.encode() * 128, b""], [3])
    automaton = exprgen.gbnf(f'root ::= e0\n{levels}e10 ::= "{byte}" e0 | "x"').guide(vocabulary)
    assert automaton.allowed(automaton.start, 9).tokens.tolist() == [0, 1, 2]


@pytest.mark.parametrize("rules", ['e: e "+" e | "x"', 'e: sum | "x"\nsum: e "+" e'])
def test_the_work_for_a_long_ambiguous_sum_does_not_grow(rules):
    automaton = earley(f"start: e\n{rules}").guide(BYTES)
    assert automaton.read(automaton.start, b"x+" * 5) is automaton.read(automaton.start, b"x+" * 50)


def test_a_long_chain_of_rules():
    constraint = exprgen.gbnf("".join(f'r{n} ::= r{n + 1} | "{n}" r0\n' for n in range(1500)) + 'r1500 ::= "x"', "r0")
    automaton = constraint.guide(BYTES)
    assert bytes(automaton.allowed(automaton.start, 4).tokens.tolist()) == b"0123456789x"


JSON = r"""
# Whitespace is bounded.
root ::= "[" ws (
    value ("," ws value)*  # a line may break within brackets
  )? "]"
value ::=
  root ws | string |
  "-"? [0-9]{1,3} ws
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\n])* "\"" ws
ws ::= ([ \n] ws)?
"""


def test_walks_finish_from_the_least_budget_upward(vocabulary):
    automaton, rng = exprgen.gbnf(JSON).guide(vocabulary), random.Random(0)
    value = r'"([^"\\\x00-\x1f]|\\["\\n])*"'
    judge = lark.Lark(
        f'start: "[" (value ("," value)*)? "]"\nvalue: start | /-?[0-9]{{1,3}}/ | /{value}/\n%ignore /[ \\n]/',
        parser="lalr",
    )
    for extra in (0, 1, 2, 5, 12, 30):
        assert parses(judge, walk(automaton, automaton.least_budget() + extra, rng, stubborn=True))


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (r'"\x41\u00e9\U0001F600\t\n\r\\\"\[\]"', ['Aé😀\t\n\r\\"[]'], ["A"]),
        (r"[a-c\]x-] [^\n0-9]", ["b.", "]é", "-x"], ["d.", "a\n", "a1"]),
        ('. "#" # note', ["\n#", "😀#"], ["#"]),
        ('"ab"{2} "c"{1,} "d"{ 0 , 1 } "e"{0}', ["ababc", "ababccd"], ["abbc", "ababcdd", "ababce"]),
        ('"a"+? "" | "b" |', ["", "aa", "b"], ["ab"]),
        ('"' + "é-" * 700 + '"', ["é-" * 700], ["é-" * 699]),
    ],
    ids=lambda value: str(value)[:16],
)
def test_gbnf_is_read_as_llama_cpp_reads_it(rule, good, bad):
    assert accepted(exprgen.gbnf(f"root ::= {rule}"), good + bad) == set(good)


def test_a_gbnf_file_with_a_bom_and_crlf(tmp_path):
    (tmp_path / "list.gbnf").write_bytes(JSON.replace("\n", "\r\n").encode("utf-8-sig"))
    for source in (tmp_path / "list.gbnf", "\ufeff" + JSON.replace("\n", "\r\n")):
        assert accepted(exprgen.gbnf(source), ['[1, ["a"]]', "[1,]"]) == {'[1, ["a"]]'}
    assert accepted(exprgen.gbnf(JSON, start="string"), ['"a"', "[]"]) == {'"a"'}


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('root ::= "a"\nb ::= <think> .*', "line 2, column 7.*token, such as <think>"),
        ("root ::= !<[12]>", "token"),
        ('root ::= "a" item', "line 1, column 14.*item is not defined"),
        ('other ::= "a"', "does not define rule root"),
        ('root ::= "a"\n  | "b"', r"line 2.*put \| at the end"),
        ('root: "a"', "expected ::= after root"),
        ('root ::=\nb ::= "a"', "line 2.*empty or not finished"),
        ('root ::= "a', 'column 10.*" is never closed'),
        ("root ::= [a-", r"\[ is never closed"),
        ('root ::= ("a"\n', r"\( is never closed"),
        ('root ::= "a")', r"unexpected '\)'"),
        (r"root ::= [\d]", r"escape \\d"),
        (r'root ::= "\UFFFFFFFF"', "not a Unicode"),
        ('root ::= "\\ud800"', "not valid Unicode"),
        ("root ::= [z-a]", "wrong order"),
        ("root ::= []", "no characters"),
        ('root ::= "a"{3,2}', "wrong order"),
        ('root ::= "a"{,2}', "expected counts"),
        ("root ::= *", "nothing before it"),
        ("root ::= " + "(" * 200, "nested more than"),
        ('root ::= "a"' + "?" * 5000, "nested too deeply"),
        ('root ::= "a"' + " " * 1_000_000, "limit"),
        ("json.gbnf", "pass Path"),
        (b"root", "GBNF text or a Path"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_gbnf_refusals_name_the_line_and_the_cause(grammar, cause):
    with pytest.raises(GrammarError, match=cause) as error:
        exprgen.gbnf(grammar)
    assert "\n" not in str(error.value)


def test_every_kind_can_be_pickled():
    for constraint in (
        exprgen.gbnf('root ::= root "a" | "b"'),
        earley('start: "b" /a/*'),
        exprgen.cfg('start: "b" "a"*'),
    ):
        assert accepted(pickle.loads(pickle.dumps(constraint)), ["baa", "ab"]) == {"baa"}
