"""Confidence bounds on a mean, from paired samples or from a bootstrap over groups of episodes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

RESAMPLES = 2000


class Estimate(BaseModel, frozen=True):
    """A value and its 95% interval. A single episode gives no interval."""

    name: str
    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Uncertain:
    """A value, the shape of its sampling error over `units` independent units, and `slack` for its bias."""

    value: float
    error: float
    skew: float
    units: int
    slack: float = 0.0

    @classmethod
    def mean_of(cls, samples: np.ndarray) -> Self:
        samples, count = np.asarray(samples, np.float64), len(samples)
        spread, skew = _spread_and_skew(samples)
        error = spread / math.sqrt(max(count - 1, 1))
        return cls(float(samples.mean()), error, skew / math.sqrt(count), count)

    def bounds(self, confidence: float) -> tuple[float, float]:
        """A lower and an upper bound, each of which alone holds with this confidence.

        Student's bounds are too tight on the side of a long tail, which is where rare failures lie. That
        side is moved out by Hall's cubic transformation (1992); the other is never moved in.
        """
        if self.units < 2:
            return -math.inf, math.inf
        from scipy.special import stdtrit

        plain = float(stdtrit(self.units - 1, confidence))
        skew = min(abs(self.skew), 1.0)
        tail = plain if skew < 1e-6 else 3 / skew * (1 - math.cbrt(1 - skew * (plain + skew / 6)))
        below, above = (tail, plain) if self.skew < 0 else (plain, tail)
        return self.value - below * self.error - self.slack, self.value + above * self.error + self.slack

    def estimate(self, name: str, confidence: float = 0.975) -> Estimate:
        low, high = (bound if math.isfinite(bound) else None for bound in self.bounds(confidence))
        return Estimate(name=name, value=self.value, low=low, high=high)


@dataclass(frozen=True)
class Resampled:
    """An estimator's value on the logs and on each resample. Two on the same logs subtract in pairs.

    A bootstrap cannot see an outcome that the logs lack, so `unseen`, what one more extreme outcome would
    move the value by, joins its error.
    """

    value: float
    replicates: np.ndarray
    units: int
    unseen: float = 0.0
    slack: float = 0.0

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(
            self.value - other.value,
            self.replicates - other.replicates,
            self.units,
            math.hypot(self.unseen, other.unseen),
            self.slack + other.slack,
        )

    def uncertain(self) -> Uncertain:
        spread, skew = _spread_and_skew(self.replicates)
        spread *= math.sqrt(self.units / max(self.units - 1, 1))
        return Uncertain(self.value, math.hypot(spread, self.unseen), skew, self.units, self.slack)


def resample_counts(groups: int) -> np.ndarray:
    """How often each group is drawn, [1 + RESAMPLES, groups]. Row 0 is the logs as they are."""
    draws = np.random.default_rng(0).integers(groups, size=(RESAMPLES, groups))
    draws += groups * np.arange(RESAMPLES)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return np.vstack([np.ones(groups), counts])


def _spread_and_skew(samples: np.ndarray) -> tuple[float, float]:
    centred = samples - samples.mean()
    largest = float(np.abs(centred).max())
    if largest == 0:
        return 0.0, 0.0
    scaled = centred / largest
    spread = math.sqrt(np.mean(scaled**2))
    return spread * largest, float(np.mean(scaled**3)) / spread**3
