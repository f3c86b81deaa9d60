"""Random schemas against the `jsonschema` package: what is accepted, what is left out, and what walks write."""

import json
import random
from itertools import permutations, product

import jsonschema
import pytest
from common.schemas import is_valid_json
from support import sequences, walk

import exprgen
from exprgen.constraints.schemas.formats import _FORMATS
from exprgen.engine.checking import Checker
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError

NAMES = ["a", "b", "ab", 'q"']
SCALARS = [None, True, False, 0, 1, -1, 2, 6, 10, 0.5, -2.5, 1.25, "", "a", "b", "ab", "abc", "\né", "2020-02-29"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]


def random_value(rng, depth=2):
    kind = rng.random() if depth else 0
    if kind < 0.4:
        return rng.choice(SCALARS)
    if kind < 0.65:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {name: random_value(rng, depth - 1) for name in rng.sample([*NAMES, "z"], rng.randint(0, 3))}


def random_schema(rng, depth, modern):
    def inner():
        return random_schema(rng, depth - 1, modern)

    def nested():
        return {"$ref": "#"} if rng.random() < 0.1 else inner()

    def some(items):
        return rng.sample(items, rng.randint(1, 2))

    plain = {
        "type": lambda: rng.choice([rng.choice(TYPES), some(TYPES)]),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "const": lambda: random_value(rng, 1),
        "required": lambda: some(NAMES),
        "pattern": lambda: rng.choice(["^a", "b", "^[ab]+$", "^.?$"]),
        "multipleOf": lambda: rng.choice([2, 3, 0.5, 0.25]),
        "format": lambda: "date",
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.choice([0, 1, -1, 0.5, 6])
        ),
        **{
            side + what: lambda: rng.randint(0, 2)
            for side in ("min", "max")
            for what in ("Length", "Items", "Properties")
        },
    }
    deep = {
        "properties": lambda: {name: nested() for name in some(NAMES)},
        "patternProperties": lambda: {rng.choice(["^a", "b"]): nested()},
        "dependentSchemas" if modern else "dependencies": lambda: {rng.choice(NAMES): inner()},
        "prefixItems" if modern else "items": lambda: [nested(), nested()],
        **dict.fromkeys(["additionalProperties", "items" if modern else "additionalItems", "contains"], nested),
        **dict.fromkeys(["not", "if", "then", "else", "propertyNames"], inner),
        **dict.fromkeys(["anyOf", "allOf", "oneOf"], lambda: [inner() for _ in range(rng.randint(1, 3))]),
    }
    if rng.random() < 0.08:
        return rng.random() < 0.5
    keywords = rng.sample(sorted(plain), rng.randint(0, 2)) + (some(sorted(deep)) if depth else ["type"])
    return {
        keyword: (plain | deep)[keyword]() for keyword in keywords + ["if"] * bool({"then", "else"} & set(keywords))
    }


def spellings(value):
    """With the keys in every order."""
    if isinstance(value, list):
        return [f"[{', '.join(items)}]" for items in product(*map(spellings, value))]
    if not isinstance(value, dict):
        return [json.dumps(value, ensure_ascii=False)]
    members = [[f"{json.dumps(name)}: {text}" for text in spellings(each)] for name, each in value.items()]
    return ["{" + ", ".join(chosen) + "}" for order in permutations(members) for chosen in product(*order)]


@pytest.mark.parametrize("seed", range(2))
def test_random_schemas(seed, vocabulary):
    rng, compiled = random.Random(seed), 0
    for _ in range(40):
        modern = rng.random() < 0.5
        schema = random_schema(rng, 2, modern)
        schema = {"$schema": DRAFTS[modern], **schema} if isinstance(schema, dict) else schema
        values = {json.dumps(value): value for value in (random_value(rng) for _ in range(40))}
        try:
            constraint = exprgen.json_schema(schema)
            checker = Checker(constraint.syntax)
        except GrammarError as error:
            assert "too many ways" in str(error) or not any(is_valid_json(schema, text) for text in values), schema
            continue
        compiled += 1
        for text, value in values.items():
            accepted = any(checker.fault(spelling) is None for spelling in spellings(value))
            assert accepted == is_valid_json(schema, text), (schema, text)
        automaton = constraint.guide(vocabulary)
        for spare in (0, 2, 12):
            text = walk(automaton, automaton.least_budget() + spare, rng, stubborn=True)
            assert is_valid_json(schema, text), (schema, text)
    assert compiled > 20


@pytest.mark.parametrize("name", sorted(set(_FORMATS) & set(jsonschema.FormatChecker.checkers)))
def test_walks_through_a_format_are_valid(name, vocabulary):
    schema, rng = {"type": "string", "format": name}, random.Random(0)
    automaton = exprgen.json_schema(schema).guide(vocabulary)
    for spare in (0, 3, 8, 8, 15, 15):
        text = walk(automaton, automaton.least_budget() + spare, rng, stubborn=True)
        assert is_valid_json(schema, text), text


