"""What the processor learns by watching a generate() call: what the model would have taken, and when a call fails."""

import numpy as np
import torch

from exprgen.engine.decoding import UNKNOWN_TOKEN, Decoding
from exprgen.errors import SettingError
from exprgen.integrations.running_call import GenerateCall, Processor, peek_draw
from exprgen.sampling.masking import Masker


class Watcher:
    """It copies the settings that it needs, for holding `call.config` would keep the call alive."""

    def __init__(
        self, call: GenerateCall, processor: Processor, decoding: Decoding, masker: Masker, check_beams: bool
    ) -> None:
        config = call.config
        self.decoding, self._masker, self._warpers = decoding, masker, call.warpers_after(processor)
        if self._warpers is None and processor in call.processors:  # a later processor could undo the mask
            call.processors.append(lambda input_ids, scores: masker(scores, decoding.masks()))
        if call.may_stop_early and config.num_beams > 1:  # a beam that was stopped looks like one that ended
            decoding.disturbed_beams.update(range(decoding.groups))
        self._samples, self._beams, self._drafts = config.do_sample, config.num_beams, call.drafts
        self._pad, self._texts_wanted = config.pad_token_id, config.num_return_sequences
        self._forced_eos_at = None if config.forced_eos_token_id is None else config.max_length - 1
        # Beam search makes up for missing texts with copies, but under these settings with rows that are no text.
        fills_with_junk = self._beams > 1 and self._texts_wanted > 1 and (self._samples or config.length_penalty <= 0)
        self._texts_found = dict.fromkeys(range(decoding.groups), 0) if check_beams and fills_with_junk else {}

    def preferences(self, rows: list[int], scores: torch.Tensor) -> list[int]:
        """The token that each of these rows would take under the grammar alone."""
        decoding = self.decoding
        if self._beams > 1:  # one beam's loss can change which of the others win
            decoding.disturbed_beams.update(decoding.group_of(row, len(scores)) for row in rows)
        if self._beams > 1 or self._warpers is None or (self._drafts and self._samples):
            return [UNKNOWN_TOKEN] * len(rows)
        unbudgeted = self._warped(self._masker(scores[rows], [decoding.prefixes[row].grammar_mask for row in rows]))
        if not self._samples:
            return unbudgeted.argmax(1).tolist()
        # In the batch's own shape, so that each row meets the random numbers that it is about to meet in generate().
        probabilities = torch.ones_like(scores)
        probabilities[rows] = unbudgeted.softmax(1)
        return peek_draw(probabilities)[rows].tolist()

    def mark_stopped_rows(self, call: GenerateCall) -> None:
        """generate() can give a row an EOS that the model did not choose: as padding, or at the length limit."""
        prefixes, stopped = self.decoding.prefixes, []
        if self.decoding.rows.shape[1] == self._forced_eos_at:
            stopped = [prefix for prefix in prefixes if prefix.grammar_mask.only is None]
        elif call.may_stop_early and call.rows_going is not None and len(call.rows_going) == len(prefixes):
            stopped = [prefix for prefix, going in zip(prefixes, call.rows_going.tolist(), strict=True) if not going]
        for prefix in stopped:
            prefix.preferred = UNKNOWN_TOKEN

    def check(self, masked: torch.Tensor) -> None:
        """Raises where the call is bound to return a text that is not valid."""
        decoding = self.decoding
        if self._beams == 1 and not self._drafts:  # beams and drafts may leave the grammar; they are dropped later
            for row, prefix in enumerate(decoding.prefixes):
                if not prefix.finished and not prefix.alive and decoding.rows[row, -1] != self._pad:
                    raise SettingError("generate() took a token that the grammar forbids; something undid the mask")
        for group in list(self._texts_found):
            self._count_texts(group, masked)

    def _count_texts(self, group: int, masked: torch.Tensor) -> None:
        """While the beams have fewer ways to go on than texts are wanted, the search follows them all."""
        rows = range(group * self._beams, (group + 1) * self._beams)
        live = {prefix: row for row in rows if (prefix := self.decoding.prefixes[row]).alive}
        tokens = self._warped(masked[list(live.values())]).softmax(1).nonzero()[:, 1].cpu().numpy()
        ending = int(np.isin(tokens, self.decoding.prefixes[0].guide.vocabulary.eos).sum())
        found = self._texts_found[group] + len(tokens)
        self._texts_found[group] += ending
        if found >= self._texts_wanted:
            del self._texts_found[group]
        elif ending == len(tokens):
            raise SettingError(
                f"beam search found {found} of the {self._texts_wanted} texts in num_return_sequences, and would "
                "fill up with invalid rows; ask for fewer, or use exprgen.generate"
            )

    def _warped(self, scores: torch.Tensor) -> torch.Tensor:
        for warper in self._warpers or ():
            scores = warper(scores[:, :0], scores)  # they do not read the tokens
        return scores
