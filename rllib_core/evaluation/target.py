"""Logged episodes as the policy under evaluation sees them: its states, choices and ratios."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.offline.episodes import Columns, Episodes
from policyline.rllib_core.policy.distributions import ClippedGaussian, Continuous
from policyline.rllib_core.policy.policy import Policy

MAX_LEAF_WIDTH = 512
MEMORY_WIDTH = 2


def policy_of(model: Algorithm | Policy) -> Policy:
    return model.policy if isinstance(model, Algorithm) else model


@dataclass(frozen=True)
class Seen:
    """The states of some episodes: each row's, and the one after an episode that did not terminate."""

    episodes: Episodes
    alive: np.ndarray  # [rows], whether a next state follows the row
    position: np.ndarray  # [rows], the index of the row's state; the next state's is one more
    points: np.ndarray  # [states, width]
    parameters: torch.Tensor  # [states, P], of the policy's action distribution


@dataclass(frozen=True)
class Target:
    """A policy and how it acts. With `as_logged` it stands for whichever policy wrote the logs."""

    policy: Policy
    explore: bool
    as_logged: bool = False

    @classmethod
    def of(cls, model: Algorithm | Policy, explore: bool = False) -> Self:
        """A copy of the model's policy, in eval mode on the CPU."""
        policy = copy.deepcopy(policy_of(model)).cpu().eval()
        return cls(policy, explore or policy.always_explores)

    @property
    def continuous(self) -> bool:
        return any(leaf.continuous for leaf in self.policy.action_leaves)

    @torch.no_grad()
    def see(self, episodes: Episodes, time_limit: int | None) -> Seen:
        columns = episodes.columns
        # A termination at the time limit says nothing about the state: it would have gone on.
        alive = ~columns["terminated"] | ((columns["step"] + 1 == time_limit) & (time_limit != 1))
        points, parameters = [], []
        done = 0
        for part in episodes.chunks():
            open_ends = part.offsets[1:][alive[done + part.last_rows]]
            states = {"first": torch.from_numpy(np.insert(part.first, open_ends, False))}
            for leaf in self.policy.obs_leaves:
                last = part.columns[f"next_{leaf.name}"][open_ends - 1]
                states[leaf.name] = torch.from_numpy(np.insert(part.columns[leaf.name], open_ends, last, 0))
            states = self.policy.with_states(states)
            points.append(states.in_chunks(self._state_points, self.policy.device)["points"].numpy())
            parameters.append(self.policy.parameters_of(states))
            done += part.rows
        left_open = alive[episodes.last_rows]
        added = np.cumsum(left_open) - left_open
        position = np.arange(episodes.rows) + np.repeat(added, episodes.lengths)
        return Seen(episodes, alive, position, np.concatenate(points), torch.cat(parameters))

    @torch.no_grad()
    def log_ratios(self, seen: Seen) -> np.ndarray:
        """log π(a|s) − log b(a|s) for each row."""
        if self.as_logged:
            return np.zeros(seen.episodes.rows)
        parameters, actions = seen.parameters[seen.position], self.actions(seen.episodes.columns)
        if self.explore:
            log_prob = self.log_prob(parameters, actions)
        else:
            same = action_points(self.choose(parameters)) == action_points(actions)
            log_prob = np.where(same.all(axis=1), 0.0, -np.inf)
        log_ratio = log_prob - seen.episodes.columns["action_logp"]
        # A clipping logger gives a bound a probability, and against that a density counts for nothing.
        # Equal numbers mean that this same policy wrote the row, and rounding put it on the bound.
        log_ratio[self._on_massless_bound(parameters, actions) & (np.abs(log_ratio) > 1e-3)] = -np.inf
        return log_ratio

    def _on_massless_bound(self, parameters: torch.Tensor, actions: Columns) -> np.ndarray:
        found = np.zeros(len(parameters), bool)
        exploring, _ = self.policy.exploration.behaviour(self.policy.distribution, parameters[:1])
        for part in exploring.parts:
            if isinstance(part, Continuous) and not isinstance(part, ClippedGaussian):
                values, low, high = actions[part.leaf.name].reshape(len(found), -1), part.low.numpy(), part.high.numpy()
                found |= (((values <= low) | (values >= high)) & (low < high)).any(axis=1)
        return found

    def actions(self, columns: Columns) -> Columns:
        return {leaf.name: columns[leaf.name] for leaf in self.policy.action_leaves}

    def choose(self, parameters: torch.Tensor, rng: np.random.Generator | None = None) -> Columns:
        noise = None if rng is None else torch.as_tensor(self.policy.draw_noise(rng, len(parameters)))
        chosen = self.policy.choose(parameters, noise)
        return {leaf.name: chosen[leaf.name].numpy() for leaf in self.policy.action_leaves}

    def log_prob(self, parameters: torch.Tensor, actions: Columns) -> np.ndarray:
        tensors = {name: torch.tensor(values) for name, values in actions.items()}
        return self.policy.log_prob(parameters, tensors).double().numpy()

    def _state_points(self, states: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        features = self.policy.features(states)
        parts = []
        for leaf in self.policy.obs_leaves:
            # Raw numbers, since the policy's normaliser clips what it has not met. Images are thinned.
            values = (states if leaf.name in self.policy.features.normalized else features)[leaf.name]
            stride = leaf.size // MAX_LEAF_WIDTH | 1
            parts.append(values.reshape(len(values), -1)[:, ::stride].float().numpy())
        if self.policy.state_size and not self.as_logged:
            # What the policy does next depends on its memory, so Q must too. All of it would swamp the rest.
            sketch = np.random.default_rng(0).normal(size=(self.policy.state_size, MEMORY_WIDTH))
            parts.append((states["state"].numpy() @ sketch).round(3))
        return {"points": torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32))}


def action_points(actions: Columns) -> np.ndarray:
    return np.concatenate([values.reshape(len(values), -1) for values in actions.values()], 1, dtype=float)
