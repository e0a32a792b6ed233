"""Small MDPs whose values are known exactly, their logs, and policies given by a table."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.policy import Policy


def table_policy(probabilities, first_action=0):
    """Explores with `probabilities[state, action]`."""
    table = torch.tensor(np.asarray(probabilities), dtype=torch.float32)
    observations, actions = spaces.Discrete(len(table)), spaces.Discrete(table.shape[1], start=first_action)
    policy = Policy(observations, actions, NetworkConfig(), ExplorationConfig(), torch.nn.Linear)
    policy.head.weight.data = table.log().clamp(min=-100).T.contiguous()
    policy.head.bias.data.zero_()
    return policy


def logged(episodes, unfinished=()):
    """Columns from episodes of (obs, action, reward, probability) steps, which end in termination."""
    rows = [
        (number, step, *row, episode[min(step + 1, len(episode) - 1)][0], step + 1 == len(episode))
        for number, episode in enumerate(episodes)
        for step, row in enumerate(episode)
    ]
    names = "episode_id", "step", "obs", "action", "reward", "action_logp", "next_obs", "terminated"
    columns = {name: np.array(values) for name, values in zip(names, zip(*rows, strict=True), strict=True)}
    columns["action_logp"] = np.log(columns["action_logp"])
    columns["terminated"] &= ~np.isin(columns["episode_id"], unfinished)
    return columns | {"truncated": np.zeros(len(rows), bool)}


def dataset_of(columns, folder, policy, deterministic=False, **settings):
    write_episodes(columns, folder, policy.observation_space, policy.action_space, deterministic)
    return open_dataset(DataConfig(path=str(folder), **settings))


@dataclass
class Mdp:
    transitions: np.ndarray  # [state, action, next state]
    rewards: np.ndarray  # [state, action], to which noise is added
    stops: np.ndarray  # [state, action], the chance of termination
    horizon: int

    @classmethod
    def random(cls, horizon, states=5, actions=2, stop=0.0, seed=0):
        rng = np.random.default_rng(seed)
        shape = states, actions
        return cls(rng.dirichlet(np.ones(states), shape), rng.random(shape), stop * rng.random(shape), horizon)

    def uniform(self):
        return np.full(self.rewards.shape, 1 / self.rewards.shape[1])

    def favouring(self, actions, share=1.0):
        return share * np.eye(self.rewards.shape[1])[actions] + (1 - share) * self.uniform()

    def value(self, table, gamma):
        values = np.zeros(len(table))
        for _ in range(self.horizon):
            values = (table * (self.rewards + gamma * (1 - self.stops) * (self.transitions @ values))).sum(1)
        return values.mean()

    def log(self, table, episodes, seed, noise=0.5):
        rng = np.random.default_rng(seed)

        def draw(probabilities):
            return (rng.random((len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)

        ids, obs, steps = np.arange(episodes), rng.integers(len(table), size=episodes), []
        for step in range(self.horizon):
            action = draw(table[obs])
            after, stopped = (
                draw(self.transitions[obs, action]),
                rng.random(len(ids)) < self.stops[obs, action],
            )
            steps.append(
                {
                    "episode_id": ids,
                    "step": np.full(len(ids), step),
                    "obs": obs,
                    "action": action,
                    "action_logp": np.log(table[obs, action]),
                    "reward": self.rewards[obs, action] + noise * rng.normal(size=len(ids)),
                    "next_obs": after,
                    "terminated": stopped,
                    "truncated": ~stopped & (step + 1 == self.horizon),
                }
            )
            ids, obs = ids[~stopped], after[~stopped]
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
