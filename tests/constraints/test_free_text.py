"""Free text before an answer, against brute force."""

import pytest
from support import reachable, sequences

import exprgen
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import BudgetError, GrammarError

PIECES = [b"a", b"<", b">", b"y", b">y", b"a<>", b"<>n", b"", b""]
VOCABULARY = Vocabulary(PIECES, [8], {"<end>": 7, "<eos>": 8})


@pytest.mark.parametrize("most", [None, 0, 1])
@pytest.mark.parametrize("budget", [3, 4, 6])
def test_the_masks_against_brute_force(most, budget):
    def is_valid(tokens):
        spelt = [b"".join(PIECES[token] for token in tokens[:count]) for count in range(len(tokens) + 1)]
        used = next((count for count, text in enumerate(spelt) if b"<>" in text), 99)
        return spelt[-1].partition(b"<>")[2] in (b"y", b"yy") and (most is None or used <= most + 2)

    guide = (exprgen.text("<>", most) + exprgen.regex("yy?")).guide(VOCABULARY)
    if budget < guide.least_budget():
        with pytest.raises(BudgetError, match="the least is 4"):
            guide.check_budget(budget)
        return
    found, valid = reachable(guide, budget), set(filter(is_valid, sequences(range(7), budget - 1)))
    # The budget counts on the plain delimiter, and not on a token that holds more than it.
    assert {tokens for tokens in valid if not {4, 5} & set(tokens)} < found <= valid


def test_a_special_token_is_the_delimiter_and_never_part_of_the_answer():
    constraint = exprgen.text("<end>", 1) + exprgen.regex("[^a]*")
    guide = constraint.guide(VOCABULARY)
    found = reachable(guide, 4)
    assert {(7,), (0, 7, 3)} < found and all(tokens.count(7) == 1 and tokens.index(7) <= 1 for tokens in found)
    assert constraint.parse(guide.vocabulary.text([0, 7, 3])) == "y"


def test_a_thinking_model_may_open_its_thoughts_and_leave_an_empty_line():
    vocabulary = Vocabulary([b"\n\n", b"1", b"", b"", b""], [4], {"<think>": 2, "</think>": 3})
    assert (2, 3, 0, 1) in reachable((exprgen.text("</think>") + {"const": 1}).guide(vocabulary), 5)


def test_refusals(tokenizer):
    with pytest.raises(GrammarError, match="ends the generation"):
        (exprgen.text("<eos>") + exprgen.regex("y")).guide(VOCABULARY)
    with pytest.raises(GrammarError, match="no answer added"):
        exprgen.Matcher(exprgen.text("x"), tokenizer)
    with pytest.raises(GrammarError, match="until must be"):
        exprgen.text("")
