"""The logits processor that vLLM loads. One class has both of its interfaces, since both load the same entry point."""

from typing import TYPE_CHECKING

import torch
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor, LogitsProcRequestState

from exprgen.errors import SettingError
from exprgen.integrations.serving.client_constraint import opts_in
from exprgen.integrations.vllm.batch import BatchMasker, Row, Text
from exprgen.integrations.vllm.ticket import ADMISSION_RUNS

if TYPE_CHECKING:
    from vllm.v1.sample.logits_processor import BatchUpdate


class ConstraintProcessor(LogitsProcessor):
    """The older model runner passes a device, and the newer one the state of its requests."""

    def __init__(
        self, config: VllmConfig, states: torch.device | LogitsProcRequestState, pins_memory: bool = False
    ) -> None:
        self._masker = BatchMasker(config, sees_penalties=isinstance(states, LogitsProcRequestState))
        self._states: LogitsProcRequestState = states
        self._by_slot: dict[int, Text] = {}
        self._by_row: dict[int, tuple[Text, list[int]]] = {}  # with the list to which vLLM adds its tokens

    @classmethod
    def validate_params(cls, params: SamplingParams) -> None:
        if opts_in(params.extra_args) and not ADMISSION_RUNS.is_set():
            raise SettingError("exprgen: this server has not loaded the plug-in; add exprgen to VLLM_PLUGINS")

    def apply(self, logits: torch.Tensor, context: LogitsContext | None = None) -> torch.Tensor:
        if rows := self._rows_from_lists() if context is None else self._rows_from_device(context):
            self._masker.apply(logits, rows)
        return logits

    # The older interface keeps requests by their row, and tells of every move.

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, update: BatchUpdate | None) -> None:
        from vllm.v1.sample.logits_processor import process_dict_updates  # later versions have only the newer one

        def new_entry(params: SamplingParams, prompt: object, tokens: list[int]) -> tuple[Text, list[int]] | None:
            text = self._masker.new_text(params)
            return None if text is None else (text, tokens)

        process_dict_updates(self._by_row, update, new_entry)

    def _rows_from_lists(self) -> list[Row]:
        return [
            Row(index, text, min(text.length, len(tokens)), tokens[text.length :])
            for index, (text, tokens) in self._by_row.items()
        ]

    # The newer interface keeps requests by a slot, never tells when one has gone, and has their tokens on the device.

    def add_request(self, slot: int, params: SamplingParams) -> bool:
        self._by_slot.pop(slot, None)
        if text := self._masker.new_text(params):
            self._by_slot[slot] = text
        return text is not None

    def _rows_from_device(self, context: LogitsContext) -> list[Row]:
        if not self._by_slot or self._by_slot.keys().isdisjoint(context.idx_mapping_np.tolist()):
            return []
        columns = context.expanded_idx_mapping, context.expanded_local_pos, context.pos, context.input_ids
        fed = torch.stack([column.long() for column in columns], 1).tolist()  # the one wait for the device
        rows = []
        for index, (slot, draft_number, position, token) in enumerate(fed):
            if (text := self._by_slot.get(slot)) is None:
                continue
            prompt_length = int(self._states.prompt_len.np[slot])
            before = position - prompt_length  # the tokens of the text before the one that was fed
            if before == -1:
                rows.append(Row(index, text, 0, []))
            elif before > text.length and not draft_number and not text.failed:  # it is back after a preemption
                missed = self._states.all_token_ids.gpu[slot, prompt_length + text.length : position].tolist()
                rows.append(Row(index, text, text.length, [*missed, token]))
            elif before >= 0:
                rows.append(Row(index, text, before, [token], is_draft=draft_number > 0))
        return rows
