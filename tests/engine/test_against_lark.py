"""The engine against Lark's own parser, on every short string and every short token sequence."""

import math
import random

import lark
import pytest
from support import parses, reachable, sequences

from exprgen.constraints.grammars.lark_grammar import read_grammar
from exprgen.engine import automaton as automaton_module
from exprgen.engine.automaton import Automaton
from exprgen.engine.checking import Checker
from exprgen.engine.lalr import grammar_parser
from exprgen.engine.lalr.language import Language
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import ExprgenError, GrammarError

TERMINALS = [
    '"a"', '"b"', '"ab"', '"aa"', '"é"', '"A"i', '"ba"i', '" "', "/a+/", "/[ab]+/", "/a|ab/", "/ab?a/", "/a.*?b/",
    "/a+?/", "/a(?!b)/", "/b(?=a)/", "/(?<!a)b/", "/(?<=b)a+/", r"/a\b/", r"/\w\w/", r"/\Bb/", "/[^a]/",
    "/(a|ab)(b|é)/", "/a(b?)*/", "/a(|b)+a/", "/(a*?b?){1,2}é/", "/(ab)+/", "/É/i", "/a{2,3}/", r"/b\Z/",
    "/^a/", "/b[a ]*b/",
]  # fmt: skip
ALPHABET = "abé "


def random_grammar(rng):
    lines = [
        f"T{index}{rng.choice(['', '', '', '.2'])}: {pattern}" for index, pattern in enumerate(rng.sample(TERMINALS, 3))
    ]
    symbols = ["T0", "T1", "T2"] * 2 + ["start", "other"]
    for name in ("start", rng.choice(["other", "other.2"])):
        options = [
            " ".join(rng.choice(symbols) + rng.choice(["", "", "", "", "?", "+"]) for _ in range(rng.randint(1, 3)))
            for _ in range(rng.randint(1, 3))
        ]
        lines.append(f"{name}: {' | '.join(options)}")
    return "\n".join([*lines, rng.choice(["", "", '%ignore " "', "%ignore / +/", "%ignore /é.*?é/"])])


def grammars(seed, count):
    rng = random.Random(seed)
    while count:
        text = random_grammar(rng)
        try:
            parser = lark.Lark(text, parser="lalr")
        except lark.GrammarError:
            continue
        # A rule that derives itself can make Lark loop for ever.
        if not any(
            len(rule.expansion) < 2 and not any(symbol.is_term for symbol in rule.expansion) for rule in parser.rules
        ):
            count -= 1
            yield text, parser, rng


def cost_after(language, text):
    configs = language.read(language.stacks, [language.first(language.stacks)], text.encode())
    return min((language.in_bytes.cost(*config) for config in configs), default=math.inf)


@pytest.mark.parametrize("seed", range(4))
def test_sentences_and_dead_ends_are_larks(seed):
    texts = ["".join(characters) for characters in sequences(ALPHABET, 5)]
    for text, parser, _ in grammars(seed, 30):
        valid = {each for each in texts if parses(parser, each)}
        try:
            language = Language(read_grammar(text))
        except GrammarError as error:
            assert "empty" in str(error) and not valid, text
            continue
        checker = Checker(language.grammar)
        assert {each for each in texts if checker.fault(each) is None} == valid, text
        for prefix in texts[:21]:
            cost = cost_after(language, prefix)
            assert all(cost <= len(each[len(prefix) :].encode()) for each in valid if each.startswith(prefix)), text
            if cost < math.inf:  # the cost must be achievable, byte by byte
                data = prefix.encode()
                configs = language.read(language.stacks, [language.first(language.stacks)], data)
                for left in reversed(range(int(cost))):
                    steps = ((byte, language.read(language.stacks, configs, bytes([byte]))) for byte in range(256))
                    byte, configs = next(
                        step for step in steps if any(language.in_bytes.cost(*each) == left for each in step[1])
                    )
                    data += bytes([byte])
                assert parses(parser, data.decode()), (text, data)


