"""vLLM offline and as a server on the loopback address, each as a function from requests to answers."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from common.vllm_peer import ENVIRONMENT
from exprgen.errors import ModelError

Request = dict[str, Any]  # the body of a request to /v1/completions


class Answer(NamedTuple):
    text: str
    tokens: int
    finish_reason: str
    stop_reason: int | str | None


class Offline:
    def __init__(self, model: str, **options: Any) -> None:
        os.environ.update(ENVIRONMENT)
        from vllm import LLM

        self.llm = LLM(model, **options)

    def complete(self, requests: list[Request]) -> list[list[Answer]]:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        def params(prompt: str, vllm_xargs: Any = None, structured_outputs: Any = None, **more: Any) -> SamplingParams:
            own = structured_outputs and StructuredOutputsParams(**structured_outputs)
            return SamplingParams(extra_args=vllm_xargs, structured_outputs=own, **more)

        prompts = [request["prompt"] for request in requests]
        results = self.llm.generate(prompts, [params(**request) for request in requests], use_tqdm=False)
        return [
            [Answer(each.text, len(each.token_ids), each.finish_reason, each.stop_reason) for each in result.outputs]
            for result in results
        ]


class Server(NamedTuple):
    port: int
    pid: int

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=600)

    def post(self, request: Request, path: str = "/v1/completions") -> tuple[int, Any]:
        """The status and the body."""
        connection = self.connect()
        try:
            connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def complete(self, requests: list[Request]) -> list[list[Answer]]:
        """All at once."""

        def answers(request: Request) -> list[Answer]:
            status, body = self.post(request | {"return_token_ids": True})
            if status != 200:
                raise ModelError(f"vLLM answered {status}: {body}")
            return [
                Answer(each["text"], len(each["token_ids"]), each["finish_reason"], each["stop_reason"])
                for each in body["choices"]
            ]

        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(answers, requests))


@contextmanager
def serving(model: str, **options: Any) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # What `vllm serve` runs. That command itself fails in a build whose package has another name.
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    for name, value in (options | {"model": model, "host": "127.0.0.1", "port": port}).items():
        flag = "--" + name.replace("_", "-")
        command += [] if value is False else [flag] if value is True else [f"{flag}={value}"]
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | ENVIRONMENT) as process,
    ):
        try:
            server = Server(port, process.pid)
            while not _is_ready(server):
                if process.poll() is not None:
                    log.seek(0)
                    raise ModelError(f"vLLM stopped: {''.join([line for line in log if 'Error' in line][:1]).strip()}")
                time.sleep(0.5)
            yield server
        finally:
            process.terminate()


def _is_ready(server: Server) -> bool:
    connection = server.connect()
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()