NUMBERS = [
    {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
    {"minimum": -0.3, "maximum": 1e-5},
    {"exclusiveMaximum": -1e17},
    {"type": "integer", "minimum": 2**53 + 1, "maximum": 2**53 + 3},
    {"multipleOf": 0.01, "minimum": 0, "maximum": 100},
    {"type": "integer", "multipleOf": 1000003, "maximum": 10**9},
    {"type": "integer", "multipleOf": 1.1, "minimum": 1},
    {"multipleOf": 7, "not": {"multipleOf": 2}},
    {"not": {"type": "integer"}},
    {},
]


@pytest.mark.parametrize("keywords", NUMBERS, ids=json.dumps)
def test_numbers_stay_valid_once_they_are_rounded(keywords):
    pieces = [*(bytes([byte]) for byte in b"0123456789-.e+"), b"9" * 9, b"0" * 9]
    schema, rng = {"type": "number", **keywords}, random.Random(0)
    automaton = exprgen.json_schema(schema).guide(Vocabulary([*pieces, b""], [len(pieces)]))
    for _ in range(25):
        text = walk(automaton, automaton.least_budget() + rng.randrange(8), rng, stubborn=rng.random() < 0.5)
        assert is_valid_json(schema, text) and abs(json.loads(text)) < float("inf"), text


DISTINCT = [
    (
        {"type": "object", "properties": {"a": {"const": 1}}},
        ['{"', "a", '":', "1", ',"', "}", 'a":1,"a', '":1}', '"', ":"],
    ),
    (
        {"type": "object", "propertyNames": {"enum": ["a", "aa"]}, "minProperties": 2},
        ['{"a', "a", '":1', ',"', '":1}', '":1,"a', '"'],
    ),
    ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, ["[", "1", ",", "]", "1,1", "0", ",1]"]),
    (
        {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True},
        ['["', "a", "b", '","', '"]', '","a', '"', ",", "]"],
    ),
]


@pytest.mark.parametrize(("schema", "texts"), DISTINCT)
def test_tokens_that_span_keys_or_items_repeat_none(schema, texts):
    """Longer texts are cut off by the search, not by the budget, so that the mask is the grammar's own."""
    singles = sorted({bytes([byte]) for byte in "".join(texts).encode()} - {text.encode() for text in texts})
    pieces = [*(text.encode() for text in texts), *singles]
    vocabulary = Vocabulary([*pieces, b""], [len(pieces)])
    automaton, found = exprgen.json_schema(schema).guide(vocabulary), set()
    pending = [((), automaton.start)]
    for tokens, state in pending:
        allowed = automaton.allowed(state, 1000).tokens.tolist()
        assert [token for token in range(len(pieces)) if automaton.alive(automaton.advance(state, token))] == [
            token for token in allowed if token < len(pieces)
        ]
        found |= {tokens} if len(pieces) in allowed else set()
        if len(tokens) < 4:
            pending += [((*tokens, token), automaton.advance(state, token)) for token in allowed if token < len(texts)]
    spelt = {tokens: vocabulary.text(tokens) for tokens in sequences(range(len(texts)), 4) if tokens[:1] == (0,)}
    valid = {tokens: json.loads(text) for tokens, text in spelt.items() if is_valid_json(schema, text)}
    in_order = {tokens for tokens, value in valid.items() if "properties" not in schema or "a" not in list(value)[1:]}
    assert {tokens for tokens in found if tokens[0] == 0} == in_order and found
    rng = random.Random(0)
    for spare in [0, 1, 2, 6] * 20:
        assert is_valid_json(schema, walk(automaton, automaton.least_budget() + spare, rng, stubborn=True))


@pytest.mark.parametrize(
    "items",
    [
        {"type": "boolean"},
        {"type": "string", "maxLength": 1},
        {"type": "number", "minimum": 0, "maximum": 2},
        {"type": "object", "properties": {"a": {"enum": [1, 2]}, "b": {"type": "array", "items": {"type": "null"}}}},
    ],
    ids=json.dumps,
)
def test_unique_items_differ(items, vocabulary):
    schema, rng = {"type": "array", "items": items, "uniqueItems": True, "minItems": 2}, random.Random(0)
    automaton = exprgen.json_schema(schema).guide(vocabulary)
    for spare in (0, 1, 5, 20, 40, 40):
        text = walk(automaton, automaton.least_budget() + spare, rng, stubborn=True)
        assert is_valid_json(schema, text), text


@pytest.mark.parametrize("keywords", [{"pattern": "[a-f]{3}"}, {"minLength": 4}, {"pattern": "^.*é$"}], ids=json.dumps)
def test_a_wide_mask_holds_the_tokens_that_can_be_read(keywords, vocabulary):
    """Such a mask takes most tokens on trust, where reading takes them a byte at a time."""
    automaton = exprgen.json_schema({"type": "string", **keywords}).guide(vocabulary)
    state = automaton.read(automaton.start, b'"a')
    tried = [*range(2000), *range(2000, len(vocabulary.pieces) - 1, 25)]
    allowed = set(automaton.allowed(state, 99).tokens.tolist())
    assert allowed.intersection(tried) == {token for token in tried if automaton.alive(automaton.advance(state, token))}
