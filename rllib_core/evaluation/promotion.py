"""The promotion rule: a challenger replaces its rival only on evidence that it is no worse."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from policyline.rllib_core.evaluation.config import PromotionConfig
from policyline.rllib_core.evaluation.intervals import Estimate, Uncertain
from policyline.rllib_core.evaluation.result import Basis

CONFIDENCE = 0.95
# Play stops early only on evidence this strong, so a challenger that would have won is all but never lost.
HOPELESS = 0.9999

Verdict = Literal["promoted", "rejected", "inconclusive"]


class Comparison(BaseModel, frozen=True):
    """A verdict and its evidence. The bounds of `difference` are one-sided, each at 95%."""

    verdict: Verdict
    reason: str
    basis: Basis
    rival_name: str
    challenger: Estimate | None = None
    rival: Estimate | None = None
    difference: Estimate | None = None
    episodes: int = 0
    discount: float | None = None
    margin: float
    min_return: float | None
    seed: int | None = None


def inconclusive(config: PromotionConfig, basis: Basis, rival_name: str, reason: str) -> Comparison:
    """The outcome where the two cannot be compared at all."""
    settings = config.model_dump(include={"margin", "min_return"})
    return Comparison(verdict="inconclusive", reason=reason, basis=basis, rival_name=rival_name, **settings)


def paired(challenger: np.ndarray, rival: np.ndarray) -> Uncertain:
    """The mean difference between returns from the same starting states."""
    difference = Uncertain.mean_of(challenger - rival)
    # A few episodes can agree by luck and show no spread, so allow for one that goes the other way.
    unseen = float(np.ptp([challenger, rival])) / len(challenger)
    return replace(difference, error=math.hypot(difference.error, unseen))


def decide(
    config: PromotionConfig,
    challenger: Uncertain,
    difference: Uncertain,
    rival_name: str,
    doubt: str | None = None,
) -> tuple[Verdict, str]:
    """The verdict and its reason. `difference` is challenger minus rival; `doubt` voids the evidence."""
    if doubt is not None:
        return "inconclusive", f"The evidence is unreliable: {doubt}."
    if config.min_return is not None and challenger.value < config.min_return:
        return "rejected", (
            f"The challenger's return, {challenger.value:.4g}, is below min_return, {config.min_return:g}."
        )
    low, high = difference.bounds(CONFIDENCE)
    bar = 0.0 - config.margin
    found = f"The challenger's return differs from that of {rival_name} by {difference.value:+.4g}"
    if low > bar:
        return "promoted", f"{found}, and the lower bound, {low:+.4g}, is above {bar:g}."
    if high < bar:
        return "rejected", f"{found}, and the upper bound, {high:+.4g}, is below {bar:g}."
    return "inconclusive", f"{found}, and the bounds, {low:+.4g} to {high:+.4g}, do not rule out {bar:g}."


def out_of_reach(config: PromotionConfig, challenger: np.ndarray, rival: np.ndarray) -> bool:
    """Whether the paired returns so far leave no real chance of promotion."""
    if paired(challenger, rival).bounds(HOPELESS)[1] < -config.margin:
        return True
    best = Uncertain.mean_of(challenger).bounds(HOPELESS)[1]
    return config.min_return is not None and best < config.min_return
