"""The input of the rule parser: a grammar whose terminals are terms, and whose rules may be made as they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from exprgen.engine.terms.term import Term


@dataclass(frozen=True, eq=False, slots=True)
class Fresh:
    """A terminal whose text must be none of `reserved`, and none that an earlier one in its scope had.

    The rules count those earlier ones, so costs do not depend on their texts: `earlier` of the term's texts are taken.
    The term does not hold the empty text.
    """

    term: Term
    reserved: tuple[bytes, ...] = ()  # all of them are texts of the term
    earlier: int = 0


class Rule:
    """No rule may reach itself before some text has been read: `left_corners.py` rewrites grammars in which one does.

    A rule opens a new scope for `Fresh` terminals, unless it `shares_scope` with the rule whose last symbol it is.
    """

    __slots__ = ()

    shares_scope = False

    def options(self) -> Sequence[Symbols]:
        raise NotImplementedError

    def short_options(self) -> Sequence[Symbols]:
        """Some of the options, which hold a text if any option does. Costs are found from these alone.

        Only finitely many rules may be reachable through them. So a list needs no rule for each of its lengths.
        """
        return self.options()


Symbol = Term | Fresh | Rule
Symbols = tuple[Symbol, ...]


class ListedRule(Rule):
    """Its options may be filled in after it is made, so that they can refer to it."""

    __slots__ = ("listed",)

    def __init__(self, listed: Sequence[Symbols] = ()) -> None:
        self.listed = list(listed)

    def options(self) -> Sequence[Symbols]:
        return self.listed


class Rules:
    """`build` makes the start symbols, or raises. It is kept because it can be pickled, which the symbols cannot."""

    def __init__(self, build: Callable[[], Built], imports: dict[str, str] | None = None) -> None:
        self._build, self.imports = build, imports or {}
        self.built = build()

    def __reduce__(self) -> tuple:
        return Rules, (self._build, self.imports)


@dataclass(frozen=True)
class Built:
    start: Symbols
    when_empty: str = "no text matches the constraint"
    # Their costs are found at once, so that a failure shows when the constraint is compiled, and no step is slow.
    prepared: Sequence[Symbol] = ()
