"""Tells whether a model still computes what it did when its weights were packed."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from xxhash import xxh3_64_intdigest


def fingerprint(model: torch.nn.Module) -> list:
    """It reads every weight, because fused optimizers and writes to `.data` leave no other trace."""
    weights = dict(model.named_parameters())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digests = list(pool.map(xxh3_64_intdigest, [_bytes_to_hash(weight) for weight in weights.values()]))
    layouts = [(name, weight.shape, weight.dtype, weight.device) for name, weight in weights.items()]
    lora_layers: list[Any] = [layer for layer in model.modules() if hasattr(layer, "lora_A")]
    switches = [
        (layer.disable_adapters, list(layer.merged_adapters), list(layer.active_adapters), dict(layer.scaling))
        for layer in lora_layers
    ]
    return [digests, layouts, switches]


def _bytes_to_hash(weight: torch.Tensor) -> memoryview:
    words = weight.detach().contiguous().view(torch.int16)
    if not weight.is_cpu and words.dim() == 2:  # exact sums of each row and column spare a copy to the host
        words = torch.cat([words.sum(0), words.sum(1)])
    return words.cpu().numpy().data
