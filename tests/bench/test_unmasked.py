"""The baseline on our loop against generate() itself."""

from collections import Counter

import pytest
from common.decoders import GenerateDecoder
from common.protocol import SETTINGS, TASKS
from common.unmasked import UnmaskedDecoder
from scipy.stats import chi2_contingency


@pytest.mark.parametrize("budget", [3, 30])
def test_greedy_rows_end_where_those_of_generate_do(budget, real):
    real = type(real)(real.model, real.tokenizer, real.format)  # float32 on any processor
    arguments = TASKS[:2], 1, 0, {**SETTINGS, "top_k": 1, "max_new_tokens": budget}
    assert UnmaskedDecoder(real)(*arguments) == GenerateDecoder("generate", real, 2)(*arguments)


def test_frequencies_are_those_of_generate(tiny):
    arguments = TASKS[:1], 300, 0, {"temperature": 0.3, "top_k": 3, "top_p": 0.8, "max_new_tokens": 2}
    decoders = UnmaskedDecoder(tiny), GenerateDecoder("generate", tiny, 300)
    ours, theirs = (Counter(map(tuple, decode(*arguments))) for decode in decoders)
    assert set(ours) == set(theirs) and len(ours) > 1
    assert chi2_contingency([[ours[tokens], theirs[tokens]] for tokens in ours]).pvalue > 1e-3
