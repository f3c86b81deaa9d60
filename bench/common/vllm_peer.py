"""vLLM in a process of its own, which stays on the loopback address and reports no usage."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch

from exprgen.errors import ModelError

ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


@contextmanager
def vllm_engine(python: str, model: str, device: torch.device) -> Iterator[tuple[Callable[..., list[list[int]]], int]]:
    """A function from the worker's request fields to the tokens of each output, and the worker's process id."""
    options = {
        "model": model,
        "dtype": "float32",
        "enforce_eager": device.type == "cpu",
        "enable_prefix_caching": True,
        "generation_config": "vllm",
    }
    # -P keeps the modules beside the worker from hiding packages of the same name.
    command = [python, "-P", str(Path(__file__).with_name("vllm_worker.py")), json.dumps(options)]
    pipe, environment = subprocess.PIPE, os.environ | ENVIRONMENT
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True) as worker,
    ):

        def answer() -> Any:
            if worker.stdout and (line := worker.stdout.readline()):
                return json.loads(line)
            log.seek(0)
            raise ModelError(f"vLLM stopped: {''.join([line for line in log if 'Error' in line][:1]).strip()}")

        def ask(**request: Any) -> list[list[int]]:
            print(json.dumps(request), file=worker.stdin, flush=True)
            return answer()

        answer()
        yield ask, worker.pid
