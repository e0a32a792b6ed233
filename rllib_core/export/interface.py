"""An exported policy's inputs and outputs as plain data, for callers that have no policyline."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from policyline.rllib_core.policy.graph import Graph
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import MASK, Categories, Leaf

FORMAT_VERSION = 1
_EXACT_IN_JSON = 2**53


def describe(graph: Graph) -> dict[str, Any]:
    """The names, dtypes and row shapes of a greedy graph, with the valid values of its integer inputs."""
    policy, example = graph.policy, graph.example(2)
    with torch.no_grad():
        outputs = dict(zip(graph.output_names, graph(*example.values()), strict=True))
    details = {leaf.name: _labels(leaf) | _valid_values(leaf) for leaf in policy.obs_leaves}
    details |= {leaf.name: _labels(leaf) for leaf in policy.action_leaves}
    if MASK in details:
        details[MASK]["choice_starts"] = choice_starts(policy).tolist()

    def tensors(named: dict[str, torch.Tensor]) -> list[dict[str, Any]]:
        return [
            {"name": name, "dtype": value.numpy().dtype.name, "shape": list(value.shape[1:])} | details.get(name, {})
            for name, value in named.items()
        ]

    gumbels, normals = policy.noise_layout
    return {
        "format_version": FORMAT_VERSION,
        "inputs": tensors(example),
        "outputs": tensors(outputs),
        "noise": {"gumbels": gumbels, "normals": normals},
    }


def choice_starts(policy: Policy) -> np.ndarray:
    """Where each discrete choice's entries begin in the flat action mask. Each needs one that is allowed."""
    discrete = [leaf.bounds for leaf in policy.action_leaves if not leaf.continuous]
    sizes = np.concatenate([high.ravel().astype(np.int64) - low.ravel() + 1 for low, high in discrete])
    return sizes.cumsum() - sizes


def _labels(leaf: Leaf) -> dict[str, Any]:
    return {"labels": list(leaf.space.labels)} if isinstance(leaf.space, Categories) else {}


def _valid_values(leaf: Leaf) -> dict[str, Any]:
    if leaf.continuous:
        return {}
    if isinstance(leaf.space, spaces.Box):
        # A measurement may stray outside its Box. Only what the dtype cannot hold is wrong.
        limits = np.iinfo(leaf.dtype)
        return {"low": max(limits.min, -_EXACT_IN_JSON), "high": min(limits.max, _EXACT_IN_JSON)}
    low, high = leaf.bounds
    return {"low": low.tolist(), "high": high.tolist()}
