"""What one forward pass is given."""

from typing import NamedTuple

import torch
from torch.nn import functional


class Step(NamedTuple):
    """The T tokens of one forward pass. Padding is all zeros."""

    tokens: torch.Tensor  # [T]
    positions: torch.Tensor  # [T]
    slots: torch.Tensor  # [T], where their keys and values go
    paths: torch.Tensor  # [T, depth], the slots of each token's ancestors and its own, by position, then zeros
    wanted: torch.Tensor  # the tokens whose logits are needed

    def padded(self, rows: int, depth: int, wanted: int) -> Step:
        extra = rows - len(self.tokens)
        tokens, positions, slots = (functional.pad(part, (0, extra)) for part in self[:3])
        paths = functional.pad(self.paths, (0, depth - self.paths.shape[1], 0, extra))
        return Step(tokens, positions, slots, paths, functional.pad(self.wanted, (0, wanted - len(self.wanted))))

    def flat(self) -> torch.Tensor:
        """All parts in one tensor, which reaches a device in one copy."""
        return torch.cat([part.flatten().int() for part in self])

    def laid_over(self, flat: torch.Tensor) -> Step:
        """A step of these shapes, whose parts are views of `flat`."""
        pieces = flat.split([part.numel() for part in self])
        return Step(*(piece.view(part.shape) for piece, part in zip(pieces, self, strict=True)))

    def visible(self, window: int | None) -> torch.Tensor:
        """The paths, with zeros for the ancestors that a sliding window has left behind."""
        depth = self.paths.shape[1]
        if window is None or window >= depth:
            return self.paths
        return self.paths * (torch.arange(depth, device=self.paths.device) > self.positions[:, None] - window)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
