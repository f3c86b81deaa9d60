"""Moves draws down a tree of prefixes, one forward pass at a time."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from exprgen.sampling.choices import Picks
from exprgen.sampling.drafter import Drafter, PromptIndex
from exprgen.sampling.forward.cache import CachedPrompt, Slots
from exprgen.sampling.forward.runner import Runner
from exprgen.sampling.frontier import Frontier
from exprgen.sampling.lookahead import NOT_RUN, Lookahead, Row
from exprgen.sampling.masking import require_scored
from exprgen.sampling.prefixes import Draws, Prefixes, starts_of_runs
from exprgen.sampling.sampler import Request
from exprgen.sampling.settings import Settings
from exprgen.sampling.states import FREE, States
from exprgen.sampling.weighing import Weighing

_TOKENS_LEARNED = 6  # of each row
_ROWS_LEARNED = 32  # of one table, at most


class Pass(NamedTuple):
    """A forward pass that has been started."""

    draws: Draws
    rows: np.ndarray  # of each draw
    weighing: Weighing
    lookahead: Lookahead | None


class Walk:
    """With `keep_all`, it records in `frontiers` the branches that each request's draws did not take."""

    def __init__(
        self,
        runner: Runner,
        requests: Sequence[Request],
        settings: Settings,
        cached: list[CachedPrompt],
        drafter: Drafter,
        keep_all: bool,
    ) -> None:
        self._runner, self._settings, self._drafter = runner, settings, drafter
        # No prompt shares its last token, so each cached one gets another at its end.
        self.tree = Prefixes([[*prompt.tokens, 0] for prompt in cached] + [request.prompt for request in requests])
        self.slots = Slots(self.tree, runner.capacity, cached, keep_all)
        guides = {request.guide for request in requests}
        self.states = runner.states if runner.states and runner.states.serves(guides) else States(guides)
        runner.states = None  # until the walk has ended, for an interrupt could leave them half written
        self.roots = np.array([nodes[-1] for nodes in self.tree.prompts[len(cached) :]])
        self.frontiers: dict[int, Frontier] | None = {} if keep_all else None
        self._prompt_index = cache(
            lambda index: PromptIndex(requests[index].prompt, requests[index].guide.vocabulary.pieces)
        )

    def run_openings(self) -> None:
        """Runs what the cache lacks of the prompts, without their last tokens."""
        nodes, _ = self.slots.missing(np.sort(self.roots), self.tree.size)
        nodes, size = nodes[~np.isin(nodes, self.roots)], self._runner.batch_tokens
        self.slots.reserve(len(nodes), self.roots)
        for first in range(0, len(nodes), size):
            self._runner.hidden(self.slots.admit(nodes[first : first + size], nodes[:0]))

    def start_pass(self, waiting: Draws, running: list[Pass]) -> tuple[Pass | None, Draws]:
        """A pass for the first draws, and those that must wait. None if it only ran part of a long prompt."""
        runner, slots = self._runner, self.slots
        runner.lend_cache(slots)
        leaders = waiting.leaders()
        in_flight = [each.draws.node[each.draws.leaders()] for each in running]
        slots.reserve(runner.batch_tokens, np.concatenate([*in_flight, waiting.node[leaders]]))
        most = min(runner.batch_tokens, slots.most_rows)
        if runner.overlaps and not running and len(leaders) > 2 * runner.pass_cost:
            most = min(most, len(leaders) // 2)  # the other half runs while the host works on this one
        nodes, count = slots.missing(waiting.node[leaders[:most]], runner.batch_tokens)
        if not count:
            runner.hidden(slots.admit(nodes, nodes[:0]))
            return None, waiting

        bounds = np.append(leaders, len(waiting))[: count + 1]
        first, sizes = waiting[bounds[:-1]], np.diff(bounds)
        wanted, states, remaining = first.node, first.state, self._settings.max_new_tokens - self.lengths(first)
        lookahead = None
        if count <= runner.most_rows_with_drafts:
            columns = wanted.tolist(), states.tolist(), remaining.tolist(), first.request.tolist(), range(count)
            lookahead = Lookahead(self.tree, self.states, self._drafter, self._prompt_index, list(map(Row, *columns)))
            if len(nodes) < runner.batch_tokens:
                lookahead.grow(sizes.tolist(), runner.batch_tokens - len(nodes), runner.pass_cost)
            if lookahead.links:
                wanted, states, remaining, _, origins = lookahead.columns
                # Attention is cheapest where neighbours in the pass are neighbours in the tree.
                nodes, _ = slots.missing(wanted[origins.argsort(kind="stable")], runner.batch_tokens)
        pairs, kinds = self.states.masks_of_each(states, remaining)
        require_scored([free for _, free in pairs], runner.network.vocabulary_size)
        hidden = runner.hidden(slots.admit(nodes, wanted))
        texts = slots.texts(wanted) if self._settings.repetition_penalty != 1 else None
        weighing = Weighing(self._settings, pairs, kinds, partial(runner.logits, hidden), texts)
        return Pass(waiting[: bounds[-1]], np.arange(count).repeat(sizes), weighing, lookahead), waiting[bounds[-1] :]

    def finish_pass(self, started: Pass, keys: np.ndarray) -> Draws:
        """Draws a token for each draw, and another wherever a draw reaches a node that was run ahead."""
        draws, rows, weighing, lookahead = started
        if lookahead:
            self._teach(lookahead, weighing)
        stopped: list[tuple[Draws, np.ndarray, np.ndarray]] = []  # with their last tokens, and their ranks
        while len(draws):
            picks = weighing.draw(rows, keys[draws.number], self.lengths(draws))
            if self.frontiers is not None:
                self._record_untaken(self.frontiers, draws, rows, weighing, picks)
            draws.logprob, draws.log_own = draws.logprob + picks.log_probs, draws.log_own + picks.log_own
            draws.closed = draws.closed | picks.closed
            if not (lookahead and lookahead.links):
                return self.extended(draws, picks.tokens, rows)
            nodes, states, _, _, origins = lookahead.columns
            onward = lookahead.onward(rows, picks.tokens)
            stops = onward == NOT_RUN
            # A draw keeps the place of the row that it set out from, so that neighbours in the tree stay neighbours.
            stopped.append((draws[stops], picks.tokens[stops], (origins[rows] * len(origins) + rows)[stops]))
            draws, rows = draws[~stops], onward[~stops]
            draws.node, draws.state = nodes[rows], states[rows]
        parts, tokens, ranks = zip(*stopped, strict=True)
        return self.extended(Draws.joined(parts), np.concatenate(tokens), np.concatenate(ranks))

    def extended(self, draws: Draws, tokens: np.ndarray, ranks: np.ndarray) -> Draws:
        """The draws after their tokens and every token that the grammar then leaves no choice about.

        Draws at the same node have the same rank, and the result is in the order of the ranks.
        """
        steps = ranks << 32 | tokens
        order = steps.argsort(kind="stable")
        draws, is_first = draws[order], starts_of_runs(steps[order])
        nodes, states, tokens = draws.node[is_first], draws.state[is_first], tokens[order[is_first]]
        rows = np.arange(len(nodes))
        while len(rows):
            nodes[rows], states[rows] = self.tree.add(nodes[rows], tokens), self.states.after_each(states[rows], tokens)
            tokens = self.states.forced_in_each(states[rows])
            rows, tokens = rows[tokens != FREE], tokens[tokens != FREE]
        branch = is_first.cumsum() - 1
        draws.node, draws.state = nodes[branch], states[branch]
        return draws

    def lengths(self, draws: Draws) -> np.ndarray:
        return self.tree.position[draws.node] - self.tree.position[self.roots[draws.request]]

    def _teach(self, lookahead: Lookahead, weighing: Weighing) -> None:
        for rows, choices in weighing.tables():
            some = slice(None, None, 1 if lookahead.scouts else 1 + len(rows) // _ROWS_LEARNED)
            tokens, chances = choices.likeliest(some, _TOKENS_LEARNED)
            for row, own_tokens, own_chances in zip(
                rows[some].tolist(), tokens.tolist(), chances.tolist(), strict=True
            ):
                likely = [pair for pair in zip(own_tokens, own_chances, strict=True) if pair[1] > 0.01]
                place = lookahead.places[row]
                if row in lookahead.scouts:
                    place.prompt.scouted[place.state, place.recent[-1]] = likely
                self._drafter.learn(place, likely)

    def _record_untaken(
        self, frontiers: dict[int, Frontier], draws: Draws, rows: np.ndarray, weighing: Weighing, picks: Picks
    ) -> None:
        distinct, firsts = np.unique(rows, return_index=True)
        for own_rows, choices in weighing.tables():
            own = np.isin(distinct, own_rows)
            parents, places = draws[firsts[own]], own_rows.searchsorted(distinct[own])
            untaken = ~np.isin(distinct[own, None] << 32 | choices.tokens[places], rows << 32 | picks.tokens)
            for index in np.unique(parents.request).tolist():
                mine = parents.request == index
                frontiers[index].add(parents[mine], choices, places[mine], untaken[mine])
