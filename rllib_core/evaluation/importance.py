"""Importance sampling and doubly robust estimates, from sums that add up across partitions.

With w[t] the product of an episode's ratios π(a|s) / b(a|s) up to step t, and G its discounted return:

    is      mean of w[end] G                 wis     the same, divided by the mean of w[end]
    pdis    mean of Σ γ^t w[t] r[t]          wpdis   each step divided by the mean of w[t]
    dr      mean of V(s[0]), plus wpdis of the errors r + γ V(s') − Q(s, a)

`dr` is the weighted form of Thomas and Brunskill (2016). An episode that has ended keeps its last weight and
earns nothing. Weights stay logarithms until they are divided by their sum, or a result is read.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from policyline.rllib_core.evaluation.intervals import Resampled


@dataclass(frozen=True)
class Tally:
    """Sums over each of G groups of episodes, at each of T steps."""

    episodes: np.ndarray  # [G]
    start_value: np.ndarray  # [G], the sum of V(s[0])
    log_mass: np.ndarray  # [G, T], log Σ w[t]
    reward: np.ndarray  # [G, T], the mean of γ^t r[t] under those weights
    error: np.ndarray  # [G, T], likewise of the discounted errors
    returns: np.ndarray  # [G], likewise of G under w[end]
    log_squares: float  # log Σ w[end]²
    lowest: float  # of G
    highest: float

    @classmethod
    def of(
        cls,
        *,
        lengths: np.ndarray,
        group: np.ndarray,
        start_value: np.ndarray,
        log_ratio: np.ndarray,
        reward: np.ndarray,
        error: np.ndarray,
        gamma: float,
        shape: tuple[int, int],
    ) -> Self:
        """From three arrays with an entry an episode, and three with an entry a row, episodes end to end."""
        groups, steps = shape
        episode = np.repeat(np.arange(len(lengths)), lengths)
        ends = np.cumsum(lengths)
        starts = ends - lengths
        step = np.arange(len(episode)) - starts[episode]
        log_weight = _running_sum(log_ratio, starts, episode)
        reward, error, final = reward * gamma**step, error * gamma**step, log_weight[ends - 1]
        returns = np.add.reduceat(reward, starts)

        cell = group[episode] * steps + step
        alive = _log_sums(log_weight, cell, groups * steps).reshape(shape)
        ended = _log_sums(final, group * (steps + 1) + lengths, groups * (steps + 1)).reshape(groups, -1)
        log_mass = np.logaddexp(alive, np.logaddexp.accumulate(ended, axis=1)[:, :steps])
        share = _share(log_weight, log_mass.ravel()[cell])
        return cls(
            episodes=np.bincount(group, minlength=groups),
            start_value=np.bincount(group, start_value, groups),
            log_mass=log_mass,
            reward=np.bincount(cell, share * reward, groups * steps).reshape(shape),
            error=np.bincount(cell, share * error, groups * steps).reshape(shape),
            returns=np.bincount(group, _share(final, log_mass[group, -1]) * returns, groups),
            log_squares=float(np.logaddexp.reduce(2 * final)),
            lowest=float(returns.min()),
            highest=float(returns.max()),
        )

    def __add__(self, other: "Tally") -> "Tally":
        log_mass = np.logaddexp(self.log_mass, other.log_mass)
        mine, theirs = _share(self.log_mass, log_mass), _share(other.log_mass, log_mass)
        return Tally(
            episodes=self.episodes + other.episodes,
            start_value=self.start_value + other.start_value,
            log_mass=log_mass,
            reward=mine * self.reward + theirs * other.reward,
            error=mine * self.error + theirs * other.error,
            returns=mine[:, -1] * self.returns + theirs[:, -1] * other.returns,
            log_squares=float(np.logaddexp(self.log_squares, other.log_squares)),
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )

    @property
    def effective_sample_size(self) -> float:
        """(Σ w)² / Σ w² over whole episodes."""
        log_total = np.logaddexp.reduce(self.log_mass[:, -1])
        return float(_share(2 * log_total, np.array(self.log_squares)))

    def mean_weight(self, counts: np.ndarray) -> Resampled:
        """The mean of w[end]. It is near 1 unless the policy takes paths that the logs do not hold."""
        with np.errstate(over="ignore", invalid="ignore"):
            means = counts @ np.exp(self.log_mass[:, -1]) / (counts @ self.episodes)
        return Resampled(float(means[0]), means[1:], len(self.episodes))

    def estimates(self, counts: np.ndarray) -> dict[str, Resampled]:
        """Each estimator, with groups drawn `counts` times. One too large for a float is left out."""
        log_total = np.logaddexp.reduce(self.log_mass, axis=0)
        share = _share(self.log_mass, log_total)
        episodes = counts @ self.episodes
        mass = np.maximum(counts @ share, np.finfo(float).tiny)
        rewards, returns = counts @ (share * self.reward), counts @ (share[:, -1] * self.returns)
        errors = counts @ (share * self.error)
        with np.errstate(over="ignore", invalid="ignore"):
            total = np.exp(log_total)
            values = {
                "is": returns * total[-1] / episodes,
                "pdis": rewards @ total / episodes,
                "wis": returns / mass[:, -1],
                "wpdis": (rewards / mass).sum(axis=1),
                "dr": counts @ self.start_value / episodes + (errors / mass).sum(axis=1),
            }
        unseen = (self.highest - self.lowest) / max(self.effective_sample_size, 1.0)
        return {
            name: Resampled(float(drawn[0]), drawn[1:], len(self.episodes), unseen)
            for name, drawn in values.items()
            if np.isfinite(drawn).all()
        }


def _running_sum(log_ratio: np.ndarray, starts: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Cumulative sums that begin again with each episode, and stay at −∞ once they reach it."""

    def within(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values, dtype=np.float64)
        return sums - (sums - values)[starts][episode]

    # Masked actions have a log-probability near −1e9, which would swallow the digits of later episodes.
    impossible = log_ratio < -1e4
    return np.where(within(impossible) > 0, -np.inf, within(np.where(impossible, 0.0, log_ratio)))


def _log_sums(logs: np.ndarray, cell: np.ndarray, size: int) -> np.ndarray:
    """log Σ exp(logs) in each cell."""
    peak = np.full(size, -np.inf)
    np.maximum.at(peak, cell, logs)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.bincount(cell, _share(logs, peak[cell]), size))


def _share(log_part: np.ndarray, log_whole: np.ndarray) -> np.ndarray:
    """part / whole, and 0 where both are 0."""
    return np.exp(log_part - np.where(np.isneginf(log_whole), 0.0, log_whole))
