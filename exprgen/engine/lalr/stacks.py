"""The LALR parser on immutable, shared stacks."""

from dataclasses import dataclass

from exprgen.engine.lalr.grammar import IGNORED, Grammar, Reduce
from exprgen.engine.lalr.scanners import Lexer

_MAX_EMPTY_REDUCTIONS = 10_000


@dataclass(eq=False, slots=True, repr=False)
class Stack:
    below: Stack | None
    state: int
    scanner: int


class Stacks:
    """A `Feeder`. Stacks compare by identity, in constant time. Until `clear`, equal ones are the same object."""

    def __init__(self, grammar: Grammar, lexer: Lexer) -> None:
        self._grammar, self._scanner_of = grammar, lexer.scanner_of
        self.bottom = Stack(None, grammar.start_state, lexer.scanner_of[grammar.start_state])
        self._pushed: dict[tuple[Stack, int], Stack] = {}
        self._fed: dict[tuple[Stack, int], Stack | None] = {}

    def feed(self, stack: Stack, terminal: int) -> Stack | None:
        """The stack after a terminal, or None if it is refused. An accepted END gives the bottom."""
        if terminal == IGNORED:
            return stack
        # Remembering every stack on the way keeps a long chain of reductions from being walked twice.
        passed: dict[tuple[Stack, int], None] = {}
        result, growth = None, 0
        # Rule priorities can leave a table that reduces for ever; Lark would never return from such input.
        while (key := (stack, terminal)) not in passed and growth < _MAX_EMPTY_REDUCTIONS:
            if key in self._fed:
                result = self._fed[key]
                break
            passed[key] = None
            action = self._grammar.actions[stack.state].get(terminal)
            if not isinstance(action, Reduce):
                result = None if action is None else self._push(stack, action)
                break
            if action.nonterminal == len(self._grammar.nonterminals) - 1:
                result = self.bottom
                break
            for _ in range(action.length):
                stack = stack.below  # type: ignore[assignment]
            stack = self._push(stack, self._grammar.gotos[stack.state][action.nonterminal])
            growth += 1 - action.length
        for key in passed:
            self._fed[key] = result
        return result

    def __len__(self) -> int:
        return len(self._fed)

    def clear(self) -> None:
        self._pushed.clear()
        self._fed.clear()

    def _push(self, below: Stack, state: int) -> Stack:
        stack = self._pushed.get((below, state))
        if stack is None:
            stack = self._pushed[below, state] = Stack(below, state, self._scanner_of[state])
        return stack
