"""Norms, clipping and target updates."""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

import torch
from torch import Tensor, nn

ClipMode = Literal["value", "norm", "global_norm"]


def global_norm(tensors: Iterable[Tensor | None]) -> Tensor:
    """The L2 norm of all the tensors together, in float64 so that large values do not overflow.

    None counts as zero and NaN spreads. It is differentiable, with gradient 0 at the origin.
    """
    norms = [torch.linalg.vector_norm(tensor, dtype=torch.float64) for tensor in tensors if tensor is not None]
    if len(norms) == 1:
        return norms[0]
    return torch.linalg.vector_norm(torch.stack(norms)) if norms else torch.zeros((), dtype=torch.float64)


def limit_norm(gradient: Tensor, norm: Tensor, threshold: float | Tensor) -> Tensor:
    """`gradient` times min(1, threshold / norm)."""
    return gradient * torch.where(norm <= threshold, 1.0, threshold / norm).to(gradient.dtype)


def clip_gradients(
    gradients: Mapping[str, Tensor | None], threshold: float | None, mode: ClipMode = "global_norm"
) -> tuple[dict[str, Tensor | None], Tensor]:
    """New, clipped gradients and their global norm before clipping. A threshold of None clips nothing.

    `value` clamps each element, `norm` rescales each tensor and `global_norm` rescales them all together.
    """
    if mode not in get_args(ClipMode):
        raise ValueError(f"mode must be one of {get_args(ClipMode)}, not {mode!r}")
    if threshold is not None and not threshold > 0:
        raise ValueError(f"threshold must be positive, not {threshold}")
    norm = global_norm(gradients.values()).detach()

    def clip(gradient: Tensor | None) -> Tensor | None:
        if gradient is None or threshold is None:
            return gradient
        if mode == "value":
            return gradient.clamp(-threshold, threshold)
        return limit_norm(gradient, norm if mode == "global_norm" else global_norm([gradient]), threshold)

    return {name: clip(gradient) for name, gradient in gradients.items()}, norm


@torch.no_grad()
def update_target(target: nn.Module, source: nn.Module, tau: float | Tensor) -> None:
    """target ← tau · source + (1 − tau) · target, in place. Integer buffers are copied when tau > 0."""
    rate = torch.as_tensor(tau)
    pairs = zip([*target.parameters(), *target.buffers()], [*source.parameters(), *source.buffers()], strict=True)
    for old, new in pairs:
        if old.is_floating_point():
            # A plain lerp could not replace a NaN target, even with tau 1.
            old.copy_(torch.where(rate == 1, new, old + rate * (new - old)))
        else:
            old.copy_(torch.where(rate > 0, new, old))
