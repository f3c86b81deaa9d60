"""llama.cpp's server on the loopback address, with a model in Q8_0 and a GBNF grammar."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, build_opener

import torch

from common.gguf_files import write_gguf
from common.peers import gbnf
from exprgen import Generator, Task
from exprgen.errors import ModelError
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.tasks.narrowing import narrow

MOST_SLOTS = 100
_open = build_opener(ProxyHandler({})).open


class Server(NamedTuple):
    url: str
    pid: int

    def complete(
        self, prompt: list[int], grammar: str, count: int, seed: int, settings: dict[str, Any]
    ) -> list[list[int]]:
        """The tokens of `count` outputs, which use the seeds from `seed` on."""
        request = {
            "prompt": prompt,
            "grammar": grammar,
            "samplers": ["temperature", "top_k", "top_p"],
            "n_cmpl": count,
            "n_predict": settings["max_new_tokens"],
            "seed": seed,
            "return_tokens": True,
            **{name: settings[name] for name in ("temperature", "top_k", "top_p")},
        }
        answer = json.load(_open(f"{self.url}/completion", json.dumps(request).encode(), timeout=600))
        return [each["tokens"] for each in (answer if isinstance(answer, list) else [answer])]

    def ready(self) -> bool:
        with suppress(OSError):
            return bool(_open(f"{self.url}/health", timeout=5))
        return False


@contextmanager
def serving(program: str, model: Model, tokenizer: Tokenizer, slots: int) -> Iterator[Server]:
    """Each slot holds 256 tokens and keeps its last prompt."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        write_gguf(model, tokenizer, path := Path(folder) / "model.gguf")
        options = {
            "-m": path,
            "--host": "127.0.0.1",
            "--port": port,
            "-np": slots,
            "-c": 256 * slots,
            "-t": torch.get_num_threads(),
        }
        command = [program, *(str(word) for option in options.items() for word in option), "--cache-ram", "0"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                server, deadline = Server(f"http://127.0.0.1:{port}", process.pid), time.monotonic() + 120
                while not server.ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise ModelError(f"{program} did not start")
                    time.sleep(0.2)
                yield server
            finally:
                process.kill()


class LlamaDecoder:
    def __init__(self, generator: Generator, server: Server) -> None:
        self.generator, self.pid, self.batch_size, self._server = generator, server.pid, 50, server

    def __call__(self, tasks: Sequence[Task], n: int, seed: int, settings: dict[str, Any]) -> list[list[int]]:
        def complete(job: tuple[int, tuple[Task, int]]) -> list[list[int]]:
            index, (task, count) = job
            prompt = self.generator.tokenizer.encode(self.generator.prompt(task))
            grammar = gbnf(narrow(task, self.generator.format))
            return self._server.complete(prompt, grammar, count, (seed * 1000 + index) * MOST_SLOTS, settings)

        jobs = [(task, min(self.batch_size, n - first)) for task in tasks for first in range(0, n, self.batch_size)]
        with ThreadPoolExecutor(max(1, self.batch_size // jobs[0][1])) as pool:
            return [tokens for part in pool.map(complete, enumerate(jobs)) for tokens in part]


@contextmanager
def llama_server(program: str, generator: Generator) -> Iterator[LlamaDecoder]:
    with serving(program, generator.model, generator.tokenizer, MOST_SLOTS) as server:
        yield LlamaDecoder(generator, server)
