"""Logged episodes as the policy under evaluation sees them: its ratios, and features for the fitted Q."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.evaluation.cells import Cells
from policyline.rllib_core.evaluation.fitted_q import Transitions
from policyline.rllib_core.evaluation.survey import chunks
from policyline.rllib_core.offline.episodes import Columns, Episodes, concatenate, take
from policyline.rllib_core.policy.distributions import ClippedGaussian, Continuous
from policyline.rllib_core.policy.policy import Policy

MAX_SOFT_FEATURES = 600
MAX_EXACT_FEATURES = 1024
MAX_ENUMERATED = 64
MAX_LEAF_WIDTH = 512
MEMORY_WIDTH = 2
DRAWS = 8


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
        ends = episodes.offsets[1:]
        done = 0
        for part in chunks(episodes):
            open_ends = part.offsets[1:][alive[done + part.offsets[1:] - 1]]
            states = {"first": torch.from_numpy(np.insert(part.first, open_ends, False))}
            for leaf in self.policy.obs_leaves:
                last = part.columns[f"next_{leaf.name}"][open_ends - 1]
                states[leaf.name] = torch.from_numpy(np.insert(part.columns[leaf.name], open_ends, last, 0))
            states = self.policy.with_states(states)
            points.append(self._state_points(states))
            parameters.append(self.policy.parameters_of(states))
            done += part.rows
        added = np.cumsum(alive[ends - 1]) - alive[ends - 1]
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
            same = _action_points(self.choose(parameters)) == _action_points(actions)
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

    def _state_points(self, states: Mapping[str, torch.Tensor]) -> np.ndarray:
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
        return np.concatenate(parts, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Features:
    """φ(s, a): each state cell crossed with each action cell."""

    target: Target
    states: Cells
    actions: Cells
    listed: Columns | None  # Each action cell's one action, where they are few enough to sum over.

    @classmethod
    def fit(cls, target: Target, seen: Seen) -> Self:
        """Cells of about 20 rows each, as far as the limits allow. A bandit's need more, being noisier."""
        logged = target.actions(seen.episodes.columns)
        points = _action_points(logged)
        most_exact = 1 if target.continuous else MAX_EXACT_FEATURES
        actions = Cells.fit(points, min(4 + 3 * points.shape[1], 24), most_exact, neighbours=3)
        listed = None
        if actions.exact and not target.continuous and len(actions) <= MAX_ENUMERATED:
            listed = take(logged, np.unique(actions.shares(points).indices, return_index=True)[1])
        if not actions.exact and not target.continuous:
            actions = replace(actions, blur=1.0)  # Categories with near numbers are not alike.

        rows = seen.episodes.rows / len(actions)
        most = int(np.clip(rows / (20 if seen.alive.any() else 50), 1, MAX_SOFT_FEATURES / len(actions)))
        most_exact = int(min(max(16, rows / (5 if seen.alive.any() else 50)), MAX_EXACT_FEATURES / len(actions)))
        neighbours = int(np.clip(64 // len(actions), 2, 8))
        states = Cells.fit(seen.points[seen.position], max(most, 1), most_exact, neighbours)
        return cls(target, states, actions, listed)

    @property
    def exact(self) -> bool:
        return self.states.exact and self.actions.exact

    @property
    def blur(self) -> float:
        return max(self.states.blur, self.actions.blur)

    def coarser(self) -> Self:
        states, actions = (cells if cells.exact else cells.coarser() for cells in (self.states, self.actions))
        return replace(self, states=states, actions=actions)

    def transitions(self, seen: Seen) -> Transitions:
        columns, position = seen.episodes.columns, seen.position
        states = self.states.shares(seen.points)
        taken = self.actions.shares(_action_points(self.target.actions(columns)))
        if self.target.as_logged:
            # The state after an episode's last row has no logged action, and repeats that row's.
            mix = taken[np.searchsorted(position, np.arange(len(seen.points)), side="right") - 1]
        else:
            mix = self._policy_mix(seen.parameters)
        expected, logged = _crossed(states, mix), _crossed(states[position], taken)
        # One more cell, which no row is logged in, takes whatever lies outside all the others.
        outside = sparse.csr_array((1 - expected.sum(axis=1)[:, None]).round(6).clip(min=0))
        expected = sparse.hstack([expected, outside], format="csr")
        logged.resize((len(position), expected.shape[1]))
        after = sparse.diags_array(seen.alive.astype(float)) @ expected[position + seen.alive]
        # A termination at the time limit was a real one after all if it led to a state never acted in.
        alive = seen.alive & (~columns["terminated"] | (states.sum(axis=1)[position + seen.alive] > 0))
        reward = columns["reward"].astype(np.float64)
        return Transitions(logged, expected[position], after.tocsr(), reward, alive, columns["step"], self.exact)

    @torch.no_grad()
    def _policy_mix(self, parameters: torch.Tensor) -> sparse.csr_array:
        """The policy's share in each action cell, at each state."""
        target, count = self.target, len(parameters)
        if not target.explore:
            return self.actions.shares(_action_points(target.choose(parameters)))
        if self.listed is not None:
            each = (take(self.listed, np.full(count, cell)) for cell in range(len(self.actions)))
            return sparse.csr_array(np.exp(np.stack([target.log_prob(parameters, one) for one in each], 1)))
        rng = np.random.default_rng(0)
        draws = concatenate([target.choose(parameters, rng) for _ in range(DRAWS)])
        mean = sparse.hstack([sparse.eye_array(count) / DRAWS] * DRAWS, format="csr")
        return mean @ self.actions.shares(_action_points(draws))


def _action_points(actions: Columns) -> np.ndarray:
    return np.concatenate([values.reshape(len(values), -1) for values in actions.values()], 1, dtype=float)


def _crossed(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """The Kronecker product of each pair of rows."""
    repeated = right[np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))]
    widths = np.diff(repeated.indptr)
    values = repeated.data * np.repeat(left.data, widths)
    cells = repeated.indices + np.repeat(left.indices, widths) * right.shape[1]
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return sparse.csr_array((values, cells, repeated.indptr[left.indptr]), shape=shape)
