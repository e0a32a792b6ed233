"""Fitted Q evaluation on fixed features, in closed form.

Q with h steps left is φ(s, a)·w[h]. With φ' the features of the next state under the policy's actions,

    A w[h] = Σ φ (r + γ φ'·w[h − 1]),    A = (1 − λ) Σ φ φᵀ + λ diag(Σ φ),    w[0] = 0.

Features are shares that add up to 1, so the small λ steadies the fit without shrinking a constant. Least
squares can diverge off-policy, so each w[h] is held near what h steps can earn. On exact cells neither has any
effect, and the fit is the value of the logs' empirical model. An unknown cell earns the least it could.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

SMOOTHING = 0.002
OVERSHOOT = 0.1
MIN_SUPPORT = 2.0
CHUNK = 4096


@dataclass(frozen=True)
class Transitions:
    """Logged steps as features."""

    taken: sparse.csr_array  # [rows, d], φ(s, a) of the logged action
    here: sparse.csr_array  # [rows, d], the mean of φ(s, ·) under the policy
    after: sparse.csr_array  # [rows, d], the same at the next state; empty after termination
    reward: np.ndarray
    alive: np.ndarray  # False where the episode terminated
    step: np.ndarray
    exact: bool = True

    @property
    def supported(self) -> np.ndarray:
        """The cells logged often enough to say anything about."""
        return self.taken.sum(axis=0) >= MIN_SUPPORT - 1e-9

    def within(self, cells: np.ndarray) -> Self:
        """The same steps for a policy that shares its other choices out among `cells`."""

        def confined(features: sparse.csr_array) -> sparse.csr_array:
            kept = features @ sparse.diags_array(cells.astype(float))
            return (sparse.diags_array(1 / np.maximum(kept.sum(axis=1), 1e-12)) @ kept).tocsr()

        return replace(self, here=confined(self.here), after=confined(self.after))

    @property
    def starts(self) -> sparse.csr_array:
        return self.here[np.flatnonzero(self.step == 0)]

    @property
    def reward_range(self) -> tuple[float, float]:
        """What a step can earn. It includes 0, which an ended episode earns."""
        return min(float(self.reward.min()), 0.0), max(float(self.reward.max()), 0.0)


@dataclass(frozen=True)
class FittedQ:
    """`weights[h]` gives Q with h steps left."""

    weights: np.ndarray
    inverse: np.ndarray  # of A
    dynamics: np.ndarray  # γ A⁻¹ Σ φ φ'ᵀ
    free: np.ndarray  # Which weights were not held at a bound.
    supported: np.ndarray
    gamma: float

    @classmethod
    def fit(cls, steps: Transitions, gamma: float, horizon: int, emphasis: np.ndarray | None = None) -> Self:
        """Fits on `steps`, each row counted `emphasis` times."""
        weighted = steps.taken.T if emphasis is None else (sparse.diags_array(emphasis) @ steps.taken).T
        gram, onward = (weighted @ steps.taken).toarray(), (weighted @ steps.after).toarray()
        mass = gram.sum(axis=1)
        # A soft cell that only the fringes of others reach would take a wild value from them.
        known = steps.supported | (steps.exact & (mass > 0))
        steadied = (1 - SMOOTHING) * gram + np.diag(SMOOTHING * mass + (mass == 0))
        inverse = np.linalg.inv(steadied) * known[:, None]
        dynamics, first = gamma * inverse @ onward, inverse @ (weighted @ steps.reward)
        low, high = steps.reward_range
        first[~known], dynamics[~known, ~known] = low, gamma

        room, remaining = OVERSHOOT * (high - low), np.cumsum(gamma ** np.arange(horizon))
        floor, ceiling = (low - room) * remaining, (high + room) * remaining
        weights = np.zeros((horizon + 1, len(mass)))
        for left in range(horizon):
            weights[left + 1] = (first + dynamics @ weights[left]).clip(floor[left], ceiling[left])
        free = (weights[1:] > floor[:, None]) & (weights[1:] < ceiling[:, None])
        return cls(weights, inverse, dynamics, free, steps.supported, gamma)

    def value(self, steps: Transitions) -> float:
        """The mean value of the logged starting states."""
        return float(np.mean(steps.starts @ self.weights[-1]))

    def row_values(self, steps: Transitions) -> np.ndarray:
        """Q(s, a), V(s) and V(s') for each row of steps `within` the supported cells.

        In any other cell Q is V, which keeps V the policy's mean of Q, as doubly robust estimates need.
        """
        left = np.maximum(len(self.weights) - 1 - steps.step, 1)
        weights = self.weights * self.supported
        pairs = (steps.taken, left), (steps.here, left), (steps.after, left - 1)
        taken, here, after = (_values_at(features, weights, index) for features, index in pairs)
        return np.stack([taken + (1 - steps.taken @ self.supported) * here, here, after])

    def influence(self, steps: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the derivative of `value` by the row's emphasis, and by its reward.

        A bootstrap of the first is, to first order, a bootstrap that refits each time (Hao et al., 2021).
        """
        visits = np.empty_like(self.weights[1:])
        visits[0] = steps.starts.mean(axis=0) * self.free[-1]
        for step in range(1, len(visits)):
            visits[step] = visits[step - 1] @ self.dynamics * self.free[-1 - step]
        pull = visits @ self.inverse
        now, later = pull.T @ self.weights[:0:-1], pull.T @ self.weights[-2::-1]
        leverage = steps.taken @ pull.sum(axis=0)
        influence = leverage * steps.reward - SMOOTHING * (steps.taken @ np.diag(now))
        influence += self.gamma * _bilinear(steps.taken, later, steps.after)
        influence -= (1 - SMOOTHING) * _bilinear(steps.taken, now, steps.taken)
        starts = steps.starts @ self.weights[-1]
        influence[steps.step == 0] += (starts - starts.mean()) / len(starts)
        return influence, leverage


def _values_at(features: sparse.csr_array, weights: np.ndarray, left: np.ndarray) -> np.ndarray:
    """φ·w[left] for each row."""
    row = np.repeat(np.arange(len(left)), np.diff(features.indptr))
    return np.bincount(row, features.data * weights[left[row], features.indices], len(left))


def strays(steps: Transitions, gamma: float, horizon: int) -> tuple[float, float]:
    """The discounted chance that the policy leaves what the logs support, and the discounted steps after.

    The policy is walked through the logs' own transitions between cells. It strays on reaching a cell
    logged fewer than `MIN_SUPPORT` times.
    """
    mass, supported = steps.taken.sum(axis=0), steps.supported
    averaging = sparse.diags_array(supported / np.maximum(mass, 1.0)) @ steps.taken.T
    onward, survives = (averaging @ steps.after).toarray() * supported, averaging @ steps.alive
    remaining = np.cumsum(gamma ** np.arange(horizon))[::-1]
    visits, arriving, chance, steps_lost = steps.starts.mean(axis=0) * supported, 1.0, 0.0, 0.0
    for step in range(horizon):
        lost = max(arriving - visits.sum(), 0.0)
        chance, steps_lost = chance + lost, steps_lost + lost * remaining[step]
        arriving, visits = gamma * (visits @ survives), gamma * (visits @ onward)
        if arriving < 1e-9:
            break
    return float(chance), float(steps_lost)


def _bilinear(left: sparse.csr_array, matrix: np.ndarray, right: sparse.csr_array) -> np.ndarray:
    """left[i] @ matrix @ right[i] for each row."""
    parts = [slice(start, start + CHUNK) for start in range(0, left.shape[0], CHUNK)]
    return np.concatenate([right[part].multiply(left[part] @ matrix).sum(axis=1) for part in parts])
