"""Tells what kind of constraint a user has passed."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from exprgen.constraints.constraint import AnyConstraint
from exprgen.constraints.grammars.sources import cfg
from exprgen.constraints.schemas.sources import is_class, json_schema
from exprgen.engine.guide import TextGuide
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import GrammarError

# A str or a Path is a Lark grammar. A dict or a class is a schema.
ConstraintSource = AnyConstraint | str | PathLike[str] | dict[str, Any] | type


def constraint_of(source: ConstraintSource, start: str = "start") -> AnyConstraint:
    if isinstance(source, AnyConstraint):
        return source
    if isinstance(source, str | PathLike):
        return cfg(source, start)
    if isinstance(source, dict) or is_class(source):
        return json_schema(source)
    raise GrammarError(
        f"a constraint is Lark text or a Path, a schema, or comes from a function such as exprgen.regex; "
        f"not {source!r:.80}"
    )


def constraints_of(sources: ConstraintSource | Sequence[ConstraintSource], start: str) -> list[AnyConstraint]:
    """One constraint, or one for each prompt."""
    if not isinstance(sources, list | tuple):
        return [constraint_of(sources, start)]  # type: ignore[arg-type]
    if not sources:
        raise GrammarError("the list of grammars is empty")
    # Equal sources share one constraint, even where there are more of them than the caches hold.
    keys = [source if isinstance(source, str | PathLike) else id(source) for source in sources]
    constraints = {key: constraint_of(source, start) for key, source in dict(zip(keys, sources, strict=True)).items()}
    return [constraints[key] for key in keys]


def compile_grammar(source: ConstraintSource, vocabulary: Vocabulary, start: str = "start") -> TextGuide:
    return constraint_of(source, start).guide(vocabulary)
