"""Ordinary Gymnasium environments, stepped one after another."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from policyline.rllib_core.policy.spaces import Arrays, nest
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.envs import EnvError, Envs, Seats, Transition


def actions_of(space: spaces.Space, columns: Arrays) -> Sequence[Any]:
    """Each row's action, as an environment takes it."""
    if isinstance(space, spaces.Discrete):
        return columns["action"].tolist()
    if "action" in columns:
        return columns["action"].astype(space.dtype)  # type: ignore[return-value]
    rows = zip(*(np.array(column) for column in columns.values()), strict=True)
    return [nest(space, dict(zip(columns, row, strict=True)), "action") for row in rows]


class PlainEnvs(Envs):
    """An environment is reset in the step that ends its episode.

    `offset` numbers the first in messages, and `now` is where results go.
    """

    def __init__(self, envs: Sequence[gymnasium.Env], offset: int = 0, now: Transition | None = None) -> None:
        self.envs, self.count, self.offset = list(envs), len(envs), offset
        self._seats = Seats(envs[0].observation_space, envs[0].action_space)
        self.seats = {DEFAULT_POLICY: self._seats}
        self._now = now or Transition.blank(self._seats, self.count)

    def reset(self, seeds: Sequence[int], once: bool = False) -> dict[str, Arrays]:
        self._once, self.finished = once, np.zeros(self.count, bool)
        self._now.valid[:] = True
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            for name, value in self._seats.observation(env.reset(seed=seed)[0]).items():
                self._now.obs[name][index] = value
        return {DEFAULT_POLICY: self._now.obs}

    def step(self, actions: Mapping[str, Arrays]) -> dict[str, Transition]:
        now, finals = self._now, []
        _, reward, terminated, truncated, valid, _ = now
        whole = now.obs.get("obs")
        terminated[:] = truncated[:] = False
        chosen = actions_of(self._seats.action_space, actions[DEFAULT_POLICY])
        active: Sequence[int] = range(self.count)
        if self._once:
            np.logical_not(self.finished, out=valid)
            active = np.flatnonzero(valid).tolist()
        try:
            for index in active:
                env = self.envs[index]
                obs, reward[index], ended, cut, _ = env.step(chosen[index])
                if ended or cut:
                    terminated[index], truncated[index] = ended, cut
                    if self._once:
                        self.finished[index] = True
                    else:
                        finals.append((index, self._seats.observation(obs)))
                        obs = env.reset()[0]
                if whole is not None:
                    whole[index] = obs
                else:
                    for leaf in self._seats.obs_leaves:
                        now.obs[leaf.name][index] = leaf.pick(obs)
        except Exception as error:
            raise EnvError(f"env {self.offset + index} raised {error!r}") from error
        return {DEFAULT_POLICY: now._replace(finals=finals) if finals else now}

    def close(self) -> None:
        for env in self.envs:
            env.close()
