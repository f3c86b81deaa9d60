"""The forms in which a schema comes, what it means beyond single keywords, and what is refused."""

import dataclasses
import datetime
import enum
import json
import pickle
import random
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from common.schemas import read_cases
from support import ROOT, walk

import exprgen
from exprgen.engine.checking import Checker
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError

SHARED = ROOT.parent / "shared" / "data" / "schemas"
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    colours: set[Colour]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    home: pydantic.HttpUrl


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name", min_length=2, max_length=20)
    born: datetime.datetime
    id: uuid.UUID | None
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    scores: dict[int, tuple[bool, float]]
    friends: list[Owner] = []


@dataclasses.dataclass
class Point:
    x: int
    label: str = ""


def accepts(schema, text):
    return Checker(exprgen.json_schema(schema).syntax).fault(text) is None


@pytest.mark.parametrize("kind", [Owner, Dog, Point, list[Point]], ids=str)
def test_walks_give_instances_of_a_class(kind, vocabulary):
    constraint, rng = pickle.loads(pickle.dumps(exprgen.json_schema(kind))), random.Random(0)
    automaton = constraint.guide(vocabulary)
    for spare in (0, 10, 30, 60):
        text = walk(automaton, automaton.least_budget() + spare, rng, stubborn=True)
        assert constraint.parse(text) == pydantic.TypeAdapter(kind).validate_json(text, extra="forbid")


class Tabby(pydantic.BaseModel):
    kind: Literal["tabby"] = "tabby"


class Padded(pydantic.BaseModel, str_strip_whitespace=True, str_min_length=2):
    word: str
    size: float = float("inf")


type Points = list[Point]
UNCHANGED = pydantic.BeforeValidator(lambda value: value)
# Pydantic checks more of each than its own schema says.
CHECKED = [
    Decimal,
    Annotated[Decimal, pydantic.Field(gt=Decimal("0.5"), max_digits=5, decimal_places=2)],
    Annotated[Decimal, pydantic.Field(max_digits=3)],
    Annotated[Tabby | Cat, pydantic.Field(discriminator="kind")],
    Annotated[int, UNCHANGED, pydantic.Field(gt=5, multiple_of=1000)],
    Annotated[str, UNCHANGED, pydantic.Field(pattern="^a")],
    Annotated[int | float, pydantic.Field(ge=3)],
    Annotated[str | list[int], pydantic.Field(min_length=2)],
    Annotated[pydantic.AnyUrl, pydantic.UrlConstraints(max_length=20)],
    pydantic.AnyUrl,
    pydantic.NaiveDatetime,
    pydantic.EmailStr,
    pydantic.conbytes(max_length=3),
    dict[Decimal, int],
    Padded,
    Points,
]


@pytest.mark.parametrize("kind", CHECKED, ids=range(len(CHECKED)))
def test_what_only_pydantic_checks_is_enforced(kind):
    pieces = [*(bytes([byte]) for byte in range(9, 127)), "é".encode(), b"00", b"test", b'"}']
    constraint, rng = exprgen.json_schema(kind), random.Random(0)
    automaton = constraint.guide(Vocabulary([*pieces, b""], [len(pieces)]))
    for spare in range(24):
        text = walk(automaton, automaton.least_budget() + spare, rng, stubborn=spare % 2)
        assert constraint.parse(text) == pydantic.TypeAdapter(kind).validate_json(text)


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.PastDate,
        Annotated[datetime.date, UNCHANGED, pydantic.Field(gt=datetime.date(2020, 1, 1))],
        pydantic.PostgresDsn,
        pydantic.IPvAnyNetwork,
        dict[pydantic.PositiveInt, int],
        Annotated[int, pydantic.Field(validation_alias=pydantic.AliasPath("a", 0))],
    ],
    ids=range(6),
)
def test_a_field_that_cannot_be_enforced_is_named(kind):
    with pytest.raises(GrammarError, match="cannot enforce the field at #/properties/odd"):
        exprgen.json_schema(pydantic.create_model("Model", odd=kind))


def test_ordinary_prices_and_addresses_are_allowed():
    assert accepts(Annotated[Decimal, pydantic.Field(decimal_places=2)], "19.99")
    assert all(accepts(pydantic.AnyUrl, f'"{url}"') for url in ("https://3m.com", "http://127.0.0.1:8000", "s3://b/a"))
    assert accepts(pydantic.EmailStr, '"maria.lopez+1@mail.example.com"')


@pytest.mark.parametrize("divisor", [7, 40, 1000, 1024, 3600])
def test_multiples_are_those_of_arithmetic(divisor):
    checker = Checker(exprgen.json_schema({"type": "integer", "multipleOf": divisor}).syntax)
    numbers = [*range(0, 9000, 4), *range(-divisor * 50, divisor * 500, divisor), 7]
    assert [n for n in numbers if not checker.fault(str(n))] == [n for n in numbers if n % divisor == 0]


