"""Where batches come from: samplers or logs. The loop treats them alike."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.offline.dataset import Dataset
from policyline.rllib_core.offline.episodes import Episodes, spans, take
from policyline.rllib_core.ops.conversion import to_tensors
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.actor import Weights
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.sampler import Batch
from policyline.rllib_core.training.spec import Spec

_LEARNED_FROM = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "first")


class Source(Protocol):
    def reset(self, iteration: int) -> None: ...

    def sample(self, iteration: int, weights: Mapping[str, Weights]) -> Batch: ...

    def close(self) -> None: ...


class LogReader:
    """Draws an iteration's rows from one partition. A batch depends on the seed and the iteration alone."""

    def __init__(self, dataset: Dataset, spec: Spec, policy: Policy) -> None:
        self.dataset, self.seed, self.total = dataset, spec.seed, spec.total_steps
        self.updates: int = spec.algorithm.updates  # type: ignore[attr-defined]
        length = spec.network.sequence_length if policy.memory else 1
        self.size = max(spec.algorithm.minibatch_size // length, 1) * length
        self.in_order = bool(policy.memory)
        # A visit to a partition is about one pass over it, or shorter if the run must reach them all.
        one_pass = dataset.rows // (dataset.partitions * self.updates * self.size)
        self.visit = max(min(one_pass, self.total // (self.updates * dataset.partitions)), 1)
        self._held: tuple[int, Episodes] | None = None
        self._shortfall = 0

    def reset(self, iteration: int) -> None:
        pass

    def go_on_from(self, iteration: int, step: int) -> None:
        """A finished run that is given more steps may have ended on a short iteration."""
        self._shortfall = iteration * self.updates - step

    def sample(self, iteration: int, weights: Mapping[str, Weights]) -> Batch:
        episodes, rng = self._partition(iteration), stream(self.seed, "logs", iteration)
        updates = min(self.updates, self.total + self._shortfall - iteration * self.updates)
        count = updates * self.size
        if self.in_order:
            rows, first = self._stretches(episodes, count, rng)
        else:
            rows, first = rng.integers(episodes.rows, size=count), np.ones(count, bool)
        columns = SampleBatch(to_tensors(take(episodes.columns, rows) | {"first": first}))
        columns["reward"] = columns["reward"].float()
        rollout = Rollout.from_rows(columns.under(*_LEARNED_FROM))
        return Batch({DEFAULT_POLICY: [rollout]}, updates)

    def close(self) -> None:
        self._held = None

    def _stretches(self, episodes: Episodes, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`count` rows of episodes laid end to end, and where memory is cleared.

        An episode longer than a batch is taken as several, or its later rows would never be drawn.
        """
        first = episodes.columns["step"] % (self.updates * self.size) == 0
        starts = np.flatnonzero(first)
        lengths = np.diff(starts, append=episodes.rows)
        chosen = rng.integers(len(starts), size=count)
        chosen = chosen[: np.searchsorted(lengths[chosen].cumsum(), count) + 1]
        rows = spans(starts[chosen], lengths[chosen])[:count]
        return rows, first[rows]

    def _partition(self, iteration: int) -> Episodes:
        lap, place = divmod(iteration // self.visit, self.dataset.partitions)
        index = int(stream(self.seed, "partitions", lap).permutation(self.dataset.partitions)[place])
        if self._held is None or self._held[0] != index:
            self._held = index, self.dataset.read(index)
        return self._held[1]
