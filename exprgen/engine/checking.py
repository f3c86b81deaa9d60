"""Says where a text leaves a constraint, and what was expected there."""

from collections.abc import Hashable

from exprgen.engine.automaton import MAX_CACHED_ENTRIES, Syntax, parser_for
from exprgen.engine.vocabulary import BYTES


class Checker:
    def __init__(self, syntax: Syntax) -> None:
        self._parser = parser_for(syntax, BYTES)

    def fault(self, text: str) -> str | None:
        """None for a valid text. The fault is at the first character after which no valid text can go on."""
        parser = self._parser
        configs = [parser.first]
        for index, character in enumerate(text):
            if parser.cached_entries > MAX_CACHED_ENTRIES:
                parser.clear()
            if not (after := parser.read(configs, character.encode(errors="surrogatepass"))):
                return self._describe(configs, text, index)
            configs = after
        return None if parser.accepts(configs) else self._describe(configs, text, len(text))

    def _describe(self, configs: list[Hashable], text: str, index: int) -> str:
        expected = self._parser.expected(configs) + ["the end"] * self._parser.accepts(configs)
        line, column = text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)
        found = f"unexpected {text[index]!r}" if index < len(text) else "the text ends too early"
        return f"line {line}, column {column}: {found}; expected {', '.join(expected) or 'ignored text'}"
