"""What it costs to get each parser state off the stack again, whatever lies beneath it.

Think of pushing a state as calling a procedure. It returns when a reduction pops that state, and what it returns is
the reduction, which may have more states to pop. For each procedure we find the reductions that can *arrive* while its
state is on top, each with the least cost of the text that leads there. Each such arrival is a *summary edge*. Those
that pop the state are its summary. docs/engine.md traces an example.

The summaries follow the real table and the real lexer, so a rule that a conflict or an overlap of terminals has made
unusable simply never appears.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from exprgen.engine.lalr.grammar import Grammar, Reduce
from exprgen.engine.lalr.lexeme_costs import Costs, LexemeCosts, Moves
from exprgen.engine.lalr.scanners import Lexer
from exprgen.engine.vocabulary import WHOLE, Suffixes


class TooLargeError(Exception):
    """Holds the name of the rule that was being worked on."""


@dataclass(eq=False, slots=True)
class Reduction:
    """A reduction under way. Equal ones are the same object."""

    lookahead: int  # the lexeme that set it off: written and paid for, but not yet shifted
    nonterminal: int
    after_pop: Reduction | None  # the same with one state fewer to pop; None if none is left, and the goto is next


ReductionCosts = dict[Reduction, float]


@dataclass(eq=False, slots=True)
class _Procedure:
    """A parser state, from the moment that it is pushed in one particular way. Its costs count from that moment."""

    state: int
    arrivals: ReductionCosts = field(default_factory=dict)  # the reductions that can find this state on top
    returns: ReductionCosts = field(default_factory=dict)  # the summary: those that pop it, as they are afterwards
    callers: dict[_Procedure, float] = field(default_factory=dict)  # with the cost from their start to the call


_Step = _Procedure | Reduction | None  # what the parser does next: push a state, reduce, or refuse


class Summaries:
    def __init__(self, grammar: Grammar, lexer: Lexer, moves: Moves, max_edges: int) -> None:
        self._grammar, self._lexer = grammar, lexer
        self.lexeme_costs = LexemeCosts(lexer, moves)
        self._lexemes = self.lexeme_costs.lexemes
        self._reductions: dict[tuple[int, int], list[Reduction]] = {}  # each list goes by the states left to pop
        self._procedures: dict[tuple, _Procedure] = {}
        self._unstarted: list[tuple[_Procedure, Costs]] = []  # each with the lexemes that it can meet first
        self._queue: list[tuple[float, int, _Procedure, Reduction]] = []
        self._tie_breaker = count()
        self._after_shift(grammar.start_state, lexer.first_restriction, WHOLE)
        self.edges = self._saturate(max_edges)
        self.arrivals: dict[int, dict[Reduction, None]] = defaultdict(dict)  # by state, however it was pushed
        for procedure in self._procedures.values():
            self.arrivals[procedure.state].update(dict.fromkeys(procedure.arrivals))
            procedure.arrivals, procedure.callers = {}, {}

    def on_lexeme(self, state: int, lexeme: int) -> ReductionCosts:
        """The reductions that next find `state` on top, after the parser has met `lexeme` there."""
        return _outcomes(self._meet(state, lexeme))

    def on_goto(self, state: int, reduction: Reduction) -> ReductionCosts:
        """The reductions that next find `state` on top, after this one has pushed its nonterminal there."""
        return _outcomes(self._goto(state, reduction))

    def _saturate(self, max_edges: int) -> int:
        """Finds every summary edge, cheapest first as in Dijkstra's algorithm, and returns their number.

        A cost is final when it leaves the queue. Suppose that there were a cheaper way to the same arrival. No cost is
        negative, so each arrival on that way, here or in a procedure that it calls, would be cheaper too. The first of
        them that is not yet done follows from ones that are, so it would be in the queue, and would have left it
        earlier. For that, every procedure that has been called must have queued its first steps, so that comes first.
        """
        edges = 0
        while self._queue or self._unstarted:
            if self._unstarted:
                procedure, lexemes = self._unstarted.pop()
                for lexeme, cost in lexemes.items():
                    self._take(procedure, self._meet(procedure.state, lexeme), cost)
                continue
            cost, _, procedure, reduction = heapq.heappop(self._queue)
            if cost > procedure.arrivals[reduction]:  # a cheaper way was queued after this one
                continue
            edges += 1
            if edges > max_edges:
                raise TooLargeError(self._grammar.nonterminals[reduction.nonterminal])
            returned = reduction.after_pop
            if returned is None:
                self._take(procedure, self._goto(procedure.state, reduction), cost)
                continue
            procedure.returns[returned] = cost
            for caller, before in procedure.callers.items():
                if before + cost < caller.arrivals.get(returned, math.inf):
                    self._arrive(caller, returned, before + cost)
        return edges

    def _take(self, procedure: _Procedure, step: _Step, cost: float) -> None:
        """Notes that `procedure` can come to `step` at this cost."""
        if isinstance(step, Reduction):
            if cost < procedure.arrivals.get(step, math.inf):
                self._arrive(procedure, step, cost)
        elif step is not None and cost < step.callers.get(procedure, math.inf):
            step.callers[procedure] = cost  # for the returns that are found later
            known = procedure.arrivals.get
            for returned, further in step.returns.items():
                if cost + further < known(returned, math.inf):
                    self._arrive(procedure, returned, cost + further)

    def _arrive(self, procedure: _Procedure, reduction: Reduction, cost: float) -> None:
        procedure.arrivals[reduction] = cost
        heapq.heappush(self._queue, (cost, next(self._tie_breaker), procedure, reduction))

    def _meet(self, state: int, lexeme: int) -> _Step:
        terminal, restriction, rest = self._lexemes[lexeme]
        action = self._grammar.actions[state].get(terminal)
        if isinstance(action, Reduce):
            return self._reduction(lexeme, action.nonterminal, action.length)
        return None if action is None else self._after_shift(action, restriction, rest)

    def _goto(self, state: int, reduction: Reduction) -> _Step:
        pushed, lookahead = self._grammar.gotos[state][reduction.nonterminal], reduction.lookahead
        action = self._grammar.actions[pushed].get(self._lexemes[lookahead].terminal)
        if action is None:
            return None
        if isinstance(action, Reduce) and action.length:  # the pushed state is popped at once, and needs no procedure
            return self._reduction(lookahead, action.nonterminal, action.length - 1)
        return self._procedures.get((pushed, lookahead)) or self._call((pushed, lookahead), {lookahead: 0})

    def _after_shift(self, state: int, restriction: int, rest: Suffixes) -> _Procedure:
        key = (state, restriction, rest)
        return self._procedures.get(key) or self._call(
            key, self.lexeme_costs.of_next(self._lexer.scanner_of[state], restriction, rest)
        )

    def _call(self, key: tuple, first_lexemes: Costs) -> _Procedure:
        procedure = self._procedures[key] = _Procedure(key[0])
        self._unstarted.append((procedure, first_lexemes))
        return procedure

    def _reduction(self, lookahead: int, nonterminal: int, pops: int) -> Reduction:
        chain = self._reductions.get((lookahead, nonterminal))
        if chain is None:
            chain = self._reductions[lookahead, nonterminal] = [Reduction(lookahead, nonterminal, None)]
        while len(chain) <= pops:
            chain.append(Reduction(lookahead, nonterminal, chain[-1]))
        return chain[pops]


def _outcomes(step: _Step) -> ReductionCosts:
    if isinstance(step, _Procedure):
        return step.returns
    return {} if step is None else {step: 0}
