"""Plays whole episodes, for evaluation and for logs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Arrays, Categories, Leaf, leaves
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.envs import Envs
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.sampler import Sampler, SamplerSetup

LONGEST_EPISODE = 30_000
"""Steps at which an episode is cut off, unless `env.max_episode_steps` allows more."""
_LENGTH, _STEPS_IN_TORCH = 25, 500
_MOST_NATIVE, _MOST_PLAIN = 512, 16
_LOGGED = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "action_logp")


@dataclass
class Played:
    """A policy's episodes. Where it controls several agents, an episode's reward is their mean."""

    rewards: list[np.ndarray]
    """[steps, episodes] for each group of episodes that ran together."""
    lengths: np.ndarray
    columns: Arrays
    """If recorded, one row a step with `episode_id` and `step`, each agent's stay being an episode."""

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        return np.concatenate([gamma ** np.arange(len(group), dtype=float) @ group for group in self.rewards])


def play(
    policies: Mapping[str, Policy],
    env: EnvConfig,
    episodes: int,
    seed: int,
    explore: bool = False,
    record: bool = False,
    enough: float = math.inf,
) -> dict[str, Played]:
    """The same seed and number of episodes give the same starting states, so two calls make pairs.

    A policy's part in an episode is cut off once it has acted for about `enough` steps.
    """
    with closing(make_envs(env, -(-episodes // -(-episodes // _MOST_NATIVE)), most_plain=_MOST_PLAIN)) as envs:
        _check_spaces(policies, envs, env)
        sampler = Sampler(policies, envs, SamplerSetup(seed, _LENGTH, envs.count, explore=explore))
        logs = {name: _Log(seats.per_env, record) for name, seats in envs.seats.items()}
        chunks = -(-(env.max_episode_steps or LONGEST_EPISODE) // _LENGTH)
        taken = 0
        for group, start in enumerate(range(0, episodes, envs.count)):
            sampler.reset(group, once=True)
            for log in logs.values():
                log.begin(start, min(envs.count, episodes - start))
            for chunk in range(chunks):
                for name, (rollout,) in sampler.sample(group * chunks + chunk).rollouts.items():
                    if logs[name].steps < enough:
                        logs[name].add(rollout)
                if envs.finished.all() or all(log.steps >= enough for log in logs.values()):
                    break
                if (taken := taken + _LENGTH) > _STEPS_IN_TORCH:
                    sampler.speed_up()
    return {name: log.played() for name, log in logs.items()}


class _Log:
    """One policy's steps. Frames can be large, so it keeps no padding and joins one column at a time."""

    def __init__(self, per_env: int, record: bool) -> None:
        self.per_env, self.record = per_env, record
        self._rewards: list[list[np.ndarray]] = []
        self._lengths: list[np.ndarray] = []
        self._columns: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def begin(self, start: int, count: int) -> None:
        """The next rollouts hold `count` episodes, numbered from `start`, in their first environments."""
        self._first_seat, self._width = start * self.per_env, count * self.per_env
        self.steps = 0
        self._rewards.append([])
        self._lengths.append(np.zeros(count, np.int64))

    def add(self, rollout: Rollout) -> None:
        reward, valid = (rollout.steps[name].numpy()[:, : self._width] for name in ("reward", "valid"))
        shape = len(valid), -1, self.per_env
        self._rewards[-1].append(reward.reshape(shape).mean(2, dtype=np.float64))
        self._lengths[-1] += valid.reshape(shape).any(2).sum(0)
        self.steps += int(valid.any(1).sum())
        if self.record:
            times, seats = np.nonzero(valid)
            self._columns["seat"].append(seats + self._first_seat)
            for name, column in rollout.transitions().under(*_LOGGED, "first").items():
                self._columns[name].append(column.unflatten(0, rollout.shape).numpy()[times, seats])

    def played(self) -> Played:
        rewards = [np.concatenate(group) for group in self._rewards]
        return Played(rewards, np.concatenate(self._lengths), self._as_columns() if self.record else {})

    def _as_columns(self) -> Arrays:
        order = np.argsort(np.concatenate(self._columns.pop("seat")), kind="stable")
        columns = {name: np.concatenate(self._columns.pop(name))[order] for name in list(self._columns)}
        first = columns.pop("first")
        last = np.append(first[1:], True)[: len(first)]
        columns["truncated"] |= last & ~columns["terminated"]
        episode = first.cumsum() - 1
        return {"episode_id": episode, "step": np.arange(len(first)) - np.flatnonzero(first)[episode], **columns}


def _check_spaces(policies: Mapping[str, Policy], envs: Envs, env: EnvConfig) -> None:
    for name, seats in envs.seats.items():
        if name not in policies:
            raise InputError(f"{env.id} needs a policy for {name}")
        own = [(leaf.name, leaf.shape) for leaf in policies[name].obs_leaves]
        if own != [(leaf.name, leaf.shape) for leaf in seats.obs_leaves]:
            raise InputError(
                f"the policy observes {policies[name].observation_space}, {env.id} gives {seats.observation_space}"
            )
        ours, theirs = policies[name].action_leaves, leaves(seats.action_space, "action")
        if len(ours) != len(theirs) or not all(map(_fits, ours, theirs)):
            raise InputError(f"the policy acts in {policies[name].action_space}, {env.id} takes {seats.action_space}")


def _fits(ours: Leaf, theirs: Leaf) -> bool:
    """A space read from logs may lack some choices, and has its float bounds rounded outwards by up to a tenth."""
    if (ours.name, ours.shape, ours.continuous) != (theirs.name, theirs.shape, theirs.continuous):
        return False
    if isinstance(ours.space, Categories):
        return ours.space == theirs.space
    low, high = (bound.astype(float) for bound in theirs.bounds)
    slack = 0.101 * np.maximum(high - low, 1) if ours.continuous else 0
    return bool(((ours.bounds[0] >= low - slack) & (ours.bounds[1] <= high + slack)).all())
