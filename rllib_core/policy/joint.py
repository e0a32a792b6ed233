"""The distribution over a whole action space: independent leaves, and the action mask."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from policyline.rllib_core.batch.rows import Columns
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.distributions import Categorical, Distribution
from policyline.rllib_core.policy.spaces import MASK, Leaf


def _split(tensor: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
    return [tensor] if len(widths) == 1 else tensor.split(list(widths), 1)


def join(parts: Sequence[Tensor]) -> Tensor:
    """[B, n] tensors side by side."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


class JointDistribution(nn.Module):
    """Parameters are those of the leaves side by side. Noise has all Gumbel columns, then all normal ones."""

    def __init__(self, parts: Sequence[Distribution], mask: Leaf | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(parts)
        self.parts: list[Any] = list(parts)
        self.inputs = sum(part.inputs for part in parts)
        self.noise_layout = sum(part.gumbels for part in parts), sum(part.normals for part in parts)
        self.mask_sizes = [part.mask_size for part in parts if isinstance(part, Categorical)] if mask else []
        if mask and mask.size != sum(self.mask_sizes):
            raise InputError(f"{MASK} has {mask.size} entries, but there are {sum(self.mask_sizes)} discrete choices")

    def parameterize(self, outputs: Tensor, obs: Columns) -> Tensor:
        masks = iter(_split(obs[MASK].flatten(1), self.mask_sizes) if self.mask_sizes else ())
        pieces = []
        for part, own in zip(self.parts, _split(outputs, [part.inputs for part in self.parts]), strict=True):
            piece = part.parameterize(own)
            pieces.append(
                part.masked(piece, next(masks)) if self.mask_sizes and isinstance(part, Categorical) else piece
            )
        return join(pieces)

    def each(self, parameters: Tensor) -> Iterator[tuple[Any, Tensor]]:
        """Every leaf's distribution with its own parameters."""
        return zip(self.parts, _split(parameters, [part.width for part in self.parts]), strict=True)

    def split_noise(self, noise: Tensor) -> list[Tensor]:
        """Every leaf's own columns of noise."""
        order = sorted(range(len(self.parts)), key=lambda index: not self.parts[index].gumbels)
        pieces = _split(noise, [self.parts[index].gumbels + self.parts[index].normals for index in order])
        return [pieces[order.index(index)] for index in range(len(order))]

    def sample(self, parameters: Tensor, noise: Tensor | None) -> dict[str, Tensor]:
        noises: Sequence[Tensor | None] = [None] * len(self.parts) if noise is None else self.split_noise(noise)
        pairs = zip(self.each(parameters), noises, strict=True)
        return {part.leaf.name: part.sample(own, own_noise) for (part, own), own_noise in pairs}

    def log_prob(self, parameters: Tensor, action: Columns) -> Tensor:
        first, *others = (part.log_prob(own, action[part.leaf.name]) for part, own in self.each(parameters))
        return sum(others, first)

    def entropy(self, parameters: Tensor) -> Tensor:
        first, *others = (part.entropy(own) for part, own in self.each(parameters))
        return sum(others, first)

    def encode(self, action: Columns, dtype: torch.dtype) -> Tensor:
        """Actions as a critic takes them: floats in −1 to 1, and choices one-hot."""
        values = ((part, action[part.leaf.name]) for part in self.parts)
        pieces = [part.to_unit(value) if part.leaf.continuous else part.chosen(value) for part, value in values]
        return join([piece.flatten(1).to(dtype) for piece in pieces])
