"""Element-wise losses and summary statistics."""

import torch
from torch import Tensor

from policyline.rllib_core.ops.conversion import light


def huber(errors: Tensor, delta: float = 1.0) -> Tensor:
    """x² / 2 within ±delta, and delta · (|x| − delta / 2) beyond."""
    inner = errors.clamp(-delta, delta)
    return inner * (errors - 0.5 * inner)


def l2(x: Tensor) -> Tensor:
    """Half the sum of squares."""
    return 0.5 * x.square().sum()


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """−Σ labels · ln softmax(logits) over the last axis. A label of 0 ignores its logit, even −inf."""
    return -(labels * torch.where(labels == 0, 0, logits.log_softmax(-1))).sum(-1)


def expectile(errors: Tensor, level: float | Tensor) -> Tensor:
    """|level − 1(x < 0)| · x², whose minimum is that expectile (Newey and Powell, 1987)."""
    return torch.where(errors < 0, 1 - level, level) * errors.square()


def explained_variance(targets: Tensor, predictions: Tensor) -> Tensor:
    """1 − Var(targets − predictions) / Var(targets) for each column, at least −1; NaN for constant targets."""
    errors = targets - predictions.reshape(targets.shape)
    variance = targets.var(0, correction=0)
    return torch.where(variance > 0, (1 - errors.var(0, correction=0) / variance).clamp(min=-1), torch.nan)


def mean_ignoring_inf(x: Tensor, dim: int | None = None) -> Tensor:
    """The mean without the −inf entries, which stand for masked actions; NaN where there are no others."""
    kept = x != -torch.inf
    return torch.where(kept, x, 0).sum(dim) / kept.sum(dim)


def standardize(x: Tensor, valid: Tensor) -> Tensor:
    """Zero mean and unit variance over the valid entries of the last axis. Equal entries give zeros."""
    values, counted = light(x), light(valid.to(x.dtype))
    share = counted / counted.sum(-1)[..., None].clip(min=1)
    shifted = values - values[..., :1]
    centred = shifted - (shifted * share).sum(-1)[..., None]
    return torch.as_tensor(centred / ((centred * centred * share).sum(-1)[..., None] ** 0.5 + 1e-8))
