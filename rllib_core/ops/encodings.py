"""Ways to write numbers, categories and lengths as tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


def one_hot(values: Tensor, space: spaces.Space) -> Tensor:
    """[..., *space.shape] to int64 [..., choices]. A MultiDiscrete gives its blocks side by side."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return (values.unsqueeze(-1) == torch.arange(start, start + int(space.n), device=values.device)).long()
    if isinstance(space, spaces.MultiDiscrete):
        columns = values.flatten(values.dim() - space.nvec.ndim).unbind(-1)
        blocks = zip(columns, space.nvec.ravel(), space.start.ravel(), strict=True)
        return torch.cat([one_hot(column, spaces.Discrete(n, start=start)) for column, n, start in blocks], -1)
    raise ValueError(f"one_hot takes a Discrete or MultiDiscrete space, not {space}")


def flatten_inputs(inputs: Any, space: spaces.Space | None = None, time_axis: bool = False) -> Tensor:
    """A nested batch as float [B, n], or [B, T, n]. Keys go in sorted order; categories become one-hot."""
    if isinstance(inputs, Mapping | tuple | list):
        keys: list[Any] = sorted(inputs) if isinstance(inputs, Mapping) else list(range(len(inputs)))
        members: Any = [None] * len(keys) if space is None else space
        if len(members) != len(keys):
            raise ValueError(f"{len(keys)} inputs do not fit {space}")
        parts = [flatten_inputs(inputs[key], None if space is None else members[key], time_axis) for key in keys]
        return torch.cat(parts, -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        inputs = one_hot(inputs, space)
    return inputs.reshape(*inputs.shape[: 1 + time_axis], -1).float()


def sequence_mask(
    lengths: Tensor, max_length: int | None = None, dtype: torch.dtype = torch.bool, time_major: bool = False
) -> Tensor:
    """[...] lengths to a [..., T] or [T, ...] mask of the steps that exist."""
    steps = torch.arange(int(lengths.max()) if max_length is None else max_length, device=lengths.device)
    mask = (steps < lengths.unsqueeze(-1)).to(dtype)
    return mask.movedim(-1, 0) if time_major else mask


def _sign(x: Tensor) -> Tensor:
    # +1 at zero, where torch.sign would flatten the gradient.
    return torch.where(x < 0, -1.0, 1.0).to(x.dtype)


def symlog(x: Tensor) -> Tensor:
    """sign(x) · ln(1 + |x|)."""
    return _sign(x) * torch.log1p(_sign(x) * x)


def inverse_symlog(x: Tensor) -> Tensor:
    """sign(x) · (exp|x| − 1)."""
    return _sign(x) * torch.expm1(_sign(x) * x)


def two_hot(values: Tensor, bins: int = 255, low: float = -20.0, high: float = 20.0) -> Tensor:
    """[...] to [..., bins]: each value, clamped, shared linearly between the two nearest of evenly spaced bins."""
    precise = values.to(torch.promote_types(values.dtype, torch.float32))
    position = (precise.clamp(low, high) - low) * ((bins - 1) / (high - low))
    distance = (position.unsqueeze(-1) - torch.arange(bins, device=values.device)).abs()
    return (1 - distance).clamp(min=0).to(values.dtype)


def log_normal_cdf(z: Tensor) -> Tensor:
    """ln Φ(z) from operations that ONNX has. Below −3, Laplace's continued fraction replaces erf."""
    central = torch.log(0.5 + 0.5 * torch.erf(z.clamp(min=-3) * 0.5**0.5))
    x = (-z).clamp(min=3)
    fraction = x + 1.75
    for depth in range(6, 0, -1):
        fraction = x + depth / fraction
    return torch.where(z > -3, central, -0.5 * x * x - torch.log(fraction * float(np.sqrt(2 * np.pi))))
