"""What the structured-output benchmark asks of every decoder: a language, prompts and settings."""

import random
from collections.abc import Iterator
from itertools import count, islice, product
from string import Formatter
from typing import Any, NamedTuple

from exprgen.errors import SettingError
from exprgen.models.interfaces import Tokenizer

SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 0.95}
# A request with one right answer would give the same text in every draw, which flatters a loop that shares prefixes.
_OPEN_REQUEST = "There is no text this time. Make up an unusual example of your own, and answer for that."
WARM_UP, SINGLE, BATCH, DRAWS, LONG = "warm-up", "single", "batch", "draws", "long"
WORKS = (SINGLE, BATCH, DRAWS, LONG)
_LONG_TOKENS = 4000


class Scenario(NamedTuple):
    """One language in two spellings, and requests that are made by filling `template` from the lists of `words`."""

    lark: str
    gbnf: str
    budget: int
    system: str
    template: str
    words: dict[str, list[str]]

    def requests(self) -> list[str]:
        """All of them, shuffled in the same way each time."""
        fields = [field for _, field, _, _ in Formatter().parse(self.template) if field]
        choices = list(product(*(self.words[field] for field in fields)))
        random.Random(0).shuffle(choices)
        return [self.template.format(**dict(zip(fields, choice, strict=True))) for choice in choices]


class Call(NamedTuple):
    """`draws` outputs for each prompt. Empty `sampling` means greedy."""

    prompts: list[str]
    draws: int
    sampling: dict[str, Any]
    seed: int = 0

    def split(self, rows: int) -> Iterator[Call]:
        """The same outputs in calls of at most `rows`, each with seeds of its own."""
        seeds, step = count(self.seed, rows), max(1, rows // self.draws)
        for first, done in product(range(0, len(self.prompts), step), range(0, self.draws, rows)):
            yield Call(self.prompts[first : first + step], min(rows, self.draws - done), self.sampling, next(seeds))


def plan(scenario: Scenario, tokenizer: Tokenizer, sizes: dict[str, int]) -> dict[str, list[Call]]:
    """The calls of the warm-up and of each work. No request is used twice, so a cache can save only the opening."""
    if not tokenizer.chat_template:
        raise SettingError("the model's tokenizer has no chat template; choose an instruction-tuned model")
    unused = iter(scenario.requests())

    def take(number: int) -> list[str]:
        if len(requests := list(islice(unused, number))) < number:
            raise SettingError("the sizes ask for more different prompts than the word lists give")
        return requests

    def chat(request: str) -> str:
        messages = [{"role": "system", "content": scenario.system}, {"role": "user", "content": request}]
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    document: list[str] = []
    while len(tokenizer.encode("\n".join(document), verbose=False)) < _LONG_TOKENS:
        document += take(10)
    return {
        WARM_UP: [Call(list(map(chat, take(sizes[WARM_UP]))), 1, {})],
        SINGLE: [Call([chat(request)], 1, {}) for request in take(sizes[SINGLE])],
        BATCH: [Call(list(map(chat, take(sizes[BATCH]))), 1, {})],
        DRAWS: [Call([chat(_OPEN_REQUEST)], sizes[DRAWS], SAMPLING)],
        LONG: [Call([chat("\n".join(document) + "\nAnswer for the last line only.")], 1, {})],
    }


RECORD = Scenario(
    lark=r"""
start: "{" name ", " age ", " city ", " role ", " active "}"
name: "\"name\": " STRING
age: "\"age\": " INTEGER
city: "\"city\": " STRING
role: "\"role\": " ("\"engineer\"" | "\"teacher\"" | "\"doctor\"" | "\"artist\"" | "\"lawyer\"")
active: "\"active\": " ("true" | "false")
STRING: /"[^"\\\x00-\x1f]*"/
INTEGER: /0|[1-9][0-9]*/
""",
    gbnf=r"""
root ::= "{" name ", " age ", " city ", " role ", " active "}"
name ::= "\"name\": " string
age ::= "\"age\": " integer
city ::= "\"city\": " string
role ::= "\"role\": " ("\"engineer\"" | "\"teacher\"" | "\"doctor\"" | "\"artist\"" | "\"lawyer\"")
active ::= "\"active\": " ("true" | "false")
string ::= "\"" [^"\\\x00-\x1f]* "\""
integer ::= "0" | [1-9] [0-9]*
""",
    budget=64,
    system="Extract the person from the text. "
    "Answer with one JSON object with the keys name, age, city, role and active.",
    template="{first} {last}, {age}, is {status} {role} who lives in {city}.",
    words={
        "first": ["Maria", "James", "Aisha", "Wei", "Olga", "Carlos", "Priya", "Tom", "Fatima", "Kenji"],
        "last": ["Lopez", "Smith", "Okafor", "Chen", "Novak", "Berg", "Patel", "Rossi"],
        "age": ["27", "34", "41", "48", "56", "63"],
        "status": ["an active", "a retired"],
        "role": ["engineer", "teacher", "doctor", "artist", "lawyer"],
        "city": ["Lisbon", "Chicago", "Nairobi", "Osaka", "Buenos Aires", "Oslo", "New Delhi", "Toronto"],
    },
)
