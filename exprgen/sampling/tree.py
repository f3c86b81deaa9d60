"""The fast decoding loop. Draws flow down a tree of prefixes, and the model runs each distinct prefix once."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from exprgen.engine.automaton import Mask
from exprgen.sampling.cache import Node, Slots
from exprgen.sampling.distribution import Draw, Request, Settings, pick, tabulate
from exprgen.sampling.frontier import Frontier
from exprgen.sampling.gpt2 import Step
from exprgen.sampling.runner import Runner

_LEAST_GUESS = 0.03  # the chance of being needed below which a node is not run ahead


class _Branch(NamedTuple):
    """Draws that wait at a node for the model's scores."""

    node: Node
    mask: Mask | None  # None once the text has ended
    request: int
    draws: int


class TreeDrawer:
    """With `fresh`, no call draws a token sequence that an earlier call drew."""

    def __init__(
        self, runner: Runner, requests: Sequence[Request], settings: Settings, rng: np.random.Generator, fresh: bool
    ) -> None:
        self._runner, self._requests, self._settings, self._rng = runner, requests, settings, rng
        self._eos = requests[0].automaton.vocabulary.eos
        self._longest = max(len(request.prompt) for request in requests) + settings.max_new_tokens
        self._slots = Slots(runner.capacity, self._longest, keep_all=fresh)
        self._prompts = _prompt_tree(requests)
        self._frontiers: dict[int, Frontier] | None = {} if fresh else None
        self._habits: dict[tuple[Mask, int] | Mask, tuple[np.ndarray, np.ndarray]] = {}

    def draw(self, counts: Sequence[int], progress: Callable[[int], object]) -> list[list[Draw]]:
        """Independent draws for each request, in random order; none for a request that is exhausted."""
        if self._runner.user is not self._slots:  # another stream has used the cache since our last call
            self._slots.forget()
            self._runner.user = self._slots
        order = sorted(range(len(counts)), key=lambda index: self._requests[index].prompt)
        branches = [branch for index in order if counts[index] for branch in self._roots(index, counts[index])]
        results: list[list[Draw]] = [[] for _ in counts]
        waiting: list[_Branch] = []
        while True:
            ended = [branch for branch in branches if branch.mask is None]
            for branch in ended:
                results[branch.request] += [self._draw_at(branch)] * branch.draws
            progress(sum(branch.draws for branch in ended))
            waiting += [branch for branch in branches if branch.mask is not None]
            if not waiting:
                return [[draws[index] for index in self._rng.permutation(len(draws)).tolist()] for draws in results]
            branches = self._step(waiting)

    def _roots(self, index: int, draws: int) -> list[_Branch]:
        if self._frontiers is not None and index in self._frontiers:
            return sorted(
                (self._child(index, *taken) for taken in self._frontiers[index].take(draws, self._rng)),
                key=self._draw_at,
            )
        if self._frontiers is not None:
            self._frontiers[index] = Frontier()
        prompt, automaton = self._requests[index]
        root = Node(self._prompts[index], prompt[-1], len(prompt) - 1, state=automaton.start)
        return [_Branch(root, automaton.allowed(root.state, self._settings.max_new_tokens), index, draws)]

    def _step(self, waiting: list[_Branch]) -> list[_Branch]:
        """One forward pass. The newest branches go first, which bounds the cache; older ones refill the batch."""
        runner = self._runner
        self._slots.reserve(runner.batch_tokens + self._longest, (branch.node for branch in waiting))
        nodes: list[Node] = []
        batch: list[_Branch] = []
        while waiting and len(nodes) < runner.batch_tokens - 1:  # a branch often brings two tokens
            batch.append(waiting.pop())
            self._slots.admit(batch[-1].node, nodes)
        ahead = self._run_ahead(batch, nodes)
        scored = batch + list(ahead.values())
        tokens, log_probs = self._score(self._slots.step(nodes, [branch.node for branch in scored]), scored)

        row_of = {branch.node: row for row, branch in enumerate(scored)}
        children: list[_Branch] = []
        while batch:
            forks, batch = self._fork(batch, tokens, log_probs[[row_of[branch.node] for branch in batch]]), []
            for parent, token, logprob, draws in forks:
                if guessed := ahead.get((parent.node, token)):
                    guessed.node.logprob = logprob
                    batch.append(guessed._replace(draws=draws))
                else:
                    children.append(self._child(parent.request, parent.node, token, logprob, draws))
        return children[::-1]

    def _score(self, step: Step, branches: Sequence[_Branch]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that any of the branches allows, and each branch's log-probabilities over them."""
        masks = [branch.mask for branch in branches if branch.mask]
        tokens, allowed = tabulate(masks)
        logits = self._runner.logits(step, tokens)[: len(branches)]
        log_probs = self._settings.log_probs(logits, torch.from_numpy(allowed)).numpy()
        if len(step.tokens) < self._runner.batch_tokens // 2:
            for mask, branch, row in zip(masks, branches, log_probs, strict=True):
                self._habits[mask] = self._habits[mask, branch.node.token] = tokens, row
        return tokens, log_probs

    def _fork(
        self, batch: list[_Branch], tokens: np.ndarray, log_probs: np.ndarray
    ) -> list[tuple[_Branch, int, float, int]]:
        owners = np.arange(len(batch)).repeat([branch.draws for branch in batch])
        taken, draws = np.unique(owners * len(tokens) + pick(log_probs, owners, self._rng), return_counts=True)
        rows, columns = np.divmod(taken, len(tokens))
        totals = np.array([branch.node.logprob for branch in batch])[rows] + log_probs[rows, columns]
        if self._frontiers is not None:
            log_probs[rows, columns] = -np.inf
            requests = np.array([branch.request for branch in batch])
            for index in np.unique(requests).tolist():
                self._frontiers[index].add(
                    [branch.node for branch in batch if branch.request == index], tokens, log_probs[requests == index]
                )
        return list(
            zip(
                [batch[row] for row in rows.tolist()],
                tokens[columns].tolist(),
                totals.tolist(),
                draws.tolist(),
                strict=True,
            )
        )

    def _child(self, index: int, node: Node, token: int | None, logprob: float, draws: int) -> _Branch:
        """Appends `token` and every token that the grammar then leaves no choice about."""
        prompt, automaton = self._requests[index]
        last_position = len(prompt) - 1 + self._settings.max_new_tokens
        mask = None
        while token is not None:
            if token in self._eos:
                return _Branch(Node(node, token, node.position + 1, 0, None, logprob), None, index, draws)
            node = Node(node, token, node.position + 1, 0, automaton.advance(node.state, token), logprob)
            mask = automaton.allowed(node.state, last_position - node.position)
            token = mask.only
        return _Branch(node, mask, index, draws)

    def _run_ahead(self, batch: list[_Branch], nodes: list[Node]) -> dict[tuple[Node, int], _Branch]:
        """Fills a small step with the likeliest next nodes. A draw that reaches one goes on without another pass."""
        ahead: dict[tuple[Node, int], _Branch] = {}
        guesses: list[tuple[float, int, _Branch, int]] = []
        serial = count()

        def guess(branch: _Branch, chance: float) -> None:
            assert branch.mask is not None
            habit = self._habits.get((branch.mask, branch.node.token)) or self._habits.get(branch.mask)
            tokens = habit[0] if habit else branch.mask.tokens
            chances = chance * np.exp(habit[1]) if habit else np.full(len(tokens), chance / len(tokens))
            for column in np.flatnonzero(chances > _LEAST_GUESS).tolist():
                heapq.heappush(guesses, (-chances.item(column), next(serial), branch, tokens.item(column)))

        if len(nodes) + len(batch) < self._runner.free_tokens:
            for branch in batch:
                guess(branch, 1.0)
        while guesses and len(nodes) < self._runner.free_tokens - 1:
            chance, _, parent, token = heapq.heappop(guesses)
            child = self._child(parent.request, parent.node, token, 0.0, 0)
            if child.mask is not None:
                ahead[parent.node, token] = child
                self._slots.admit(child.node, nodes)
                guess(child, -chance)
        return ahead

    def _draw_at(self, branch: _Branch) -> Draw:
        tokens, node = [], branch.node
        for _ in range(node.position + 1 - len(self._requests[branch.request].prompt)):
            tokens.append(node.token)
            node = node.parent  # type: ignore[assignment]
        return Draw(tuple(tokens[::-1]), branch.node.logprob)


def _prompt_tree(requests: Sequence[Request]) -> list[Node | None]:
    """For each request, the node of its prompt's last token but one."""
    nodes: dict[tuple[Node | None, int], Node] = {}
    ends = []
    for prompt, _ in requests:
        node = None
        for position, token in enumerate(prompt[:-1]):
            if (node, token) not in nodes:
                nodes[node, token] = Node(node, token, position)
            node = nodes[node, token]
        ends.append(node)
    return ends
