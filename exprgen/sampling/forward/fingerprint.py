"""Tells whether a model still computes what it did when its weights were packed."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from xxhash import xxh3_64_intdigest

from exprgen.models.interfaces import Model


class Fingerprint(NamedTuple):
    structure: list  # what an optimizer's step leaves alone
    values: list


def fingerprint(model: Model) -> Fingerprint:
    """It reads every weight, because fused optimizers and writes to `.data` leave no other trace."""
    modules: list[Any] = list(model.modules())
    owned = (tensor for module in modules for tensor in (*module._parameters.values(), *module._buffers.values()))
    tensors = list({id(tensor): tensor for tensor in owned if tensor is not None}.values())  # tied weights count once
    hashed = [tensor for tensor in tensors if tensor.is_cpu]
    if summaries := [part for tensor in tensors if not tensor.is_cpu for part in _summaries(tensor)]:
        hashed.append(torch.cat(summaries).cpu())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digests = list(pool.map(xxh3_64_intdigest, (_bytes(tensor).numpy().data for tensor in hashed)))
    layouts = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    switches = [
        (layer.disable_adapters, list(layer.merged_adapters), list(layer.active_adapters), dict(layer.scaling))
        for layer in modules
        if "lora_A" in layer._modules
    ]
    # The runner reads some weights where they lie, so a weight that has moved counts as changed.
    addresses = [tensor.data_ptr() for tensor in tensors]
    return Fingerprint([layouts, list(map(_options, modules)), model.config.to_dict()], [digests, addresses, switches])


def _options(module: torch.nn.Module) -> list:
    """Such as a norm's epsilon, or an attention's window."""
    public = (value for name, value in vars(module).items() if name[0] != "_" and name != "training")
    return [type(module), *(value for value in public if isinstance(value, int | float | str))]


def _summaries(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Exact sums of each row and column spare a copy of a matrix to the host."""
    if tensor.dim() != 2 or tensor.shape[1] * tensor.itemsize % 8 or tensor.storage_offset() * tensor.itemsize % 8:
        return [_bytes(tensor)]
    words = tensor.detach().contiguous().view(torch.int64)  # a narrower type would be copied before it is summed
    return [words.sum(0).view(torch.uint8), words.sum(1).view(torch.uint8)]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().reshape(-1).view(torch.uint8)
