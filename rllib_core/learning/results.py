"""What an iteration's updates came to, from the step's logs."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.learning.optimization import Optimization

MOST_SKIPS = 10
"""Non-finite updates in a row at which training fails."""


@dataclass
class Learned:
    """An iteration's results: counts, and each statistic's mean over the updates that were applied."""

    updates: int = 0
    skipped: int = 0
    stats: dict[str, float] = field(default_factory=dict)


def summarize(logs: dict[str, np.ndarray], optimization: Optimization) -> Learned:
    """Merges the logs of `Step.run`. One phase's statistics keep their names; several get the phase's prefix."""
    phases = [phase.name for phase in optimization.phases]
    # On the few numbers of an iteration, lists are several times cheaper than arrays.
    lists = {key: values.tolist() for key, values in logs.items() if key != "td_error"}
    skipped = sum(map(any, zip(*(lists[f"{phase}/skipped"] for phase in phases), strict=True)))
    learned = Learned(int(sum(lists[f"{phases[0]}/applied"])), skipped)
    for key, values in lists.items():
        *rank, phase, name = key.split("/")
        if name not in ("share", "applied", "skipped") and any(applied := lists[f"{phase}/applied"]):
            share = sum(compress(lists["/".join([*rank, phase, "share"])], applied))
            label = "/".join([*rank, f"{phase}_{name}" if len(phases) > 1 else name])
            learned.stats[label] = sum(compress(values, applied)) / share if share else float("nan")
    if len(phases) > 1 and f"{phases[0]}_loss" in learned.stats:
        learned.stats["loss"] = sum(learned.stats.get(f"{phase}_loss", 0.0) for phase in phases)
    return learned


class SkipGuard:
    """Fails a run of non-finite updates."""

    def __init__(self) -> None:
        self.run = 0

    def check(self, logs: dict[str, np.ndarray], learned: Learned, optimization: Optimization) -> None:
        if learned.updates and not learned.skipped:
            self.run = 0
            return
        skipped = {phase.name: logs[f"{phase.name}/skipped"] > 0 for phase in optimization.phases}
        failed = np.any(list(skipped.values()), 0)
        good = np.flatnonzero(~failed & (logs[f"{optimization.phases[0].name}/applied"] > 0))
        self.run = int(failed[good[-1] :].sum()) if len(good) else self.run + int(failed.sum())
        if self.run >= MOST_SKIPS and failed.any():
            last = np.flatnonzero(failed)[-1]
            phase = next(name for name, flags in skipped.items() if flags[last])
            bad = [key for key, log in logs.items() if key.startswith(f"{phase}/") and not np.isfinite(log[last])]
            raise TrainingError(
                f"{self.run} updates in a row after update {int(optimization.updates)} were not finite "
                f"({', '.join(bad)}); check the loss, the scale of the rewards and the learning rate"
            )
