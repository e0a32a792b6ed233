"""Environments that step a whole batch themselves: Gymnasium's vector environments, and EnvPool."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from policyline.rllib_core.policy.spaces import Arrays, flatten, nest
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.envs import Envs, Seats, Transition


class VectorEnvs(Envs):
    """Any autoreset mode. With next-step resets, the step that only resets is marked invalid."""

    def __init__(self, env: Any) -> None:
        self.env, self.count = env, env.num_envs
        self._seats = Seats(env.single_observation_space, env.single_action_space)
        self.seats = {DEFAULT_POLICY: self._seats}
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def reset(self, seeds: Sequence[int], once: bool = False) -> dict[str, Arrays]:
        self._once, self.finished = once, np.zeros(self.count, bool)
        self._valid = np.ones(self.count, bool)
        return {DEFAULT_POLICY: flatten(self._seats.obs_leaves, self._start(seeds[0]))}

    def step(self, actions: Mapping[str, Arrays]) -> dict[str, Transition]:
        seats, valid = self._seats, self._valid
        own = {name: column.copy() for name, column in actions[DEFAULT_POLICY].items()}
        obs, reward, terminated, truncated, infos = self.env.step(nest(seats.action_space, own, "action"))
        done = np.logical_or(terminated, truncated)
        arrays, finals = flatten(seats.obs_leaves, obs), []
        if self._mode is AutoresetMode.NEXT_STEP:
            self._valid = ~done
        elif self._mode is AutoresetMode.SAME_STEP:
            finals = [(index, seats.observation(infos["final_obs"][index])) for index in np.flatnonzero(done).tolist()]
        elif done.any():
            for index in np.flatnonzero(done).tolist():
                finals.append((index, {name: column[index].copy() for name, column in arrays.items()}))
            reward, terminated, truncated = np.array(reward), np.array(terminated), np.array(truncated)
            arrays = flatten(seats.obs_leaves, self.env.reset(options={"reset_mask": done})[0])
        if self._once:
            self.finished |= done
            self._valid = ~self.finished
        return {DEFAULT_POLICY: Transition(arrays, reward, terminated, truncated, valid, finals)}

    def close(self) -> None:
        self.env.close()

    def _start(self, seed: int) -> Any:
        return self.env.reset(seed=seed)[0]


class PoolEnvs(VectorEnvs):
    """EnvPool takes its seed when it is made, so each reset makes a new pool."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make, self.env = make, make(0)
        self.count = len(self.env)
        self._seats = Seats(self.env.observation_space, self.env.action_space)
        self.seats = {DEFAULT_POLICY: self._seats}
        self._mode = AutoresetMode.NEXT_STEP

    def _start(self, seed: int) -> Any:
        self.env.close()
        self.env = self._make(seed)
        return self.env.reset()[0]
