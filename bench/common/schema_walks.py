"""exprgen alone: random paths through a schema's masks, and how near its least budget is to the shortest text."""

import random
from typing import Any

import numpy as np

from common.schema_engines import OURS, engine_for
from common.schemas import Case, is_valid_json
from exprgen.engine.automaton import Automaton, State
from exprgen.engine.guide import NO_BUDGET, TextGuide
from exprgen.errors import GrammarError

SPARE_TOKENS = (0, 8, 48)

_BEAMS = 6
_ALL_TRIED_UP_TO = 300


def random_text(guide: TextGuide, budget: int, rng: random.Random, stubborn: bool = False) -> str:
    """A stubborn walk stops only when it has no choice. Punctuation is favoured, or a walk would stay in one string."""
    state, tokens, vocabulary = guide.start, list[int](), guide.vocabulary
    for used in range(budget):
        allowed = guide.allowed(state, budget - used).tokens
        if stubborn and len(allowed) > 1:
            allowed = allowed[allowed != vocabulary.eos[0]]
        punctuation = allowed[: allowed.searchsorted(100)]
        token = int(rng.choice(punctuation if len(punctuation) and rng.random() < 0.6 else allowed))
        if token in vocabulary.eos:
            return vocabulary.text(tokens)
        tokens.append(token)
        state = guide.advance(state, token)
    raise AssertionError(f"cut off: {b''.join(vocabulary.pieces[token] for token in tokens)!r}")


def walk_case(model: str, case: Case) -> dict[str, Any]:
    """A walk for each of `SPARE_TOKENS`: whether it finished and is valid."""
    try:
        automaton, rng = engine_for(OURS, model)[0].compile_schema(case.schema), random.Random(case.name)
    except GrammarError:
        return {"walks": []}
    texts = [random_text(automaton, automaton.least_budget() + spare, rng, stubborn=True) for spare in SPARE_TOKENS]
    return {"walks": [is_valid_json(case.schema, text) for text in texts], "texts": texts}


def bound_case(model: str, case: Case) -> dict[str, Any]:
    """The least budget, and the fewest tokens that a beam search through the grammar's own masks finds."""
    try:
        automaton: Automaton = engine_for(OURS, model)[0].compile_schema(case.schema)
    except GrammarError:
        return {}
    claimed = found = automaton.least_budget()
    beams, used = [automaton.start], 0
    while beams and used + 2 < found:
        used += 1
        following = {automaton.advance(state, token): None for state in beams for token in _tried(automaton, state)}
        needs = {state: automaton.least_budget(state) for state in following if automaton.alive(state)}
        beams = sorted(needs, key=needs.__getitem__)[:_BEAMS]
        found = min([found, *(used + needs[state] for state in beams)])
    return {"claimed": claimed, "found": found}


def _tried(automaton: Automaton, state: State) -> list[int]:
    """Of a wide mask, the tokens that end a string, and the longest."""
    tokens, pieces = automaton.allowed(state, NO_BUDGET).tokens, automaton.vocabulary.pieces
    if len(tokens) <= _ALL_TRIED_UP_TO:
        return tokens.tolist()
    lengths = np.bincount(automaton.vocabulary.owners)[tokens]
    quoted = np.intersect1d(tokens, automaton.vocabulary.owners[automaton.vocabulary.symbols == ord('"')])
    by_length = tokens[np.unique(lengths, return_index=True)[1]]
    return [token for token in (*quoted.tolist(), *by_length.tolist()) if pieces[token]]
