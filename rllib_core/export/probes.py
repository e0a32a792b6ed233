"""The inputs on which an export is compared with its policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from policyline.rllib_core.export.interface import choice_starts
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import MASK, Arrays, Leaf

MOST_ROWS = 256
MOST_STEPS = 1000
MOST_BYTES = 4 << 20
EXTREME_ROWS = 33
FAR = 1e6
"""Where the extremes of an unbounded observation lie."""


@dataclass(frozen=True)
class Probe:
    """Inputs of [steps, lanes, ...]. Each lane has its own memory, cleared where `first` is set."""

    inputs: Arrays
    first: np.ndarray

    def play(self, act: Callable[[Arrays], Arrays], state_size: int) -> Arrays:
        """What `act` returns at every step, as [steps, lanes, ...], when it is fed its own state."""
        state = np.zeros((self.first.shape[1], state_size), np.float32)
        steps = []
        for step, first in enumerate(self.first):
            inputs = {name: array[step] for name, array in self.inputs.items()}
            if state_size:
                inputs["state"] = np.where(first[:, None], np.float32(0), state)
            steps.append(act(inputs))
            state = steps[-1].get("next_state", state)
        return {name: np.stack([outputs[name] for outputs in steps]) for name in steps[0]}

    def with_noise(self, policy: Policy) -> "Probe":
        noise = policy.draw_noise(np.random.default_rng(0), *self.first.shape)
        return Probe(self.inputs | {"noise": noise}, self.first)


def probes(policy: Policy, episodes: Mapping[str, np.ndarray] | None) -> dict[str, Probe]:
    """Probes by description. `episodes` are real ones laid end to end: observation columns, and `first`."""
    extreme = made_up(policy, EXTREME_ROWS) | {"first": np.arange(EXTREME_ROWS) % 11 == 0}
    real = extreme if episodes is None else _real_rows(policy, episodes)
    names = [leaf.name for leaf in policy.obs_leaves]
    mixed = {name: np.concatenate([real[name][:MOST_ROWS], extreme[name]]) for name in names}
    rows = len(mixed[names[0]])

    def take(columns: Arrays, index: np.ndarray, first: np.ndarray) -> Probe:
        return Probe({name: columns[name][index] for name in names}, first)

    found = {
        f"a batch of {rows}": take(mixed, np.arange(rows)[None], np.ones((1, rows), bool)),
        "batches of 1": take(mixed, np.linspace(0, rows - 1, 8, dtype=int)[:, None], np.zeros((8, 1), bool)),
    }
    if policy.state_size:
        # The lanes start at different places, so that they reset at different steps.
        steps = len(real["first"])
        index = (np.arange(steps)[:, None] + np.arange(3) * steps // 3) % steps
        found["whole episodes"] = take(real, index, real["first"][index])
    return found


def made_up(policy: Policy, rows: int) -> Arrays:
    """Valid observations, from the plain to the extreme."""
    rng = np.random.default_rng(0)
    columns = {leaf.name: _spread(leaf, rows, rng) for leaf in policy.obs_leaves}
    if MASK in columns:
        mask = rng.random((rows, columns[MASK][0].size)) < 0.5
        starts = choice_starts(policy)
        always = rng.integers(starts, [*starts[1:], mask.shape[1]], (rows, len(starts)))
        np.put_along_axis(mask, always, True, 1)
        columns[MASK] = mask.reshape(columns[MASK].shape).astype(columns[MASK].dtype)
    return columns


def rows_checked(policy: Policy) -> int:
    """How many rows of real episodes a check uses."""
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in policy.obs_leaves)
    return min(MOST_STEPS if policy.state_size else MOST_ROWS, max(8, MOST_BYTES // row_bytes))


def _real_rows(policy: Policy, episodes: Mapping[str, np.ndarray]) -> Arrays:
    rows = rows_checked(policy)
    columns = {leaf.name: np.array(episodes[leaf.name][:rows], leaf.dtype) for leaf in policy.obs_leaves}
    return columns | {"first": np.array(episodes["first"][:rows], bool)}


def _spread(leaf: Leaf, rows: int, rng: np.random.Generator) -> np.ndarray:
    """The value nearest zero, then points ever further from it, then random corners, then both bounds."""
    low, high = (bound.astype(np.float64) for bound in leaf.bounds)
    centre = np.clip(0, low, high)
    low, high = np.maximum(low, centre - FAR), np.minimum(high, centre + FAR)
    shape, half = (rows, *leaf.shape), rows // 2
    values = np.where(rng.random(shape) < 0.5, low, high)
    reach = np.geomspace(1 / FAR, 1, half).reshape(-1, *[1] * len(leaf.shape))
    reach = np.maximum(reach, 1 / np.maximum(high - low, 1))
    values[:half] = centre + (rng.uniform(low, high, shape)[:half] - centre) * reach
    values[0], values[-2], values[-1] = centre, low, high
    return (values if leaf.continuous else values.round()).astype(leaf.dtype)
