"""Regexes and choices against `re.fullmatch`, on every short string and every short token sequence."""

import enum
import pickle
import random
import re

import pytest
from support import reachable, sequences, walk

import exprgen
from exprgen.engine.checking import Checker
from exprgen.engine.terms import lexicon, term
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, GrammarError

ATOMS = [
    "a",
    "b",
    "é",
    ".",
    r"\n",
    "[ab]",
    "[^a]",
    r"\w",
    r"\W",
    "(?i:A)",
    "",
    "^",
    "$",
    r"\b",
    r"\B",
    r"\Z",
    "(?<=a)",
    "(?<!b)",
]
TIMES = ["*", "+", "?", "*?", "{2}", "{0,2}", "{2,3}", "{2,}"]
TEXTS = ["".join(characters) for characters in sequences("abé\n", 4)]


def random_regex(rng, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(ATOMS[:8] if rng.random() < 0.5 else ATOMS)
    first, second = random_regex(rng, depth - 1), random_regex(rng, depth - 1)
    group = rng.choice(["?=", "?!", "?m:", "?s:"])
    forms = [first + second] * 2 + [
        f"(?:{first}|{second})",
        f"(?:{first}){rng.choice(TIMES)}",
        f"({group}{first}){second}",
    ]
    return rng.choice(forms)


def test_the_texts_are_those_of_fullmatch():
    rng = random.Random(0)
    for pattern in (random_regex(rng) for _ in range(60)):
        valid = {text for text in TEXTS if re.fullmatch(pattern, text)}
        try:
            checker = Checker(exprgen.regex(pattern).syntax)
        except GrammarError as error:
            assert "no text" in str(error) and not valid, pattern
        else:
            assert {text for text in TEXTS if checker.fault(text) is None} == valid, pattern


def matching_sequences(pattern, pieces, longest):
    spelt = {tokens: b"".join(pieces[token] for token in tokens) for tokens in sequences(range(len(pieces)), longest)}
    return {
        tokens: len(data)
        for tokens, data in spelt.items()
        if (text := data.decode(errors="ignore")).encode() == data and re.fullmatch(pattern, text)
    }


@pytest.mark.parametrize("small_caches", [False, True])
def test_masks_allow_only_what_finishes_and_all_that_fits_by_bytes(small_caches, monkeypatch):
    if small_caches:
        monkeypatch.setattr(term, "MAX_TERMS", 300)
        monkeypatch.setattr(lexicon, "MAX_LEXICON_ENTRIES", 40)
    rng, pieces = random.Random(small_caches), [b"a", b"b", b"\xc3", b"\xa9", b"ab", b"\xa9a", b"bb\n"]
    vocabulary, tried = Vocabulary([*pieces, b""], [len(pieces)]), 0
    for pattern in (random_regex(rng) for _ in range(40)):
        expected = matching_sequences(pattern, pieces, 3)
        for budget in range(1, 5):
            try:
                automaton = exprgen.regex(pattern).guide(vocabulary)
                automaton.check_budget(budget)
            except BudgetError, GrammarError:
                continue
            found, tried = reachable(automaton, budget), tried + 1
            assert found and found <= expected.keys(), pattern
            if not set("\\.^") & set(pattern):  # else the shortest ending may have a byte that no token spells
                assert found >= {tokens for tokens, size in expected.items() if size < budget}, pattern
    assert tried > 50


@pytest.mark.parametrize(
    "pattern", [r'"[^"]{0,5000}"', r"\w{1,255}", r"[a-f]{150,152}", r"(?=.*\d)(?!.*0)[a-z\d]{8,200}"]
)
def test_counted_repeats_hold_at_their_limits(pattern, vocabulary):
    automaton, rng = exprgen.regex(pattern).guide(vocabulary), random.Random(0)
    for budget in (automaton.least_budget(), automaton.least_budget() + 3, 90):
        assert re.fullmatch(pattern, walk(automaton, budget, rng, stubborn=True))


def test_the_longest_token_is_masked_exactly_where_it_passes_a_limit(vocabulary):
    automaton = exprgen.regex("(?s).{0,300}").guide(vocabulary)
    token = max(range(len(vocabulary.pieces)), key=lambda token: len(vocabulary.pieces[token].decode(errors="ignore")))
    room = len(vocabulary.pieces[token].decode())
    allowed = [
        token in automaton.allowed(automaton.read(automaton.start, b"a" * used), 99).tokens
        for used in (1, 300 - room, 301 - room)
    ]
    assert allowed == [True, True, False]


def test_a_compiled_pattern_keeps_its_flags():
    assert Checker(exprgen.regex(re.compile("a.b", re.I | re.S)).syntax).fault("A\nB") is None


def test_every_choice_is_reachable_and_is_only_text():
    options, pieces = ["", "a", "ab", "a|b", '"', "é"], [b"a", b"b", b"|", b'"', b"ab", b"\xc3", b"\xa9"]
    vocabulary = Vocabulary([*pieces, b""], [len(pieces)])
    automaton = pickle.loads(pickle.dumps(exprgen.choice(options))).guide(vocabulary)
    assert reachable(automaton, 4) == matching_sequences("|".join(map(re.escape, options)), pieces, 3).keys()
    colours = Checker(exprgen.choice(enum.Enum("Colour", {"RED": "red"})).syntax)
    assert colours.fault("red") is None and colours.fault("RED") == "line 1, column 1: unexpected 'R'; expected 'r'"


def test_thousands_of_choices(vocabulary):
    rng = random.Random(0)
    options = {"".join(rng.choices("abcdeé ", k=rng.randint(6, 14))) for _ in range(5000)}
    automaton = exprgen.choice(options).guide(vocabulary)
    assert {walk(automaton, budget, rng) for budget in (automaton.least_budget(), 6, 30) for _ in range(5)} <= options


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (exprgen.regex, r"(a)\1", "backreference"),
        (exprgen.regex, "(?<=ab)c", "lookbehind"),
        (exprgen.regex, "(", "cannot read"),
        (exprgen.regex, "a{999999}", "limit"),
        (exprgen.regex, b"a", "not bytes"),
        (exprgen.choice, "yes", "list of texts"),
        (exprgen.choice, [], "at least one"),
        (exprgen.choice, [1], "not 1"),
        (exprgen.choice, ["\ud800"], "Unicode"),
    ],
)
def test_refusals(make, given, message):
    with pytest.raises(GrammarError, match=message):
        make(given)
