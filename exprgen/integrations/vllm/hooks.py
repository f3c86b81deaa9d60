"""Wraps a few of vLLM's functions, for what its interface for logits processors cannot do.

That interface checks a request without the tokenizer or the prompt, on the server's event loop, and it has no way to
fail a running request. For a request that does not opt in, each wrapper only passes the call on.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from vllm import SamplingParams, envs
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionRequest
from vllm.entrypoints.speech_to_text.translation.protocol import TranslationRequest
from vllm.exceptions import VLLMValidationError
from vllm.v1.core.sched import scheduler
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.request import Request, RequestStatus

from exprgen.errors import ExprgenError, SettingError
from exprgen.integrations.serving.client_constraint import opts_in
from exprgen.integrations.vllm.admission import Admission
from exprgen.integrations.vllm.ticket import ADMISSION_RUNS, ticket_of

_lock = threading.Lock()


@cache  # vLLM may load its plug-ins more than once
def install() -> None:
    InputProcessor.process_inputs = _admitting(InputProcessor.process_inputs)
    AsyncLLM.add_request = _awaiting_trial(AsyncLLM.add_request)
    scheduler.check_stop = _naming_signals(scheduler.check_stop)
    for kind in (ChatCompletionRequest, CompletionRequest, TranscriptionRequest, TranslationRequest):
        kind.to_beam_search_params = _refusing(kind.to_beam_search_params, "beam search, which runs no processor")
    ResponsesRequest.to_sampling_params = _refusing(
        ResponsesRequest.to_sampling_params, "the Responses API, which cannot say that a text was closed"
    )
    if not getattr(envs, "VLLM_USE_RUST_FRONTEND", False):
        ADMISSION_RUNS.set()


def _admitting(process_inputs: Callable) -> Callable:
    @wraps(process_inputs)
    def admit(self: InputProcessor, request_id: str, prompt: Any, params: Any, *more: Any, **options: Any) -> Any:
        if not _is_ours(params):
            return process_inputs(self, request_id, prompt, params, *more, **options)
        with _as_refusal():
            if options.get("resumable"):
                raise SettingError("a constraint cannot be used with streaming input")
            return _admission_of(self).admit(
                params, lambda own: process_inputs(self, request_id, prompt, own, *more, **options)
            )

    return admit


def _awaiting_trial(add_request: Callable) -> Callable:
    @wraps(add_request)
    async def add(self: AsyncLLM, request_id: str, prompt: Any, params: Any, *more: Any, **options: Any) -> Any:
        if _is_ours(params):
            with _as_refusal():
                await _admission_of(self.input_processor).prepare(params)
        return await add_request(self, request_id, prompt, params, *more, **options)

    return add


def _naming_signals(check_stop: Callable) -> Callable:
    @wraps(check_stop)
    def check(request: Request, *more: Any) -> bool:
        stopped = check_stop(request, *more)
        if not (request.sampling_params.extra_args and _is_ours(request.sampling_params)):
            return stopped
        ticket = ticket_of(request.sampling_params)
        if ticket and not stopped:
            return False
        # With no ticket, no mask was applied. And a text under the mask is never cut off, so something undid it.
        if not ticket or request.status != RequestStatus.FINISHED_STOPPED or request.stop_reason == ticket.failed_token:
            request.stop_reason, request.status = "exprgen_failed", RequestStatus.FINISHED_ERROR
        else:  # vLLM would give the id of every EOS but the first
            request.stop_reason = "exprgen_closed" if request.stop_reason == ticket.closed_token else None
        return True

    return check


def _refusing(make_params: Callable, feature: str) -> Callable:
    @wraps(make_params)
    def make(request: Any, *more: Any, **options: Any) -> Any:
        if opts_in(request.vllm_xargs):
            raise VLLMValidationError(f"exprgen: a constraint cannot be used with {feature}")
        return make_params(request, *more, **options)

    return make


def _is_ours(params: object) -> bool:
    return isinstance(params, SamplingParams) and opts_in(params.extra_args)


def _admission_of(processor: InputProcessor) -> Admission:
    with _lock:
        if "_exprgen_admission" not in vars(processor):
            processor._exprgen_admission = Admission(processor.vllm_config)
        return processor._exprgen_admission


@contextmanager
def _as_refusal() -> Iterator[None]:
    """vLLM answers this error with status 400."""
    try:
        yield
    except ExprgenError as error:
        raise VLLMValidationError(f"exprgen: {error}") from None
