"""Lays token sequences out as a tree, so that the model reads a shared prefix once and hardly any padding."""

from collections.abc import Sequence

import numpy as np
import torch

from exprgen.models.interfaces import Model

SEQUENCES_PER_PACK = 8  # attention within a pack is dense, so its cost grows with the square of this


def pack(sequences: Sequence[Sequence[int]], share: bool = True) -> tuple[dict[str, torch.Tensor], list[np.ndarray]]:
    """The model's inputs and, for each sequence, the flat position of each of its tokens in them.

    Without `share`, every sequence has a row to itself and the inputs suit any causal model.
    """
    order = np.array(sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])))
    groups = np.array_split(order, -(-len(order) // (SEQUENCES_PER_PACK if share else 1)))
    paths: dict[int, tuple[int, list[int]]] = {}
    width = 0
    for row, group in enumerate(groups):
        columns: dict[tuple[int, int], int] = {}
        for index in group.tolist():
            path = [-1]
            for token in sequences[index]:
                path.append(columns.setdefault((path[-1], token), len(columns)))
            paths[index] = row, path[1:]
        width = max(width, len(columns))
    width += -width % 16  # few distinct shapes, so that the matrix kernels built for them are reused

    tokens, positions = np.zeros((2, len(groups), width), dtype=np.int64)
    visible = np.tile(np.eye(width, dtype=bool), (len(groups) * share, 1, 1))
    for index, (row, path) in paths.items():
        tokens[row, path] = sequences[index]
        positions[row, path] = range(len(path))
        if share:
            visible[row][np.ix_(path, path)] = np.tri(len(path), dtype=bool)
    inputs = {"input_ids": torch.from_numpy(tokens)}
    if share:
        inputs |= {"position_ids": torch.from_numpy(positions), "attention_mask": torch.from_numpy(visible)[:, None]}
    return inputs, [paths[index][0] * width + np.array(paths[index][1]) for index in range(len(sequences))]


@torch.no_grad()
def reads_trees(model: Model) -> bool:
    """Whether the model obeys a tree's mask and positions. Recurrent layers and ALiBi do not, and no flag says so."""
    outputs = []
    for share in (False, True):
        inputs, places = pack([[1, 2, 3, 4], [1, 5, 6]], share)
        try:
            logits = model(**{name: value.to(model.device) for name, value in inputs.items()}, use_cache=False).logits
        except RuntimeError, TypeError, ValueError:
            return False
        outputs.append(logits.flatten(0, 1)[places[1]].float().log_softmax(-1))
    return torch.allclose(outputs[0], outputs[1], atol=1e-3)
