"""The fast decoding loop. Draws flow down a tree of prefixes, and the model runs each distinct prefix once."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from exprgen.sampling.choices import new_keys
from exprgen.sampling.drafter import Drafter
from exprgen.sampling.forward.cache import REMEMBERED_PROMPTS, CachedPrompt
from exprgen.sampling.forward.runner import Runner
from exprgen.sampling.frontier import Frontier
from exprgen.sampling.prefixes import Draws
from exprgen.sampling.sampler import Draw, Request
from exprgen.sampling.settings import Settings
from exprgen.sampling.states import ENDED
from exprgen.sampling.walk import Pass, Walk

Watch = Callable[[list[int], list[list[int]]], object]  # is told the numbers of some draws, and their new tokens


class TreeSampler:
    """With `without_replacement`, no call draws a token sequence that an earlier call drew.

    What the runner has cached and learned changes how the passes are made up, and so how they round. A `repeatable`
    sampler must not depend on that, nor may the calls after it. It starts with a new drafter, and runs its prompts'
    openings in passes of their own. If they are still in the cache at its end, it says so in `runner.cached_alone`,
    and a repeatable sampler for the very same openings may reuse them.
    """

    def __init__(
        self,
        runner: Runner,
        requests: Sequence[Request],
        settings: Settings,
        rng: np.random.Generator,
        without_replacement: bool = False,
        repeatable: bool = False,
    ) -> None:
        self._runner, self._requests, self._settings, self._rng = runner, requests, settings, rng
        self._without_replacement, self._repeatable = without_replacement, repeatable
        self._drafter = Drafter() if repeatable else runner.drafter
        self._lasting_walk: Walk | None = None
        self._openings = [request.prompt[:-1] for request in requests]
        self._opened: list[CachedPrompt] = []  # as their own passes left them

    def draw(
        self, counts: Sequence[int], progress: Callable[[int], object], watch: Watch | None = None
    ) -> list[list[Draw]]:
        """Independent draws for each request; none for a request that is exhausted. They are numbered in that order."""
        runner, walk = self._runner, self._lasting_walk or self._new_walk()
        keys, bounds = new_keys(sum(counts), self._rng), np.append(0, np.cumsum(counts))
        # Prompts that begin alike are neighbours in the tree.
        waiting = Draws.joined(self._start(walk, index, *bounds[index : index + 2]) for index in walk.roots.argsort())
        finished, waiting = [waiting[waiting.state == ENDED]], waiting[waiting.state != ENDED]
        progress(len(finished[0]))
        shown = walk.roots.repeat(counts)  # for each draw, the node up to which `watch` has seen it
        running: list[Pass] = []
        while len(waiting) or running:
            if len(waiting) and len(running) <= runner.overlaps:
                started, waiting = walk.start_pass(waiting, running)
                running += [started] if started else []
                if started or not running:
                    continue
            moved = walk.finish_pass(running.pop(0), keys)
            if watch:
                watch(moved.number.tolist(), walk.tree.spell(moved.node, shown[moved.number]))
                shown[moved.number] = moved.node
            # The newest draws go first, which bounds the cache. Older ones refill the batch.
            finished.append(moved[moved.state == ENDED])
            waiting = Draws.joined([moved[moved.state != ENDED], waiting])
            progress(len(finished[-1]))
        runner.lend_cache(walk.slots)  # `watch` may have run another call
        runner.cached_prompts = walk.slots.cached_prompts()
        if self._opened and walk.slots.still_holds(self._opened):
            runner.cached_alone = self._openings
        if self._repeatable:
            runner.drafter = Drafter()
        runner.states = None if self._lasting_walk else walk.states
        return self._results(walk, Draws.joined(finished), bounds)

    def _new_walk(self) -> Walk:
        runner = self._runner
        runner.make_room(max(len(request.prompt) for request in self._requests) + self._settings.max_new_tokens)
        cached = [] if self._repeatable and runner.cached_alone != self._openings else runner.cached_prompts
        walk = Walk(runner, self._requests, self._settings, cached, self._drafter, self._without_replacement)
        runner.lend_cache(walk.slots)
        fits = len(self._openings) <= REMEMBERED_PROMPTS and sum(map(len, self._openings)) < runner.capacity // 4
        if self._repeatable and fits:
            walk.run_openings()
            self._opened = walk.slots.cached_prompts()
        if self._without_replacement:
            self._lasting_walk = walk
        return walk

    def _start(self, walk: Walk, index: int, first: int, end: int) -> Draws:
        count = end - first
        if count and walk.frontiers is not None:
            if index in walk.frontiers:
                taken, tokens = walk.frontiers[index].take(count, self._rng)
                taken.number = first + np.arange(len(taken))
                nodes, places = np.unique(taken.node, return_inverse=True)
                texts = walk.tree.spell(nodes, walk.roots[index].repeat(len(nodes)))
                ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
                return walk.extended(taken, tokens, ranks[places])
            walk.frontiers[index] = Frontier()
        same = index, walk.roots[index], walk.states.start(self._requests[index].guide), 0.0, 0.0, False
        return Draws(np.arange(first, end), *(np.full(count, value) for value in same))

    def _results(self, walk: Walk, ended: Draws, bounds: np.ndarray) -> list[list[Draw]]:
        ended = ended[ended.number.argsort()]
        texts = walk.tree.spell(ended.node, walk.roots[ended.request])
        draws = list(map(Draw, texts, ended.logprob.tolist(), ended.closed.tolist()))
        return [draws[first:end] for first, end in pairwise(ended.number.searchsorted(bounds).tolist())]
