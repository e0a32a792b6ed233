"""Gathers iterations into a few metric points a second at most."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from policyline.rllib_core.learning.host import Outcome
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.recorder import Tally
from policyline.rllib_core.training.round import Ticket

logger = logging.getLogger(__name__)

OnMetrics = Callable[[dict[str, float], int], None]


def metric_name(policy: str, name: str) -> str:
    return name if policy == DEFAULT_POLICY else f"{policy}/{name}"


class Metrics:
    """Means are weighted by the updates or episodes behind them. One with nothing behind it is left out."""

    def __init__(self, on_metrics: OnMetrics | None) -> None:
        self.on_metrics = on_metrics
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self._sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._steps = 0
        self._warned = False
        self._began = self._since = self._due = time.perf_counter()

    def begin(self) -> None:
        self._began = self._since = self._due = time.perf_counter()

    def add(self, ticket: Ticket, outcome: Outcome) -> None:
        for stage, seconds in {**ticket.seconds, "all_reduce": outcome.all_reduce_seconds}.items():
            self.seconds[stage] += seconds
            self.mean(f"iteration_seconds/{stage}", seconds)
        self.mean("pipeline/lag", ticket.lag)
        self.mean("pipeline/queue_depth", ticket.queue_depth)
        for policy, learned in outcome.learned.items():
            tally = ticket.batch.tallies.get(policy, Tally())
            self.mean(metric_name(policy, "episode/return"), tally.reward, tally.episodes)
            self.mean(metric_name(policy, "episode/length"), tally.steps, tally.episodes)
            for name, value in learned.stats.items():
                self.mean(metric_name(policy, f"learn/{name}"), value * learned.updates, learned.updates)
            counts = {
                "updates": learned.updates,
                "skipped_updates": learned.skipped,
                "episodes": tally.episodes,
            }
            self.counts.update({metric_name(policy, f"total/{name}"): count for name, count in counts.items()})
        self._steps += ticket.batch.steps
        if time.perf_counter() >= self._due:
            self.flush(ticket.step + ticket.batch.steps)

    def warn_of_overhead(self) -> None:
        """Says once if the learners spend longer on agreeing than on computing."""
        if not self._warned and self.seconds["all_reduce"] > self.seconds["learn"] / 2:
            self._warned = True
            logger.warning(
                "The all-reduce takes %.0f%% of learning: use fewer resources.learners or a larger minibatch_size",
                100 * self.seconds["all_reduce"] / self.seconds["learn"],
            )

    def report(self, values: dict[str, float], step: int) -> None:
        if self.on_metrics:
            self.on_metrics(values, step)

    def flush(self, step: int) -> None:
        if not self._sums:
            return
        now = time.perf_counter()
        means = {name: total / weight for name, (total, weight) in self._sums.items() if weight}
        self.report({**means, **self.counts, "speed/steps_per_second": self._steps / (now - self._since)}, step)
        self._sums.clear()
        # Points thin out as a run goes on, so that a long one stores about as many as a short one.
        self._steps, self._since, self._due = 0, now, now + max(0.5, (now - self._began) / 20)

    def mean(self, name: str, total: float, weight: float = 1.0) -> None:
        entry = self._sums[name]
        entry[0] += total
        entry[1] += weight
