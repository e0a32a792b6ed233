"""The features on which Q is fitted, and logged steps in terms of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from policyline.rllib_core.evaluation.cells import Cells
from policyline.rllib_core.evaluation.fitted_q import Transitions
from policyline.rllib_core.evaluation.target import Seen, Target, action_points
from policyline.rllib_core.offline.episodes import Columns, concatenate, take

MAX_SOFT_FEATURES = 600
MAX_EXACT_FEATURES = 1024
MAX_ENUMERATED = 64
DRAWS = 8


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
        points = action_points(logged)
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
        taken = self.actions.shares(action_points(self.target.actions(columns)))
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
            return self.actions.shares(action_points(target.choose(parameters)))
        if self.listed is not None:
            each = (take(self.listed, np.full(count, cell)) for cell in range(len(self.actions)))
            return sparse.csr_array(np.exp(np.stack([target.log_prob(parameters, one) for one in each], 1)))
        rng = np.random.default_rng(0)
        draws = concatenate([target.choose(parameters, rng) for _ in range(DRAWS)])
        mean = sparse.hstack([sparse.eye_array(count) / DRAWS] * DRAWS, format="csr")
        return mean @ self.actions.shares(action_points(draws))


def _crossed(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """The Kronecker product of each pair of rows."""
    repeated = right[np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))]
    widths = np.diff(repeated.indptr)
    values = repeated.data * np.repeat(left.data, widths)
    cells = repeated.indices + np.repeat(left.indices, widths) * right.shape[1]
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return sparse.csr_array((values, cells, repeated.indptr[left.indptr]), shape=shape)
