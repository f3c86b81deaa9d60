"""Masks vLLM's logits, for both of its interfaces. Nothing that a request does may raise here: the engine would die."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.logger import init_logger

from exprgen.engine.decoding import UNKNOWN_TOKEN
from exprgen.engine.guide import Mask
from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import one_line
from exprgen.integrations.matcher import Matcher
from exprgen.integrations.serving.client_constraint import ClientConstraint
from exprgen.integrations.serving.limits import Allowance, Clock, OutOfTime
from exprgen.integrations.vllm.served_model import ServedModel
from exprgen.integrations.vllm.ticket import Ticket, ticket_of
from exprgen.models.devices import to_device
from exprgen.sampling.distribution import warped_log_probs
from exprgen.sampling.masking import mask_in_place
from exprgen.sampling.settings import Settings

_ROWS_AT_ONCE = 64  # bounds the copies of logits, for which vLLM has set no memory aside
_logger = init_logger("vllm.exprgen")  # vLLM shows only the loggers under its own name


class Text:
    """One output of one request."""

    def __init__(self, params: SamplingParams, ticket: Ticket, allowance: Allowance) -> None:
        self.params, self.ticket, self.allowance = params, ticket, allowance
        self.own_stops = list({*params.stop_token_ids} - {ticket.closed_token, ticket.failed_token})
        self.matcher: Matcher | None = None  # made in the first step, under the clock
        self.preferred: dict[int, int] = {}  # by length: what the model would have taken there without the budget
        self.failed = False

    @property
    def length(self) -> int:
        return self.matcher.length if self.matcher else 0

    def fail(self, cause: str) -> None:
        _logger.warning("exprgen ends a request: %s", cause)
        self.failed = True


class Row(NamedTuple):
    """A row of logits, which follows the first `kept` tokens that its text had, and then the `new` ones."""

    number: int
    text: Text
    kept: int
    new: Sequence[int]
    is_draft: bool = False  # the last new token is only a guess


class _Step(NamedTuple):
    """What the matcher says about a row."""

    row: Row
    length: int
    mask: Mask
    grammar_mask: Mask
    whole: bool
    closed: bool


class BatchMasker:
    """`sees_penalties` says whether vLLM has applied a request's penalties to the logits that it hands over."""

    def __init__(self, config: VllmConfig, sees_penalties: bool) -> None:
        self._model, self._sees_penalties, self._clock = ServedModel(config), sees_penalties, Clock()
        self._allowances: WeakValueDictionary[ClientConstraint, Allowance] = WeakValueDictionary()
        # Draws follow from these, so that all the ranks of one model draw alike.
        self._seed, self._calls = config.model_config.seed or 0, 0

    def new_text(self, params: SamplingParams) -> Text | None:
        if (ticket := ticket_of(params)) is None:
            return None
        return Text(params, ticket, self._allowances.setdefault(ticket.constraint, Allowance()))

    def apply(self, logits: torch.Tensor, rows: list[Row]) -> None:
        """In place. The rows of one text are in the order of their positions."""
        self._calls, vocabulary = self._calls + 1, self._model.vocabulary
        for allowance, count in Counter(row.text.allowance for row in rows).items():
            allowance.refill(count)
        with self._clock.running():
            steps = [step for row in rows if (step := self._guarded_step(row, vocabulary))]
        for some in batched(steps, _ROWS_AT_ONCE, strict=False):
            try:
                self._mask(logits, some)
            except RuntimeError as error:  # such as a GPU that is out of memory
                for step in some:
                    step.row.text.fail(one_line(error))
        for row in rows:
            if row.text.failed:
                _force(logits[row.number], row.text.ticket.failed_token)

    def _mask(self, logits: torch.Tensor, steps: Sequence[_Step]) -> None:
        eos = list(self._model.vocabulary.eos)
        for step in steps:
            if step.whole and (stops := step.row.text.own_stops):  # the model may end the text on these too
                logits[step.row.number, eos[0]] = logits[step.row.number, [eos[0], *stops]].max()
        preferences = self._preferences(steps, logits)
        mask_in_place(logits, [step.mask for step in steps], [step.row.number for step in steps])
        for row, length, mask, _, whole, closed in steps:
            if (preferred := preferences.get(row.number)) is not None:
                row.text.preferred[length], closed = preferred, preferred not in mask
                if not closed and row.text.params.temperature:
                    _force(logits[row.number], preferred)  # the draw has been made, and must stand
            if whole and closed:
                logits[row.number, row.text.ticket.closed_token] = logits[row.number, eos].max()
                logits[row.number, eos] = -math.inf

    def _guarded_step(self, row: Row, vocabulary: Vocabulary) -> _Step | None:
        text, ticket = row.text, row.text.ticket
        if text.failed:
            return None
        try:
            text.matcher = text.matcher or self._clock.charge(
                Allowance(2 * ticket.trial_seconds),
                lambda: Matcher(ticket.constraint.compile(), vocabulary, ticket.budget),
            )
            return self._clock.charge(text.allowance, partial(self._step, row, text.matcher))
        except OutOfTime:
            text.fail("its constraint takes too long")
        except Exception as error:
            text.fail(one_line(error))
        return None

    def _step(self, row: Row, matcher: Matcher) -> _Step | None:
        """None for a row that vLLM will throw away: it follows a wrong draft, or the end of the text."""
        text = row.text
        if row.kept > matcher.length:
            return None
        if row.kept < matcher.length:
            matcher.rollback(matcher.length - row.kept)
            text.preferred = {length: token for length, token in text.preferred.items() if length <= row.kept}
        for token in row.new:
            if token == text.ticket.closed_token or (row.is_draft and not matcher.allows(token)):
                return None
            matcher.advance(token, text.preferred.pop(matcher.length, None))
        return _Step(row, matcher.length, matcher.mask, matcher.grammar_mask, matcher.whole, matcher.closed)

    def _preferences(self, steps: Sequence[_Step], logits: torch.Tensor) -> dict[int, int]:
        """By row, where the budget has a say: the token that the model takes under the grammar alone."""
        groups: dict[Settings, list[_Step]] = {}
        found: dict[int, int] = {}
        for step in steps:
            if not step.closed and step.mask.content != step.grammar_mask.content:
                if self._sees_penalties or not _has_penalties(step.row.text.params):
                    groups.setdefault(_settings(step.row.text.params), []).append(step)
                else:
                    found[step.row.number] = UNKNOWN_TOKEN
        for settings, group in groups.items():
            rows = [step.row.number for step in group]
            scores = logits[to_device(np.array(rows), logits.device)]
            mask_in_place(scores, [step.grammar_mask for step in group])
            if settings.greedy:
                tokens = scores.argmax(1)
            else:
                bounds = warped_log_probs(settings, scores).exp_().cumsum(1)
                draws = to_device(np.array([self._uniform(step) for step in group], np.float32), logits.device)
                tokens = torch.searchsorted(bounds, draws[:, None] * bounds[:, -1:], right=True)[:, 0]
            found.update(zip(rows, tokens.tolist(), strict=True))
        return found

    def _uniform(self, step: _Step) -> float:
        seed = step.row.text.params.seed
        key = [self._seed % 2**64, self._calls, step.row.number] if seed is None else [seed % 2**64, step.length]
        return np.random.default_rng(key).random(dtype=np.float32)


def _settings(params: SamplingParams) -> Settings:
    if not params.temperature:
        return Settings(greedy=True)
    return Settings(params.temperature, max(params.top_k, 0), params.top_p, min_p=params.min_p)


def _has_penalties(params: SamplingParams) -> bool:
    return bool(params.presence_penalty or params.frequency_penalty or params.repetition_penalty != 1)


def _force(logits: torch.Tensor, token: int) -> None:
    logits.fill_(-math.inf)[token] = 0