def brute_force(parser, pieces, budget):
    found = set()
    for tokens in sequences(range(len(pieces)), budget - 1):
        data = b"".join(pieces[token] for token in tokens)
        text = data.decode(errors="ignore")
        if text.encode() == data and parses(parser, text):
            found.add(tokens)
    return found


@pytest.mark.parametrize("seed", range(10, 14))
def test_masks_equal_brute_force_at_every_budget(seed):
    pool = [
        b"a",
        b"b",
        b" ",
        b"\xc3",
        b"\xa9",
        "é".encode(),
        b"ab",
        b"ba",
        b"aa",
        b" a",
        b"b ",
        b"\xa9a",
        b"a\xc3",
        b"abab",
    ]
    for text, parser, rng in grammars(seed, 20):
        pieces = rng.sample(pool, 6)
        expected = brute_force(parser, pieces, 5)
        for budget in range(1, 6):
            fitting = {tokens for tokens in expected if len(tokens) < budget}
            try:
                automaton = Automaton(read_grammar(text), Vocabulary([*pieces, b""], [len(pieces)]))
                automaton.check_budget(budget)
            except ExprgenError:
                assert not fitting, (text, pieces)
            else:
                assert reachable(automaton, budget) == fitting, (text, pieces)


SUMS = 'start: sum\nsum: term | sum "+" term\nterm: "x" | "(" sum ")"'


def test_a_longer_ending_wins_when_it_takes_fewer_tokens():
    pieces = [b"(", b")", b"x", b"+", b"((", b"+x)))"]
    automaton = Automaton(read_grammar(SUMS), Vocabulary([*pieces, b""], [len(pieces)]))
    found = reachable(automaton, 5)
    assert (4, 0, 2, 5) in found
    assert found == brute_force(lark.Lark(SUMS, parser="lalr"), pieces, 5)


def test_masks_survive_the_cache_being_dropped(monkeypatch):
    monkeypatch.setattr(automaton_module, "MAX_CACHED_ENTRIES", 25)
    pieces = [b"(", b")", b"x", b"+", b"))"]
    automaton = Automaton(read_grammar(SUMS), Vocabulary([*pieces, b""], [len(pieces)]))
    assert reachable(automaton, 7) == brute_force(lark.Lark(SUMS, parser="lalr"), pieces, 7)
    assert automaton.cached_entries < 50


def test_a_large_grammar_counts_the_tokens_of_one_ending(monkeypatch):
    monkeypatch.setattr(grammar_parser, "MAX_EXACT_BYTE_EDGES", 0)
    pieces = [b"(", b")", b"x", b"+", b"))", b"((", b"+x)))"]
    automaton = Automaton(read_grammar(SUMS), Vocabulary([*pieces, b""], [len(pieces)]))
    assert {(2,), (5, 2, 4)} < reachable(automaton, 4)
    assert reachable(automaton, 5) < brute_force(lark.Lark(SUMS, parser="lalr"), pieces, 5)


def test_that_count_is_never_too_low_and_never_above_the_bytes(monkeypatch):
    monkeypatch.setattr(grammar_parser, "MAX_EXACT_BYTE_EDGES", 0)
    for text, parser, rng in grammars(20, 30):
        pieces = [b"a", b"b", b" ", b"\xc3", b"\xa9", *rng.sample([b"ab", b"aa", b"ba", b"a\xc3", "é".encode()], 2)]
        expected = brute_force(parser, pieces, 4)
        try:
            automaton = Automaton(read_grammar(text), Vocabulary([*pieces, b""], [len(pieces)]))
            automaton.check_budget(4)
        except ExprgenError:
            assert all(max(tokens) > 4 for tokens in expected), text
        else:
            assert {tokens for tokens in expected if max(tokens) <= 4} <= reachable(automaton, 4) <= expected, text
