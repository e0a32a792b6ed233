"""Plays whole episodes, for evaluation and for logs."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Categories, Leaf, leaves
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.envs import Arrays, Envs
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

    rewards: list[np.ndarray] = field(default_factory=list)
    """[steps, episodes] for each group of episodes that ran together."""
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    columns: Arrays = field(default_factory=dict)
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
) -> dict[str, Played]:
    """The same seed and number of episodes give the same starting states, so two calls make pairs."""
    with closing(make_envs(env, -(-episodes // -(-episodes // _MOST_NATIVE)), most_plain=_MOST_PLAIN)) as envs:
        _check_spaces(policies, envs, env)
        sampler = Sampler(policies, envs, SamplerSetup(seed, _LENGTH, envs.count, explore=explore))
        played = {name: Played() for name in envs.seats}
        records: dict[str, list[Arrays]] = {name: [] for name in envs.seats}
        chunks = -(-(env.max_episode_steps or LONGEST_EPISODE) // _LENGTH)
        taken = 0
        for group, start in enumerate(range(0, episodes, envs.count)):
            sampler.reset(group, once=True)
            parts: dict[str, list[Arrays]] = {name: [] for name in envs.seats}
            for chunk in range(chunks):
                for name, (rollout,) in sampler.sample(group * chunks + chunk).rollouts.items():
                    parts[name].append(_keep(rollout, record))
                if envs.finished.all():
                    break
                if (taken := taken + _LENGTH) > _STEPS_IN_TORCH:
                    sampler.speed_up()
            for name, seats in envs.seats.items():
                width = min(envs.count, episodes - start) * seats.per_env
                steps = {key: np.concatenate([part[key][:, :width] for part in parts[name]]) for key in parts[name][0]}
                shape = len(steps["valid"]), -1, seats.per_env
                played[name].rewards.append(steps["reward"].reshape(shape).mean(2, dtype=np.float64))
                played[name].lengths = np.append(played[name].lengths, steps["valid"].reshape(shape).any(2).sum(0))
                if record:
                    records[name].append({key: value.swapaxes(0, 1)[steps["valid"].T] for key, value in steps.items()})
    for name, recorded in records.items() if record else ():
        played[name].columns = _as_log(recorded)
    return played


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


def _keep(rollout: Rollout, record: bool) -> Arrays:
    rows = (
        rollout.transitions().under(*_LOGGED, "valid", "first") if record else rollout.rows().under("reward", "valid")
    )
    return {name: column.unflatten(0, rollout.shape).numpy().copy() for name, column in rows.items()}


def _as_log(groups: list[Arrays]) -> Arrays:
    columns = {name: np.concatenate([group[name] for group in groups]) for name in groups[0] if name != "valid"}
    first = columns.pop("first")
    last = np.append(first[1:], True)[: len(first)]
    columns["truncated"] |= last & ~columns["terminated"]
    episode = first.cumsum() - 1
    return {"episode_id": episode, "step": np.arange(len(first)) - np.flatnonzero(first)[episode], **columns}
