"""From a new batch to the minibatches of an iteration. Nothing here depends on the number of learners."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import psutil
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.config import OnPolicyConfig
from policyline.rllib_core.batch.replay import Replay
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.batch.sequences import sequences, shuffled_minibatches
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.learning.held_out import as_rollout
from policyline.rllib_core.ops.losses import explained_variance, standardize
from policyline.rllib_core.settings import value_at

_BOOKKEEPING = ("valid", "end", "truncated")


@dataclass
class Plan:
    """`index` is [updates, L, S]: S sequences of L rows in each minibatch, L being 1 without memory.

    `gather` fetches the rows at any part of it. `whole` has [updates, L, S, ...] columns that depend on a whole
    minibatch, among them `weight`.
    """

    index: np.ndarray
    gather: Callable[[np.ndarray], SampleBatch]
    whole: SampleBatch
    stats: dict[str, float] = field(default_factory=dict)


def plan_rows(algorithm: Algorithm, rows: SampleBatch, index: np.ndarray) -> Plan:
    """Minibatches of postprocessed `rows`. Padding in `index` repeats a real row, with no weight."""
    valid = (index >= 0) & rows["valid"].numpy(force=True)[index]
    index = np.where(index >= 0, index, index[0, 0, 0])
    dtype = algorithm.policy.features.unit.dtype
    whole = SampleBatch(weight=torch.from_numpy(valid / valid.sum((1, 2), keepdims=True)).to(dtype))
    for name, column in rows.under(*algorithm.standardized).take(index).items():
        mask = torch.from_numpy(valid).to(column.device)
        whole[name] = standardize(column.flatten(1), mask.flatten(1)).view(index.shape)
    unused = {*_BOOKKEEPING, *whole, "state", *(() if "state" in rows else ("first",))}
    columns = SampleBatch({name: column for name, column in rows.items() if name not in unused})

    def gather(part: np.ndarray) -> SampleBatch:
        batch = columns.take(part.reshape(len(part), -1))
        return SampleBatch(batch, **rows.under("state").take(part[:, 0]))

    return Plan(index, gather, whole)


class EpochFeed:
    """Passes over the batch itself: several for an on-policy algorithm, one for rows drawn from logs."""

    def __init__(self, algorithm: Algorithm, example: Rollout) -> None:
        config = algorithm.config
        self.algorithm = algorithm
        self.epochs = config.epochs if isinstance(config, OnPolicyConfig) else 1
        self.length = min(algorithm.network.sequence_length, example.shape[0]) if algorithm.policy.memory else 1
        most = len(sequences(np.ones(example.shape, bool), self.length))
        self.size = min(max(config.minibatch_size // self.length, 1), most)

    def plan(self, rollout: Rollout, rng: np.random.Generator, step: int, total_steps: int) -> Plan | None:
        cut = sequences(rollout.steps["valid"].numpy(force=True), self.length)
        if not len(cut):
            return None
        if self.algorithm.policy.memory and "state" not in rollout.steps:
            rollout = as_rollout(self.algorithm.policy, rollout.transitions())
        rows = self.algorithm.postprocess(rollout)
        plan = plan_rows(self.algorithm, rows, shuffled_minibatches(cut, self.size, self.epochs, rng))
        if "value_target" in rows and "value" in rows:
            explained = explained_variance(rows["value_target"][rows["valid"]], rows["value"][rows["valid"]])
            plan.stats["explained_variance"] = float(explained)
        return plan

    def rehearse(self, example: Rollout, rng: np.random.Generator) -> Plan:
        """A plan of the largest shape, which changes nothing."""
        plan = self.plan(example, rng, 0, 1)
        assert plan
        return plan

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        pass


class ReplayFeed:
    """Inserts the batch, then draws all of the iteration's minibatches. Priorities change between iterations."""

    def __init__(self, algorithm: Algorithm, example: Rollout, device_bytes: int) -> None:
        self.algorithm, self.config = algorithm, algorithm.config
        length, width = example.shape
        needed = self.config.capacity * example.steps.under("obs", "action").nbytes // (length * width)
        self.device = algorithm.policy.device if needed <= device_bytes else torch.device("cpu")
        if self.device.type == "cpu" and needed > psutil.virtual_memory().total:
            raise InputError(f"replay would take {needed / 1e9:.0f} GB, more than there is; lower algorithm.capacity")
        self.replay = Replay(example, self.config.capacity, self.device, self.config.priority_alpha)
        size, dtype = self.config.minibatch_size, algorithm.policy.features.unit.dtype
        self._weight = torch.full((self.config.updates, 1, size), 1 / size, dtype=dtype)

    def plan(self, rollout: Rollout, rng: np.random.Generator, step: int, total_steps: int) -> Plan | None:
        self.replay.insert(rollout)
        if step < self.config.learning_starts or not self.replay.filled:
            return None
        return self._draw(self.replay, rng, value_at(self.config.priority_beta, step, total_steps))

    def rehearse(self, example: Rollout, rng: np.random.Generator) -> Plan:
        replay = Replay(example, 1, self.device, self.config.priority_alpha)
        replay.insert(example)
        return self._draw(replay, rng, 1.0)

    def _draw(self, replay: Replay, rng: np.random.Generator, beta: float) -> Plan:
        config, index = self.config, replay.choose(self._weight.shape, rng)
        whole = SampleBatch(weight=self._weight)
        if replay.priorities:
            whole["importance"] = torch.from_numpy(replay.importance(index, beta)).to(self._weight.dtype)
        return Plan(index, lambda part: replay.transitions(part[:, 0], config.n_step, config.gamma), whole)

    def state_dict(self) -> dict[str, Tensor]:
        return self.replay.state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.replay.load_state_dict(state)
