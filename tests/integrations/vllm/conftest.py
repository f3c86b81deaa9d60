from importlib.util import find_spec

import pytest
from support import GPT2, tiny_decoder
from transformers import AutoTokenizer

collect_ignore_glob = [] if find_spec("vllm") else ["test_*.py"]


@pytest.fixture(scope="session")
def served_folder(tmp_path_factory):
    """Its heads are of a size that vLLM's kernels take, and it has more logits than tokens."""
    folder = tmp_path_factory.mktemp("served")
    tiny_decoder("llama", hidden_size=128, initializer_range=0.1).save_pretrained(folder)
    AutoTokenizer.from_pretrained(GPT2, chat_template="{{ messages[-1].content }}").save_pretrained(folder)
    return str(folder)
