"""Raw observations as the float tensors that networks take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from policyline.rllib_core.batch.rows import Columns
from policyline.rllib_core.ops.encodings import one_hot
from policyline.rllib_core.policy.spaces import MASK, Leaf

_SMALLEST_IMAGE = 5


class Normalizer(nn.Module):
    """Scales its input by the running mean and variance. Only `update` moves them."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.scale).clamp(-10.0, 10.0)

    def update(self, rows: Tensor, valid: Tensor) -> None:
        """Merges the moments of the valid `rows` into the running ones (Chan et al., 1979)."""
        state: Any = self.count, self.mean, self.variance, self.shift, self.scale
        if self.mean.is_cpu:  # On small data a NumPy operation costs a fifth of torch's.
            values: Any = rows.numpy()[valid.numpy()].astype(np.float64)
            state = map(Tensor.numpy, state)
        else:
            values = rows[valid].to(self.mean)
        if not len(values):
            return
        count, mean, variance, shift, scale = state
        count[...] = count + len(values)
        share, centre = len(values) / count, values.sum(0) / len(values)
        spread, gap = ((values - centre) ** 2).sum(0) / len(values), centre - mean
        variance[...] = variance + share * (spread - variance + gap * gap * (1 - share))
        shift[...] = mean[...] = mean + gap * share
        scale[...] = (variance + 1e-8) ** -0.5


def is_image(leaf: Leaf) -> bool:
    """A uint8 Box of height × width, with or without a channel axis at either end."""
    return leaf.dtype == np.uint8 and len(leaf.shape) in (2, 3) and sorted(leaf.shape)[-2] >= _SMALLEST_IMAGE


class Features(nn.Module):
    """Images become [B, C, H, W] in 0 to 1, categories one-hot, and other Boxes are normalised."""

    unit: Tensor

    def __init__(self, leaves: Sequence[Leaf], normalize: bool) -> None:
        super().__init__()
        self.leaves = list(leaves)
        numeric = [leaf for leaf in leaves if isinstance(leaf.space, spaces.Box) and not is_image(leaf)]
        self.normalized = [leaf.name for leaf in numeric if normalize and leaf.name != MASK]
        shapes = {leaf.name: leaf.shape for leaf in leaves}
        self.normalizers = nn.ModuleList(Normalizer(shapes[name]) for name in self.normalized)
        self.register_buffer("unit", torch.ones(()), persistent=False)

    def forward(self, obs: Columns) -> dict[str, Tensor]:
        features = {leaf.name: self._encode(leaf, obs[leaf.name]) for leaf in self.leaves}
        for name, normalizer in zip(self.normalized, self.normalizers, strict=True):
            features[name] = normalizer(features[name])
        return {name: value.unsqueeze(1) if value.dim() == 1 else value for name, value in features.items()}

    def update(self, obs: Columns, valid: Tensor) -> None:
        """Takes the valid rows into the normalisers."""
        for name, normalizer in zip(self.normalized, self.normalizers, strict=True):
            assert isinstance(normalizer, Normalizer)
            normalizer.update(obs[name], valid)

    def _encode(self, leaf: Leaf, value: Tensor) -> Tensor:
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            value = one_hot(value, leaf.space)
        if not is_image(leaf):
            return value.to(self.unit.dtype)
        if len(leaf.shape) == 2:
            value = value.unsqueeze(1)
        elif leaf.shape[2] < leaf.shape[0] or leaf.shape[2] == leaf.shape[0] != leaf.shape[1]:
            value = value.permute(0, 3, 1, 2)
        return value.to(self.unit.dtype) * (1 / max(int(leaf.space.high.max()), 1))
