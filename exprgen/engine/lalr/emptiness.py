"""Looks for the terminal to blame when no text matches a grammar."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from exprgen.engine.lalr.grammar import END, IGNORED, Grammar, Terminal
from exprgen.engine.lalr.scanners import Lexer
from exprgen.engine.lalr.stacks import Stack, Stacks
from exprgen.engine.lexer import LexerState


@dataclass
class _Place:
    """A parser state that some text reaches."""

    stack: Stack
    greedy: Terminal | None  # the last pattern on the way here, or else the last literal
    lexed: set[int] = field(default_factory=set)  # the terminals that the lexer can deliver next


def why_empty(grammar: Grammar, lexer: Lexer, stacks: Stacks) -> str | None:
    """A terminal that the parser waits for and the lexer never delivers. None if the rules alone are at fault."""
    faults = []
    for place in _places(grammar, lexer, stacks):
        awaited = [each for each in grammar.actions[place.stack.state] if stacks.feed(place.stack, each)]
        if lost := sorted(set(awaited) - place.lexed - {END}):
            # In a repeat a terminal also swallows its own next round, which does no harm.
            worst = min(lost, key=lambda each: grammar.terminals[each] == place.greedy)
            faults.append((len(lost) < len(awaited), place, worst))
    if not faults:
        return None
    _, place, terminal = min(faults, key=lambda fault: fault[0])  # a place with no way on at all comes first
    afresh = _lexemes(lexer.start(place.stack.scanner, lexer.first_restriction))
    if place.greedy is None or terminal not in dict(afresh):
        return f"terminal {grammar.terminals[terminal]} never wins in Lark's lexer; check its pattern and priority"
    return (
        f"terminal {place.greedy} swallows the {grammar.terminals[terminal]} that must follow it; "
        "narrow its pattern, or join the two in one terminal"
    )


def _places(grammar: Grammar, lexer: Lexer, stacks: Stacks) -> list[_Place]:
    lexemes_from = cache(lambda state: sorted(set(_lexemes(state))))
    places: dict[int, _Place] = {}
    seen = set()
    pending: list[tuple[Stack, int, Terminal | None]] = [(stacks.bottom, lexer.first_restriction, None)]
    for stack, restriction, greedy in pending:
        place = places.setdefault(stack.state, _Place(stack, greedy))
        for terminal, next_restriction in lexemes_from(lexer.start(stack.scanner, restriction)):
            place.lexed.add(terminal)
            fed = None if terminal == END else stacks.feed(stack, terminal)
            if fed and (step := (stack.state, fed.state, next_restriction)) not in seen:
                seen.add(step)
                read = None if terminal == IGNORED else grammar.terminals[terminal]
                keeps_blame = read is None or (read.literal is not None and greedy and greedy.literal is None)
                pending.append((fed, next_restriction, greedy if keeps_blame else read))
    return list(places.values())


def _lexemes(start: LexerState) -> Iterator[tuple[int, int]]:
    """Each terminal that can be read from this state of the lexer, with its restriction."""
    seen, pending = {start}, [start]
    for state in pending:
        yield from state.emits
        pending += (following := {target for _, target in state.edges} - seen)
        seen |= following
