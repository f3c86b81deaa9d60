"""The log-probability of given tokens under the sampled distribution, differentiable through the transformers model."""

from collections.abc import Sequence

import numpy as np
import torch

from exprgen.errors import SettingError
from exprgen.models.interfaces import Model
from exprgen.models.logits import logits_at
from exprgen.models.packing import pack
from exprgen.sampling.distribution import tabulate, warped_log_probs
from exprgen.sampling.sampler import Request
from exprgen.sampling.settings import Settings


def score(
    model: Model, requests: Sequence[Request], outputs: Sequence[Sequence[int]], settings: Settings, share: bool
) -> torch.Tensor:
    inputs, paths = pack(
        [[*request.prompt, *tokens[:-1]] for request, tokens in zip(requests, outputs, strict=True)], share
    )
    masks, places = [], []
    for (prompt, guide), tokens, path in zip(requests, outputs, paths, strict=True):
        masks += guide.along(tokens, settings.max_new_tokens)
        places.append(path[len(prompt) - 1 :])
    columns, allowed = tabulate(masks)
    drawn = np.concatenate(outputs)[:, None] == columns
    if not (drawn & allowed).any(1).all():
        raise SettingError(
            "a sample's tokens are not allowed by this generator's grammar; did another generator draw it?"
        )

    def on_device(array: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(array, device=model.device)

    distinct, repeats = np.unique(np.concatenate(places), return_inverse=True)
    logits = logits_at(model, on_device(distinct), **{name: on_device(value) for name, value in inputs.items()})
    # The rest is small and in float64, which Apple's GPUs lack.
    logits, taken = logits[:, on_device(columns)].cpu()[torch.from_numpy(repeats)], torch.from_numpy(drawn)
    steps = warped_log_probs(settings, logits.double().masked_fill(torch.from_numpy(~allowed), -torch.inf), taken)[
        taken
    ]
    return torch.stack([text.sum() for text in steps.split(list(map(len, outputs)))]).float().to(model.device)
