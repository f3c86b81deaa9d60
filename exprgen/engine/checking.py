"""Says where a text leaves a grammar, and what was expected there."""

from collections.abc import Iterable

from exprgen.engine.grammar import END, IGNORED
from exprgen.engine.language import Language
from exprgen.engine.parser import DEAD_END, Config
from exprgen.engine.stacks import Stack

_MAX_CACHED_STEPS = 400_000


def find_fault(language: Language, text: str) -> str | None:
    """None for a valid text. The fault is at the first character after which no valid text can go on."""
    stacks = language.stacks
    configs: Iterable[Config[Stack]] = [language.first(stacks)]
    for index, character in enumerate(text):
        if len(stacks) > _MAX_CACHED_STEPS:
            stacks.clear()
            language.in_bytes.clear()
        after = language.read(stacks, configs, character.encode(errors="surrogatepass"))
        if not (live := [config for config in after if language.in_bytes.cost(*config) != DEAD_END]):
            return _describe(language, configs, text, index)
        configs = live
    return None if language.accepts(stacks, configs) else _describe(language, configs, text, len(text))


def _describe(language: Language, configs: Iterable[Config[Stack]], text: str, index: int) -> str:
    terminals: set[int] = set()
    for stack, state in configs:
        if language.lexer.continues(state):
            terminals.update(language.in_bytes.by_terminal(stack, state))
    expected = sorted({str(language.grammar.terminals[terminal]) for terminal in terminals - {END, IGNORED}})
    if language.accepts(language.stacks, configs):
        expected.append("the end")
    line, column = text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)
    found = f"unexpected {text[index]!r}" if index < len(text) else "the text ends too early"
    return f"line {line}, column {column}: {found}; expected {', '.join(expected) or 'ignored text'}"
