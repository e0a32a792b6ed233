"""Cheaper forms of the operations that dominate a small network's update on a CPU, for Inductor to fuse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_THIN = 8


def _tanh(x: Tensor) -> Tensor:
    """Within 3e-7, and several times faster than the library's.

    p / q is Lambert's continued fraction for tanh(x / 2), whose error the doubling formula then squares away.
    """
    if x.dtype != torch.float32:
        return NotImplemented
    half = (0.5 * x).clamp(-4.5, 4.5)
    square = half * half
    p = half * (135135 + square * (17325 + square * (378 + square)))
    q = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * p * q / (p * p + q * q)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """BLAS is several times slower with a thin row-major right side than with the same product transposed."""
    if right.shape[-1] <= _THIN < left.shape[-2] and right.stride(-1) == 1:
        return (right.mT @ left.mT).mT
    return NotImplemented


def _product_plus(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    """Added afterwards, the bias joins the activation's loop instead of being copied into every row first."""
    return NotImplemented if scales else left @ right + bias


REWRITES: dict[Any, Callable[..., Tensor]] = {
    aten.tanh.default: _tanh,
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _product_plus,
}
