"""The one interface through which samplers step every kind of environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.spaces import Arrays, Leaf, leaves


class EnvError(RuntimeError):
    """An environment raised, or its sampler was lost. Trying again may help."""


@dataclass(frozen=True)
class Seats:
    """What one policy controls in each environment. Column `env · per_env + seat` is one agent."""

    observation_space: spaces.Space
    action_space: spaces.Space
    per_env: int = 1

    @cached_property
    def obs_leaves(self) -> list[Leaf]:
        return leaves(self.observation_space, "obs")

    def observation(self, value: Any) -> Arrays:
        """A checked copy of one observation."""
        arrays = {}
        for leaf in self.obs_leaves:
            try:
                arrays[leaf.name] = np.array(leaf.pick(value), leaf.dtype)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"the environment's {leaf.name} does not fit {leaf.space}: {error!r}") from error
            if (shape := arrays[leaf.name].shape) != leaf.shape:
                raise InputError(f"the environment's {leaf.name} has shape {shape}, but its space says {leaf.shape}")
        return arrays


class Transition(NamedTuple):
    """What a step did to each of a policy's columns. The arrays may be reused by the next step."""

    obs: Arrays
    """What to act on next."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    """False where the action was not used: the environment was resetting, or the agent was absent."""
    finals: Sequence[tuple[int, Arrays]] = ()
    """The column and last observation of each episode whose end `obs` does not show."""

    @classmethod
    def blank(cls, seats: Seats, count: int) -> "Transition":
        width = count * seats.per_env
        obs = {leaf.name: leaf.blank(width) for leaf in seats.obs_leaves}
        return cls(
            obs,
            np.zeros(width, np.float32),
            np.zeros(width, bool),
            np.zeros(width, bool),
            np.ones(width, bool),
        )


class Envs:
    """`count` environments. Everything is keyed by the id of the policy that acts."""

    seats: dict[str, Seats]
    count: int
    finished: np.ndarray
    """After a reset with `once`, the environments whose one episode is over."""

    def reset(self, seeds: Sequence[int], once: bool = False) -> dict[str, Arrays]:
        raise NotImplementedError

    def step(self, actions: Mapping[str, Arrays]) -> dict[str, Transition]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