def test_multiples_that_exclude_each_other_are_seen_to_be_empty(vocabulary):
    with pytest.raises(GrammarError, match="no JSON value"):
        exprgen.json_schema({"type": "integer", "multipleOf": 1002, "not": {"multipleOf": 167}}).guide(vocabulary)


def test_a_file_as_users_save_it(tmp_path):
    schema = {"enum": ["é"]}
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (path := tmp_path / "schema.json").write_text(
            json.dumps(schema, ensure_ascii=False, indent=1) + "\r\n", encoding
        )
        assert exprgen.json_schema(path) is exprgen.json_schema(json.dumps(schema)) is exprgen.json_schema(schema)


def test_whitespace_is_that_of_the_usual_styles_and_bounded():
    value = {"a": [1, {"b": []}], "c": {}}
    styles = [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": "\t"}, {"indent": 8}]
    assert all(accepts({}, json.dumps(value, **style)) for style in styles)
    assert not any(accepts({}, text) for text in ("[  1]", "[\n\n1]", "[\n" + " " * 65 + "1]", "1 "))


def test_names_and_enum_values_are_only_text(vocabulary):
    awkward = ['"', "\\", "a|b", ".*", "\n", "\x00", "😀", "\ud800", "", "$ref"]
    schema = {"type": "object", "properties": {name: {"const": name} for name in awkward}, "required": awkward}
    automaton = exprgen.json_schema(schema).guide(vocabulary)
    assert json.loads(walk(automaton, automaton.least_budget(), random.Random(0))) == {name: name for name in awkward}


def test_an_escape_hides_no_repeated_key_and_counts_as_one_character():
    assert not accepts({"properties": {"a": {"type": "null"}}}, r'{"\u0061": 1}')
    assert not accepts({}, r'{"/": 1, "\/": 2}')
    assert [accepts({"maxLength": 1}, text) for text in (r'"\ud83d\ude00"', r'"\n\n"', r'"\ud83d"')] == [
        True,
        False,
        False,
    ]


def test_a_pattern_holds_in_python_and_in_javascript():
    assert [accepts({"pattern": r"^\d$"}, text) for text in ('"1"', '"١"', r'"1\n"')] == [True, False, False]
    assert [accepts({"not": {"pattern": r"^\d$"}}, text) for text in ('"a"', '"١"', r'"1\n"')] == [True, False, False]


def test_each_draft_is_read_by_its_own_rules():
    beside = {"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": {"type": "integer"}}}
    assert accepts({"$schema": DRAFT_7, **beside}, "2") and not accepts(beside, "2")
    above = {"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}
    assert accepts(above, "1.5") and not accepts(above, "1")


def test_readings_do_not_double_with_each_level(vocabulary):
    def branch(name):
        return {"type": "object", "properties": {"a": {"$ref": "#"}, name: {}}, "additionalProperties": False}

    automaton = exprgen.json_schema({"anyOf": [branch("x"), branch("y")]}).guide(vocabulary)
    deep = automaton.read(automaton.start, b'{"a":' * 60)
    assert len(deep.configs) < 20 and automaton.accepts(automaton.read(deep, b"{}" + b',"y":1}' * 30 + b',"x":1}' * 30))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            {"properties": {"a/b": {"$ref": "https://example.invalid/x"}}},
            r"\$ref at #/properties/a~1b: .*nothing is fetched",
        ),
        ({"$ref": "#"}, r"\$ref at #: it leads back to itself"),
        ({"items": {"pattern": r"(a)\1"}}, "pattern at #/items: .*backreference"),
        ({"contains": {}, "maxContains": 1}, "maxContains at #"),
        ({"uniqueItems": True}, "uniqueItems at #"),
        ({"anyOf": [{}], "unevaluatedProperties": False}, "unevaluatedProperties at #: beside anyOf"),
        ({"$dynamicRef": "#x"}, r"\$dynamicRef at #"),
        ({"type": "text"}, "type at #: there is no type 'text'"),
        ({"minLength": "1"}, "minLength at #: it must be a number"),
        ({"properties": {"a": "string"}}, "properties at #: a schema is an object"),
        ({"multipleOf": 2**30}, "multipleOf at #: .*significant"),
        ({"minItems": 10**9}, "minItems at #: the limit"),
        (
            {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(20)]},
            "allOf at #: .*too many",
        ),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "drafts 4 to 2020-12"),
        ({"const": "a" * 2_000_000}, "longer than the limit"),
        ({"minimum": float("nan")}, "not JSON"),
        ("{'type': 'string'}", "not JSON"),
        ("schema.json", "pass Path"),
        (type("Plain", (), {}), "Plain has no JSON Schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(schema, message):
    with pytest.raises(GrammarError, match=message):
        exprgen.json_schema(schema)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the JSON Schema Test Suite")
def test_no_invalid_instance_of_the_test_suite_is_accepted():
    tried = 0
    for case in read_cases(SHARED / "test-suite-2020-12.jsonl"):
        try:
            checker = Checker(exprgen.json_schema(case.schema).syntax)
        except GrammarError:
            continue
        tried += 1
        assert all(map(checker.fault, case.invalid)), case.name
    assert tried > 250
