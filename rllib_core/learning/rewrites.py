"""Cheaper forms of the operations that dominate a small network's update on a CPU, for Inductor to fuse."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
_THINNEST, _THIN, _WIDE = 4, 8, 128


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
    """A wide layer's products with a few inputs or outputs, written out so that they join a neighbour's loop.

    BLAS would spend them on packing, clearing and waking its threads. Each form runs along contiguous memory.
    """
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    if inner <= _THIN and columns >= _WIDE:
        stored = right if right.stride(-1) == 1 or inner == 1 else torch.stack(right.unbind(-2), -2)
        return reduce(torch.add, (left[..., k, None] * stored[..., k, None, :] for k in range(inner)))
    if rows <= _THINNEST and columns >= _WIDE and right.stride(-1) == 1:
        return torch.stack([(left[..., k, :, None] * right).sum(-2) for k in range(rows)], -2)
    if columns <= _THINNEST and rows >= _WIDE and left.stride(-2) == 1:
        return _product(right.mT, left.mT).mT
    if columns <= _THINNEST and inner >= _WIDE and left.stride(-1) == right.stride(-2) == 1:
        return torch.stack([(left * right[..., None, :, k]).sum(-1) for k in range(columns)], -1)
    # BLAS is several times slower with a thin row-major right side than with the same product transposed.
    if columns <= _THIN < rows and right.stride(-1) == 1:
        return (right.mT @ left.mT).mT
    return NotImplemented


def _product_plus(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    """Added afterwards, the bias joins the activation's loop instead of being copied into every row first."""
    return NotImplemented if scales else left @ right + bias


def store_scalars(graph: fx.Graph) -> None:
    """Computes once each scalar that a whole array uses. Inductor would repeat its roots and divisions in the loop.

    It always stores the result of a stack, so the scalar goes through one.
    """

    def is_scalar(node: fx.Node) -> bool:
        return isinstance(value := node.meta.get("val"), Tensor) and value.dim() == 0

    for node in list(graph.nodes):
        users = [user for user in node.users if not is_scalar(user) and user.target != aten.stack.default]
        computed = node.target == aten._to_copy.default or torch.Tag.pointwise in getattr(node.target, "tags", ())
        if users and computed and is_scalar(node):
            with graph.inserting_before(node.next):
                stored = graph.call_function(
                    aten.select.int, (graph.call_function(aten.stack.default, ([node, node],)), 0, 0)
                )
            for user in users:
                user.replace_input_with(node, stored)


REWRITES: dict[Any, Callable[..., Tensor]] = {
    aten.tanh.default: _tanh,
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _product_plus,
}
