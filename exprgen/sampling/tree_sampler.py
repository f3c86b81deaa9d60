"""The fast decoding loop. Draws flow down a tree of prefixes, and the model runs each distinct prefix once."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from exprgen.engine.guide import NO_BUDGET, Mask
from exprgen.sampling.distribution import Choices, draw_closed, pick, weigh
from exprgen.sampling.drafter import Drafter
from exprgen.sampling.forward.attention import Step
from exprgen.sampling.forward.cache import Slots
from exprgen.sampling.forward.runner import Runner
from exprgen.sampling.frontier import Frontier
from exprgen.sampling.prefixes import Branches, Prefixes
from exprgen.sampling.sampler import Draw, Request
from exprgen.sampling.settings import Settings

_LEAST_DRAFT_CHANCE = 0.03  # the chance of being needed below which a node is not run ahead
_ROOM_PER_DRAFT = 6  # drafts are taken a few at a time, so that their likeliest children compete for the rest
_NOT_RUN = -1  # in place of a row, for a node that was not run ahead

_Links = dict[tuple[int, int], int]  # a node and a token give the row of the branch that they lead to


class TreeSampler:
    """With `without_replacement`, no call draws a token sequence that an earlier call drew."""

    def __init__(
        self,
        runner: Runner,
        requests: Sequence[Request],
        settings: Settings,
        rng: np.random.Generator,
        without_replacement: bool,
    ) -> None:
        self._runner, self._settings, self._rng = runner, settings, rng
        prompts = [request.prompt for request in requests]
        self._guides = np.fromiter((request.guide for request in requests), object)
        self._order = sorted(range(len(requests)), key=prompts.__getitem__)
        self._is_eos = np.zeros(len(requests[0].guide.vocabulary.pieces), dtype=bool)
        self._is_eos[list(requests[0].guide.vocabulary.eos)] = True
        self._longest = max(map(len, prompts)) + settings.max_new_tokens
        self._tree = Prefixes()
        self._roots = self._tree.add_prompts(prompts)
        self._slots = Slots(self._tree, runner.capacity, self._longest, keep_all=without_replacement)
        self._frontiers: dict[int, Frontier] | None = {} if without_replacement else None
        self._drafter = Drafter()

    def draw(self, counts: Sequence[int], progress: Callable[[int], object]) -> list[list[Draw]]:
        """Independent draws for each request, in random order; none for a request that is exhausted."""
        self._runner.lend_cache(self._slots)
        if self._frontiers is None:  # of the last call's tree, only the prompts are of use
            self._slots.prune(self._roots)
        waiting = Branches.joined(self._start(index, counts[index]) for index in self._order)
        finished = []
        while True:
            going = waiting.mask.astype(bool)
            finished.append(waiting[~going])
            progress(int(finished[-1].draws.sum()))
            if not going.any():
                return self._results(Branches.joined(finished))
            waiting = self._step(waiting[going])

    def _start(self, index: int, draws: int) -> Branches:
        if draws and self._frontiers is not None:
            if index in self._frontiers:
                taken = self._extend(*self._frontiers[index].take(draws, self._rng))
                texts = self._tree.spell(taken.node, self._roots[taken.request])
                return taken[sorted(range(len(texts)), key=texts.__getitem__)]
            self._frontiers[index] = Frontier()
        guide = self._guides[index]
        mask = guide.allowed(guide.start, self._settings.max_new_tokens)
        state, mask = np.array([[guide.start], [mask]], dtype=object)
        logprob, log_own = np.zeros((2, 1))
        root = Branches(self._roots[[index]], np.array([index]), state, mask, logprob, log_own, np.array([draws]))
        return root[root.draws > 0]

    def _step(self, waiting: Branches) -> Branches:
        """One forward pass. The newest branches go first, which bounds the cache; older ones refill the batch."""
        runner, slots = self._runner, self._slots
        slots.reserve(runner.batch_tokens + self._longest, waiting.node)
        nodes, rows = slots.missing(waiting.node[: runner.batch_tokens])
        count = max(1, rows[runner.batch_tokens]) if len(nodes) > runner.batch_tokens else rows[-1] + 1
        nodes = nodes[rows < count]
        scored, ahead = self._run_ahead(waiting[:count], runner.free_tokens - len(nodes))
        if ahead:
            nodes, _ = slots.missing(scored.node)
        choices = self._score(slots.admit(nodes, scored.node), scored)
        children = self._extend(*self._descend(scored, count, ahead, choices))
        return Branches.joined([children, waiting[count:]])

    def _descend(self, scored: Branches, count: int, ahead: _Links, choices: Choices) -> tuple[Branches, np.ndarray]:
        """Draws from the first `count` rows, and again wherever a draw reaches a node that was run ahead."""
        forks, drawn = self._fork(scored[:count], choices[:count])
        while ahead:
            rows = np.array([ahead.get(key, _NOT_RUN) for key in zip(forks.node.tolist(), drawn.tolist(), strict=True)])
            hit = rows != _NOT_RUN
            if not hit.any():
                break
            reached = scored[rows[hit]]
            reached.logprob, reached.log_own, reached.draws = forks.logprob[hit], forks.log_own[hit], forks.draws[hit]
            further, drawn_further = self._fork(reached, choices[rows[hit]])
            forks, drawn = Branches.joined([forks[~hit], further]), np.concatenate([drawn[~hit], drawn_further])
        return forks, drawn

    def _score(self, step: Step, branches: Branches) -> Choices:
        masks: list[Mask] = branches.mask.tolist()
        places = zip(self._guides[branches.request].tolist(), branches.state.tolist(), strict=True)
        grammar_masks = [guide.allowed(state, NO_BUDGET) for guide, state in places]
        choices = weigh(self._settings, masks, grammar_masks, partial(self._runner.logits, step))
        if len(step.tokens) < 4 * self._runner.free_tokens:  # the steps after this one may have room for drafts
            self._drafter.learn(masks, self._tree.token[branches.node].tolist(), choices.tokens, choices.log_probs)
        return choices

    def _fork(self, batch: Branches, choices: Choices) -> tuple[Branches, np.ndarray]:
        """Splits each branch by the token that its draws pick."""
        owners, width = np.arange(len(batch)).repeat(batch.draws), len(choices.tokens)
        taken, draws = np.unique(owners * width + pick(choices.log_probs, owners, self._rng), return_counts=True)
        rows, columns = np.divmod(taken, width)
        forks = batch[rows]
        forks.logprob += choices.log_probs[rows, columns]
        forks.log_own += choices.log_own[rows, columns]
        forks.draws = draws
        if self._frontiers is not None:
            untaken = Choices(choices.tokens, choices.log_probs.copy(), choices.log_own)
            untaken.log_probs[rows, columns] = -np.inf
            for index in np.unique(batch.request).tolist():
                self._frontiers[index].add(batch[batch.request == index], untaken[batch.request == index])
        return forks, choices.tokens[columns]

    def _extend(self, branches: Branches, tokens: np.ndarray) -> Branches:
        """Appends, in place, each branch's token and every token that the grammar then leaves no choice about."""
        tree, rows = self._tree, np.arange(len(branches))
        last_positions = tree.position[self._roots[branches.request]] + self._settings.max_new_tokens
        while len(rows):
            branches.node[rows], branches.mask[rows] = tree.add(branches.node[rows], tokens), None
            rows, tokens = rows[~self._is_eos[tokens]], tokens[~self._is_eos[tokens]]
            guides = self._guides[branches.request[rows]].tolist()
            moves = zip(guides, branches.state[rows].tolist(), tokens.tolist(), strict=True)
            states = [guide.advance(state, token) for guide, state, token in moves]
            left = last_positions[rows] - tree.position[branches.node[rows]]
            budgets = zip(guides, states, left.tolist(), strict=True)
            masks = [guide.allowed(state, remaining) for guide, state, remaining in budgets]
            branches.state[rows], branches.mask[rows] = np.fromiter(states, object), np.fromiter(masks, object)
            # Where only the budget leaves no choice, the model must still be asked whether it agrees.
            forced = [
                place
                for place, mask in enumerate(masks)
                if mask.only is not None and guides[place].allowed(states[place], NO_BUDGET).only is not None
            ]
            rows, tokens = rows[forced], np.array([masks[place].only for place in forced], dtype=int)
        return branches

    def _run_ahead(self, batch: Branches, room: int) -> tuple[Branches, _Links]:
        """Fills a small step with the likeliest next nodes. A draw that reaches one goes on without another pass."""
        ahead: _Links = {}
        drafts: list[tuple[float, int, int]] = []  # minus the chance, the parent's row, the token
        tree, new, chances = self._tree, batch, np.ones(len(batch))
        while room > 1:
            news = zip(new.mask.tolist(), tree.token[new.node].tolist(), chances.tolist(), strict=True)
            for row, (mask, last, chance) in enumerate(news, len(batch) - len(new)):
                for share, token in self._drafter.likely(mask, last, _LEAST_DRAFT_CHANCE / chance):
                    heapq.heappush(drafts, (-chance * share, row, token))
            best = [heapq.heappop(drafts) for _ in range(min(len(drafts), -(-room // _ROOM_PER_DRAFT)))]
            if not best:
                break
            chances, rows, tokens = map(np.array, zip(*best, strict=True))
            new = self._extend(batch[rows], tokens)
            lengths = (tree.position[new.node] - tree.position[batch.node[rows]]) * new.mask.astype(bool)
            kept = (lengths > 0) & (lengths.cumsum() <= room)
            keys = zip(batch.node[rows[kept]].tolist(), tokens[kept].tolist(), strict=True)
            ahead.update((key, row) for row, key in enumerate(keys, len(batch)))
            new, chances, room = new[kept], -chances[kept], room - lengths.sum()
            batch = Branches.joined([batch, new])
        return batch, ahead

    def _results(self, ended: Branches) -> list[list[Draw]]:
        texts = self._tree.spell(ended.node, self._roots[ended.request])
        distinct = list(map(Draw, texts, ended.logprob.tolist()))
        rows = self._rng.permutation(np.arange(len(ended)).repeat(ended.draws))
        results: list[list[Draw]] = [[] for _ in self._roots]
        closed = draw_closed(ended.log_own[rows], self._rng)
        for index, row, is_closed in zip(ended.request[rows].tolist(), rows.tolist(), closed.tolist(), strict=True):
            results[index].append(distinct[row]._replace(closed=True) if is_closed else distinct[row])
        return results
