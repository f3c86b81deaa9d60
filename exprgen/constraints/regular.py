"""`exprgen.regex` and `exprgen.choice`."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache, partial

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.patterns import pattern_term
from exprgen.engine.rules.rule import Built, Rules
from exprgen.engine.terms.words import words
from exprgen.errors import GrammarError

MAX_CHOICE_BYTES = 20_000_000

_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def regex(pattern: str | re.Pattern[str]) -> Constraint:
    """The texts that `re.fullmatch` accepts."""
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    if not isinstance(pattern, str):
        raise GrammarError(f"a regex is a str, not {type(pattern).__name__}")
    return _regex(pattern)


def choice(options: Iterable[str] | type[Enum]) -> Constraint:
    """Exactly one of these texts, or of the values of an Enum."""
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise GrammarError(f"choice takes a list of texts, not one {type(options).__name__}")
    texts = tuple(option.value if isinstance(option, Enum) else option for option in options)
    if not texts:
        raise GrammarError("choice needs at least one text")
    for text in texts:
        if not isinstance(text, str):
            raise GrammarError(f"each choice is a str, not {text!r}")
    return _choice(texts)


@lru_cache(maxsize=16)
def _regex(pattern: str) -> Constraint:
    return Constraint(Rules(partial(_build_regex, pattern)))


@lru_cache(maxsize=16)
def _choice(texts: tuple[str, ...]) -> Constraint:
    return Constraint(Rules(partial(_build_choice, texts)))


def _build_regex(pattern: str) -> Built:
    return Built((pattern_term(pattern),), "no text matches the regex")


def _build_choice(texts: tuple[str, ...]) -> Built:
    try:
        encoded = [text.encode() for text in texts]
    except UnicodeEncodeError as error:
        raise GrammarError(f"the choice {error.object!r} is not valid Unicode") from None
    if (size := sum(map(len, encoded))) > MAX_CHOICE_BYTES:
        raise GrammarError(f"the choices have {size:,} bytes; the limit is {MAX_CHOICE_BYTES:,}")
    term = words(encoded)
    return Built((term,), prepared=[term])
