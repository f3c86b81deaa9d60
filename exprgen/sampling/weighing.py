"""From a pass's logits to each row's `Choices`. A narrow mask needs only its own logits, and a wide one needs all."""

import math
from collections.abc import Callable

import numpy as np
import torch

from exprgen.engine.guide import narrowed_rows
from exprgen.models.devices import start_download, to_device
from exprgen.sampling.choices import BLOCK, Choices, Picks
from exprgen.sampling.distribution import warped_log_probs
from exprgen.sampling.masking import mask_in_place
from exprgen.sampling.settings import Settings
from exprgen.sampling.states import MaskPair, renumbered

_NARROW_UP_TO = BLOCK
_TIES = 4  # how many tokens past the k-th may tie with it
_LONGEST_SHORTLIST = BLOCK // 2

LogitsOf = Callable[[np.ndarray, np.ndarray | None], torch.Tensor]  # for some rows, and for some tokens or all


class Weighing:
    """Making one starts the device's work, and `tables` waits for it.

    Each row has the masks `pairs[kinds[row]]`. `texts` has each row's tokens so far, and -1 for padding; only a
    repetition penalty needs it.
    """

    def __init__(
        self,
        settings: Settings,
        pairs: list[MaskPair],
        kinds: np.ndarray,
        logits_of: LogitsOf,
        texts: np.ndarray | None = None,
    ) -> None:
        self._settings, self._pairs, self._kinds = settings, pairs, kinds
        self._logits_of, self._texts = logits_of, texts
        is_wide = np.array([len(free.tokens) > _NARROW_UP_TO for _, free in pairs])[kinds]
        parts = (np.flatnonzero(~is_wide), self._start_narrow), (np.flatnonzero(is_wide), self._start_wide)
        self._started = [(rows, start(rows)) for rows, start in parts if len(rows)]
        self._tables: list[tuple[np.ndarray, Choices]] = []

    def tables(self) -> list[tuple[np.ndarray, Choices]]:
        """Each with the rows that it is for."""
        if self._started:
            self._tables, self._started = [(rows, finish()) for rows, finish in self._started], []
        return self._tables

    def draw(self, rows: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> Picks:
        """A token for each key, whose text is in that row and has that many tokens."""
        if len(tables := self.tables()) == 1:
            return tables[0][1].draw(rows, keys, lengths)
        picks = Picks(*(np.empty(len(rows), dtype) for dtype in (int, float, float, bool)))
        for own_rows, choices in tables:
            places = np.minimum(own_rows.searchsorted(rows), len(own_rows) - 1)
            if (own := own_rows[places] == rows).any():
                for column, part in zip(picks, choices.draw(places[own], keys[own], lengths[own]), strict=True):
                    column[own] = part
        return picks

    def _start_narrow(self, rows: np.ndarray) -> Callable[[], Choices]:
        distinct, kinds = renumbered(self._kinds[rows])
        pairs = [self._pairs[kind] for kind in distinct.tolist()]
        lengths = np.array([len(free.tokens) for _, free in pairs])
        in_grammar = np.arange(lengths.max()) < lengths[:, None]  # [pairs, columns]
        tokens, in_budget = np.zeros(in_grammar.shape, dtype=int), in_grammar
        tokens[in_grammar] = np.concatenate([free.tokens for _, free in pairs])
        if narrowed := narrowed_rows(*zip(*pairs, strict=True)):
            in_budget = in_grammar.copy()
            for kind in narrowed:
                in_budget[kind] &= np.isin(tokens[kind], pairs[kind][0].tokens)
        union, columns = np.unique(tokens, return_inverse=True)
        download = start_download(self._penalized(self._logits_of(rows, union), rows, union))

        def finish() -> Choices:
            logits = download().gather(1, torch.from_numpy(columns.take(kinds, 0))).double()
            masks = [in_budget, in_grammar] if narrowed else [in_grammar]
            scores = [logits + torch.from_numpy(np.where(flags, 0, -math.inf).take(kinds, 0)) for flags in masks]
            return self._choices(tokens.take(kinds, 0), [warped_log_probs(self._settings, each) for each in scores])

        return finish

    @torch.inference_mode()
    def _start_wide(self, rows: np.ndarray) -> Callable[[], Choices]:
        """The whole vocabulary stays in float32 and is never sorted. Where it can be, it is cut to a shortlist."""
        settings = self._settings
        masks, free_masks = zip(*(self._pairs[kind] for kind in self._kinds[rows].tolist()), strict=True)
        scores = [mask_in_place(self._penalized(self._logits_of(rows, None), rows, None), free_masks)]
        if narrowed_rows(masks, free_masks):
            scores.insert(0, mask_in_place(scores[0].clone(), masks))
        size = 1 if settings.greedy else (settings.top_k or math.inf) + _TIES
        if size > _LONGEST_SHORTLIST:
            whole = [start_download(warped_log_probs(settings, each)) for each in scores]
            tokens = np.broadcast_to(np.arange(scores[0].shape[1]), scores[0].shape)
            return lambda: self._choices(tokens, [download() for download in whole])

        best = [each.argmax(1, True) if settings.greedy else each.topk(int(size), sorted=False)[1] for each in scores]
        shortlist = torch.cat(best, 1).sort().values
        repeated = shortlist.diff(prepend=shortlist[:, :1] - 1) == 0
        if settings.greedy:  # its log-probability is still of the whole mask
            scores = [each.log_softmax(1) for each in scores]
        listed = start_download(shortlist)
        downloads = [start_download(each.gather(1, shortlist).masked_fill(repeated, -math.inf)) for each in scores]

        def finish() -> Choices:
            parts = [download().double() for download in downloads]
            warped = parts if settings.greedy else [warped_log_probs(settings, part) for part in parts]
            return self._choices(listed().numpy(), warped)

        return finish

    def _choices(self, tokens: np.ndarray, log_probs: list[torch.Tensor]) -> Choices:
        """`log_probs` are under the budget's mask and then under the grammar's, or are one table for both."""
        tables = [table.numpy() for table in log_probs]
        return Choices(tokens, tables[0], tables[-1], self._settings.greedy)

    @torch.inference_mode()
    def _penalized(self, logits: torch.Tensor, rows: np.ndarray, tokens: np.ndarray | None) -> torch.Tensor:
        if self._texts is None:
            return logits
        texts, penalty = self._texts[rows], self._settings.repetition_penalty
        own_rows, positions = np.nonzero(texts >= 0 if tokens is None else np.isin(texts, tokens))
        repeated = texts[own_rows, positions]
        columns = repeated if tokens is None else tokens.searchsorted(repeated)
        places = to_device(own_rows, logits.device), to_device(columns, logits.device)
        scores = logits[places]
        logits[places] = torch.where(scores < 0, scores * penalty, scores / penalty)
        return logits
