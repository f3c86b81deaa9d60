"""What admission hands to the engine. It travels in the request's extra arguments, in place of the client's own."""

import threading
from typing import NamedTuple

from vllm import SamplingParams

from exprgen.integrations.serving.client_constraint import ClientConstraint, opts_in

_KEY = "exprgen_ticket"

# Set where every request passes admission, which refuses one that brings a ticket of its own. Elsewhere none counts.
ADMISSION_RUNS = threading.Event()


class Ticket(NamedTuple):
    constraint: ClientConstraint
    budget: int
    trial_seconds: float
    # A processor can tell vLLM nothing but a token, so these end a request in place of EOS.
    closed_token: int
    failed_token: int


def attach(ticket: Ticket, params: SamplingParams) -> None:
    others = {name: value for name, value in params.extra_args.items() if not opts_in([name])}
    params.extra_args = others | {_KEY: ticket}


def ticket_of(params: SamplingParams) -> Ticket | None:
    if not (params.extra_args and _KEY in params.extra_args and ADMISSION_RUNS.is_set()):
        return None
    (kind, text, options), *numbers = params.extra_args[_KEY]  # between processes, every tuple becomes a list
    return Ticket(ClientConstraint(kind, text, tuple(map(tuple, options))), *numbers)
