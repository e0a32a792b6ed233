"""Checks the arrays that a library user passes in, and turns them into tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.conversion import to_arrays, to_tensors
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Arrays, Leaf

_ONE_A_ROW = ("reward", "terminated", "truncated", "action_logp")


def picked(leaves: list[Leaf], value: Any) -> Arrays:
    """Each leaf's part in the type that it came in, since converting could hide a bad value from `as_batch`."""
    arrays = {}
    for leaf in leaves:
        try:
            arrays[leaf.name] = np.asarray(leaf.pick(value))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the input has no {leaf.name} that fits {leaf.space}: {error!r}") from error
    return arrays


def as_batch(policy: Policy, batch: Mapping[str, Any]) -> SampleBatch:
    """The numeric columns of `batch` on the policy's device, in the types of its spaces."""
    leaves = {leaf.name: leaf for leaf in policy.obs_leaves + policy.action_leaves}
    arrays = {}
    for name, value in to_arrays(dict(batch)).items():
        array = np.asarray(value)
        if leaf := leaves.get(name.removeprefix("next_")):
            if array.ndim == 0 or array.shape[1:] != leaf.shape:
                raise InputError(f"{name} has shape {array.shape}, but needs a batch axis and then {leaf.shape}")
            array = _checked(name, array, leaf)
        elif name in ("episode_id", "agent_id"):
            array = np.unique(array, return_inverse=True)[1]
        elif name in _ONE_A_ROW and array.ndim != 1:
            raise InputError(f"{name} has shape {array.shape}, but needs one value for each of the rows")
        if array.dtype.kind in "biuf" and array.ndim:
            arrays[name] = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
    if len({len(array) for array in arrays.values()}) != 1 or not len(next(iter(arrays.values()))):
        raise InputError(f"columns need the same, non-zero number of rows: { {k: len(v) for k, v in arrays.items()} }")
    return SampleBatch(to_tensors(arrays, policy.device))


def as_state(policy: Policy, state: Any, rows: int) -> Tensor | None:
    """The memory of each row, which is zeros if none is given."""
    if not policy.memory:
        return None
    array = np.zeros((rows, policy.state_size), np.float32) if state is None else np.asarray(state, np.float32)
    if array.shape != (rows, policy.state_size):
        raise InputError(f"state has shape {array.shape}, not {(rows, policy.state_size)}")
    return to_tensors(array, policy.device)


def check_fit(given: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Checking first means that a refusal leaves the policy as it was."""
    for name in sorted({*given, *own}):
        if name not in given or name not in own or np.shape(given[name]) != np.shape(own[name]):
            raise InputError(f"these values do not fit this algorithm and network: {name} differs")


def _checked(name: str, array: np.ndarray, leaf: Leaf) -> np.ndarray:
    """One bad value would give a wrong action without a sign of it, or stay in a normaliser for good."""
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers")
    converted = array.astype(leaf.dtype, copy=False)
    if not leaf.continuous:
        low, high = leaf.bounds
        choices = leaf.name.startswith("action") or not isinstance(leaf.space, spaces.Box)
        if (converted != array).any() or (choices and ((array < low) | (array > high)).any()):
            raise InputError(f"{name} has a value outside {leaf.space}")
    return converted
