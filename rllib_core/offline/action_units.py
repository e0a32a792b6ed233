"""Converts actions that were logged for [-1, 1] to what the environment received."""

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.policy.spaces import leaves


def to_env_units(columns: Columns, space: spaces.Space | None, inputs: np.ndarray | None) -> None:
    """Clips and scales the continuous actions in `columns`, and corrects `action_logp` to match.

    Inside the bounds the density is divided by the scale. A clipped action has the mass of its tail, which
    needs the Gaussian's parameters, `inputs` = [mean, log std]; without them `action_logp` is removed.
    With no `space` the actions are only clipped.
    """
    if space is None:
        floats = [n for n, v in columns.items() if n.partition(".")[0] == "action" and v.dtype.kind == "f"]
        bounds = {n: (np.array(-1.0), np.array(1.0)) for n in floats if np.any(columns[n] % 1 > 0)}
    else:
        bounds = {leaf.name: leaf.bounds for leaf in leaves(space, "action") if leaf.continuous}
    for name, (low, high) in bounds.items():
        if name not in columns or not (np.isfinite(low).all() and np.isfinite(high).all()):
            continue
        raw = columns[name].reshape(len(columns[name]), -1).astype(np.float64)
        if low.size not in (1, raw.shape[1]):
            raise InputError(f"{name} has {raw.shape[1]} values a row, but its space has {low.size}")
        half = np.broadcast_to((high.astype(np.float64) - low).ravel() / 2, raw.shape)
        clipped = np.isfinite(raw) & (np.abs(raw) > 1)
        scaled = low.ravel() + (np.where(clipped, np.sign(raw), raw) + 1) * half
        columns[name] = scaled.reshape(columns[name].shape)
        if "action_logp" in columns:
            logged = columns.pop("action_logp")
            tails = _tail_corrections(raw, logged, inputs) if clipped.any() else np.zeros(())
            if tails is not None:
                columns["action_logp"] = logged + np.where(clipped, tails, -np.log(half)).sum(axis=1)


def _tail_corrections(raw: np.ndarray, logged: np.ndarray, inputs: np.ndarray | None) -> np.ndarray | None:
    """log P(beyond the nearer bound) - log density, if `inputs` is the Gaussian that gave `logged`."""
    from scipy.special import log_ndtr

    if inputs is None or inputs.shape[1:] != (2 * raw.shape[1],):
        return None
    mean, log_std = np.split(inputs.astype(np.float64), 2, axis=1)
    density = -0.5 * ((raw - mean) / np.exp(log_std)) ** 2 - log_std - 0.5 * np.log(2 * np.pi)
    if not np.allclose(density.sum(axis=1), logged, rtol=1e-3, atol=1e-3):
        return None
    return log_ndtr((np.sign(raw) * mean - 1) / np.exp(log_std)) - density
