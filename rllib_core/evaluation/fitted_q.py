"""Fitted Q evaluation on fixed features, in closed form.

Q with h steps left is φ(s, a)·w[h]. With φ' the features of the next state under the policy's actions,

    A w[h] = Σ φ (r + γ φ'·w[h − 1]),    A = (1 − λ) Σ φ φᵀ + λ diag(Σ φ),    w[0] = 0.

Features are shares that add up to 1, so A never shrinks a constant. λ = 0 is least squares, which can
diverge off-policy, and λ = 1 is averaging, which cannot but blurs. The smallest λ is used whose values are
possible. On exact cells the two are one, and the fit is the value of the logs' empirical model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

SMOOTHING = (0.003, 0.03, 0.2, 1.0)
MIN_SUPPORT = 2.0
CHUNK = 4096


@dataclass(frozen=True)
class Transitions:
    """Logged steps as features. A row of `here` or `after` falls short of 1 where the logs have no cell."""

    taken: sparse.csr_array  # [rows, d], φ(s, a) of the logged action
    here: sparse.csr_array  # [rows, d], the mean of φ(s, ·) under the policy
    after: sparse.csr_array  # [rows, d], the same at the next state; empty after termination
    reward: np.ndarray
    alive: np.ndarray  # False where the episode terminated
    step: np.ndarray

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
    smoothing: float
    gamma: float

    @classmethod
    def fit(cls, steps: Transitions, gamma: float, horizon: int, emphasis: np.ndarray | None = None) -> Self:
        """Fits on `steps`, each row counted `emphasis` times."""
        weighted = steps.taken.T if emphasis is None else (sparse.diags_array(emphasis) @ steps.taken).T
        gram, onward = (weighted @ steps.taken).toarray(), (weighted @ steps.after).toarray()
        mass, earned = gram.sum(axis=1), weighted @ steps.reward
        low, high = np.multiply(steps.reward_range, np.sum(gamma ** np.arange(horizon)))
        for smoothing in SMOOTHING:
            matrix = (1 - smoothing) * gram + np.diag(smoothing * mass + (mass == 0))
            inverse = np.linalg.inv(matrix) * (mass > 0)
            dynamics, first = gamma * inverse @ onward, inverse @ earned
            weights = np.zeros((horizon + 1, len(mass)))
            with np.errstate(over="ignore", invalid="ignore"):
                for left in range(horizon):
                    weights[left + 1] = first + dynamics @ weights[left]
                values = steps.taken @ weights[-1]
                outside = np.mean(np.abs(values - values.clip(low, high)))
            if outside <= 0.005 * (high - low):
                break
        return cls(weights, inverse, dynamics, smoothing, gamma)

    def value(self, steps: Transitions) -> float:
        """The mean value of the logged starting states."""
        return float(np.mean(steps.starts @ self.weights[-1]))

    def influence(self, steps: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the derivative of `value` by the row's emphasis, and by its reward.

        A bootstrap of the first is, to first order, a bootstrap that refits each time (Hao et al., 2021).
        """
        visits = np.empty_like(self.weights[1:])
        visits[0] = steps.starts.mean(axis=0)
        for step in range(1, len(visits)):
            visits[step] = visits[step - 1] @ self.dynamics
        pull = visits @ self.inverse
        now, later = pull.T @ self.weights[:0:-1], pull.T @ self.weights[-2::-1]
        leverage = steps.taken @ pull.sum(axis=0)
        influence = leverage * steps.reward - self.smoothing * (steps.taken @ np.diag(now))
        influence += self.gamma * _bilinear(steps.taken, later, steps.after)
        influence -= (1 - self.smoothing) * _bilinear(steps.taken, now, steps.taken)
        starts = steps.starts @ self.weights[-1]
        influence[steps.step == 0] += (starts - starts.mean()) / len(starts)
        return influence, leverage


def values_at(features: sparse.csr_array, weights: np.ndarray, left: np.ndarray) -> np.ndarray:
    """φ·w[left] for each row."""
    row = np.repeat(np.arange(len(left)), np.diff(features.indptr))
    return np.bincount(row, features.data * weights[left[row], features.indices], len(left))


def strays(steps: Transitions, gamma: float, horizon: int) -> tuple[float, float]:
    """The discounted chance that the policy leaves what the logs support, and the discounted steps after.

    The policy is walked through the logs' own transitions between cells. It strays on reaching a state or
    action with no cell, or one logged fewer than `MIN_SUPPORT` times.
    """
    mass = steps.taken.sum(axis=0)
    supported = mass >= MIN_SUPPORT - 1e-9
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
