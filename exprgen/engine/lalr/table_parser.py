"""Joins Lark's lexer, the LALR table and the splitter. A grammar alone, and one with a condition, share all this."""

from abc import abstractmethod
from collections.abc import Collection

from exprgen.engine.lalr.grammar import END, IGNORED
from exprgen.engine.lalr.language import Config, Feeder, Language, ParserStack
from exprgen.engine.lalr.stacks import Stack
from exprgen.engine.lexer import LexerState
from exprgen.engine.masks import Tokens, bundled
from exprgen.engine.parser import DEAD_END, Parser
from exprgen.engine.splitter import Group, Splitter
from exprgen.engine.vocabulary import WHOLE, Suffixes, Vocabulary


class TableParser[StackT: ParserStack](Parser[Config[StackT]], Feeder[StackT]):
    """A subclass gives the stacks and the two costs."""

    def __init__(self, language: Language, vocabulary: Vocabulary) -> None:
        self._language, self._vocabulary = language, vocabulary
        self._splitter = Splitter(vocabulary, language.lexer.first_bytes)
        self._bundles: dict[Group, Tokens] = {}

    @property
    def first(self) -> Config[StackT]:
        return self._language.first(self)

    def read(self, configs: Collection[Config[StackT]], text: bytes) -> list[Config[StackT]]:
        return [config for config in self._language.read(self, configs, text) if self.byte_bound(config) != DEAD_END]

    def accepts(self, configs: Collection[Config[StackT]]) -> bool:
        return self._language.accepts(self, configs)

    def expected(self, configs: Collection[Config[StackT]]) -> list[str]:
        language = self._language
        open_configs = [(self.grammar_stack(stack), state) for stack, state in configs if state.edges]
        terminals = {terminal for config in open_configs for terminal in language.in_bytes.by_terminal(*config)}
        return sorted({str(language.grammar.terminals[terminal]) for terminal in terminals - {END, IGNORED}})

    @abstractmethod
    def grammar_stack(self, stack: StackT) -> Stack: ...

    def next_tokens(self, configs: Collection[Config[StackT]]) -> tuple[Tokens, float]:
        bounds = [(self.byte_bound((stack, group.state)), group) for stack, group in self._groups(configs, WHOLE)]
        live = [(bound, group) for bound, group in bounds if bound != DEAD_END]
        return self._tokens_of([group for _, group in live]), max([bound for bound, _ in live], default=0)

    def fitting_tokens(self, configs: Collection[Config[StackT]], tokens: int, written: bytes) -> Tokens:
        suffixes = self._vocabulary.after(written)
        groups = [] if suffixes is None else self._groups(configs, suffixes)
        return self._tokens_of([group for stack, group in groups if self.fits((stack, group.state), tokens)])

    @property
    def cached_entries(self) -> int:
        return len(self._language.stacks)

    @property
    def cached_bytes(self) -> int:
        return self._splitter.cached_bytes + self._language.in_bytes.cached_bytes

    def clear(self) -> None:
        for table in (self._splitter, self._bundles, self._language.stacks, self._language.in_bytes):
            table.clear()

    def _groups(self, configs: Collection[Config[StackT]], suffixes: Suffixes) -> list[tuple[StackT, Group]]:
        """Every group of tokens that the lexer and the parser can read, with the stack that it leaves.

        A token may run over several lexemes. Each time one ends, the parser is fed, and the search goes on with the
        rest of the tokens that got so far.
        """
        groups = []
        feed, start, split = self.feed, self._language.lexer.start, self._splitter.split
        pending: list[tuple[StackT, Suffixes, LexerState]] = [(stack, suffixes, state) for stack, state in configs]
        seen = set(pending)
        while pending:
            stack, rest, lexer_state = pending.pop()
            ends, crossings = split(rest, lexer_state)
            groups += [(stack, group) for group in ends]
            for terminal, restriction, rest in crossings:
                fed = feed(stack, terminal)
                if fed and (onward := (fed, rest, start(fed.scanner, restriction))) not in seen:
                    seen.add(onward)
                    pending.append(onward)
        return groups

    def _tokens_of(self, groups: list[Group]) -> Tokens:
        known = self._bundles
        return tuple(
            [part for group in groups for part in known.get(group) or known.setdefault(group, bundled(group.tokens))]
        )
