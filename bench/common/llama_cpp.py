"""llama.cpp's server on the loopback address, with a merged GPT-2 in Q8_0 and a GBNF grammar."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, build_opener

import torch

from common.peers import gbnf
from exprgen import Generator, Task
from exprgen.errors import ModelError
from exprgen.tasks.narrowing import narrow

MOST_SLOTS = 100
_BLOCK_NAMES = {
    "ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output",
    "ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
}  # fmt: skip
_open = build_opener(ProxyHandler({})).open


class LlamaDecoder:
    def __init__(self, generator: Generator, port: int, pid: int) -> None:
        self.generator, self.pid, self.batch_size, self._url = generator, pid, 50, f"http://127.0.0.1:{port}"

    def __call__(self, tasks: Sequence[Task], n: int, seed: int, settings: dict[str, Any]) -> list[list[int]]:
        def complete(job: tuple[int, tuple[Task, int]]) -> list[list[int]]:
            index, (task, count) = job
            request = {
                "prompt": self.generator.tokenizer.encode(self.generator.prompt(task)),
                "grammar": gbnf(narrow(task, self.generator.format)),
                "samplers": ["temperature", "top_k", "top_p"],
                "n_cmpl": count,
                "n_predict": settings["max_new_tokens"],
                "seed": (seed * 1000 + index) * MOST_SLOTS,
                "return_tokens": True,
                **{name: settings[name] for name in ("temperature", "top_k", "top_p")},
            }
            answer = json.load(_open(f"{self._url}/completion", json.dumps(request).encode(), timeout=600))
            return [each["tokens"] for each in (answer if isinstance(answer, list) else [answer])]

        jobs = [(task, min(self.batch_size, n - first)) for task in tasks for first in range(0, n, self.batch_size)]
        with ThreadPoolExecutor(max(1, self.batch_size // jobs[0][1])) as pool:
            return [tokens for part in pool.map(complete, enumerate(jobs)) for tokens in part]

    def ready(self) -> bool:
        with suppress(OSError):
            return bool(_open(f"{self._url}/health", timeout=5))
        return False


@contextmanager
def llama_server(program: str, generator: Generator) -> Iterator[LlamaDecoder]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        _write_gguf(generator, path := Path(folder) / "model.gguf")
        options = {
            "-m": path,
            "--host": "127.0.0.1",
            "--port": port,
            "-np": MOST_SLOTS,
            "-c": 256 * MOST_SLOTS,
            "-t": torch.get_num_threads(),
        }
        command = [program, *(str(word) for option in options.items() for word in option), "--cache-ram", "0"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                decoder, deadline = LlamaDecoder(generator, port, server.pid), time.monotonic() + 120
                while not decoder.ready():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise ModelError(f"{program} did not start")
                    time.sleep(0.2)
                yield decoder
            finally:
                server.kill()


def _write_gguf(generator: Generator, path: Path) -> None:
    import gguf

    config, tokenizer, body = generator.model.config, generator.tokenizer, generator.model.transformer
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    modules = {"token_embd": body.wte, "position_embd": body.wpe, "output_norm": body.ln_f}
    modules |= {
        f"blk.{index}.{new}": block.get_submodule(old)
        for index, block in enumerate(body.h)
        for old, new in _BLOCK_NAMES.items()
    }
    for name, module in modules.items():
        for kind, parameter in module.named_parameters():
            values = parameter.detach().float().cpu()
            values = (values.t() if name.startswith("blk") else values).contiguous().numpy()
            precision = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 and name != "position_embd" else "F32"]
            writer.add_tensor(f"{name}.{kind}", gguf.quantize(values, precision), raw_dtype=precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
