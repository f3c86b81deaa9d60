"""A constraint as a server's client sends it: plain text, which can reach no file."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from exprgen.constraints.constraint import Constraint
from exprgen.constraints.grammars.sources import cfg, gbnf
from exprgen.constraints.regular import choice, regex
from exprgen.constraints.schemas.sources import json_schema
from exprgen.errors import GrammarError, SettingError, one_line

MAX_LENGTH = 1_000_000  # characters

_PREFIX = "exprgen_"
_OPTIONS_OF_KIND = {"json": (), "regex": (), "choice": (), "cfg": ("start", "parser"), "gbnf": ("start",)}


class ClientConstraint(NamedTuple):
    kind: str
    text: str
    options: tuple[tuple[str, str], ...] = ()

    def compile(self) -> Constraint:
        options: dict[str, Any] = dict(self.options)
        match self.kind:
            case "json":
                return json_schema(self.text)
            case "regex":
                return regex(self.text)
            case "choice":
                return choice(_listed(self.text))
            case "cfg":
                return cfg(self.text, **options, read_files=False)
            case _:
                return gbnf(self.text, **options)

    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self).encode()).digest()


def opts_in(names: Iterable[str] | None) -> bool:
    """A misspelt name counts too, so that it is refused rather than ignored."""
    return any(str(name).lower().startswith("exprgen") for name in names or ())


def client_constraint(arguments: Mapping[str, Any]) -> ClientConstraint:
    """From a request's extra arguments, such as `exprgen_regex`."""
    given = {name.removeprefix(_PREFIX): value for name, value in arguments.items() if opts_in([name])}
    kinds = [kind for kind in _OPTIONS_OF_KIND if kind in given]
    if len(kinds) != 1:
        names = ", ".join(_PREFIX + kind for kind in _OPTIONS_OF_KIND)
        raise SettingError(f"give exactly one of {names}; the request has {one_line(', '.join(arguments))}")
    (kind,) = kinds
    source = given.pop(kind)
    for name, value in given.items():
        if name not in _OPTIONS_OF_KIND[kind]:
            raise SettingError(f"{_PREFIX}{kind} has no option {name!r:.80}")
        if not isinstance(value, str):
            raise SettingError(f"{_PREFIX}{name} must be a string, not {type(value).__name__}")
    return ClientConstraint(kind, _as_text(kind, source), tuple(sorted(given.items())))


def _as_text(kind: str, source: Any) -> str:
    if kind in ("json", "choice") and not isinstance(source, str):
        try:
            source = json.dumps(source)
        except (TypeError, ValueError, RecursionError) as error:
            raise GrammarError(f"{_PREFIX}{kind} is not JSON: {one_line(error)}") from None
    if not isinstance(source, str):
        raise GrammarError(f"{_PREFIX}{kind} must be a string, not {type(source).__name__}")
    if len(source) > MAX_LENGTH:
        raise GrammarError(f"{_PREFIX}{kind} has {len(source):,} characters; the limit is {MAX_LENGTH:,}")
    return source


def _listed(text: str) -> list[str]:
    try:
        texts = json.loads(text)
    except ValueError, RecursionError:
        texts = None
    if not isinstance(texts, list):
        raise GrammarError(f"{_PREFIX}choice must be a list of strings, or such a list in JSON")
    return texts
