"""One policy's learning, an iteration at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.config import ReplayConfig
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.learning.feeds import EpochFeed, Plan, ReplayFeed
from policyline.rllib_core.learning.optimization import Optimization
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.results import Learned, SkipGuard, summarize
from policyline.rllib_core.learning.step import Step
from policyline.rllib_core.learning.tracing import Mode
from policyline.rllib_core.ops.seeding import Streams, seeded_torch, stream
from policyline.rllib_core.storage import prefixed, section

_WINDOW_BYTES = {"cpu": 32 << 20, "cuda": 1 << 30}
"""The minibatches that are gathered at once. A GPU stands idle between windows, so it gets few."""


@dataclass(frozen=True)
class LearnerSetup:
    seed: int
    total_steps: int
    mode: Mode = "eager"
    cache: Path | None = None
    device_bytes: int = 1 << 62
    """What batches and replay may take on the device."""


def shard(plan: Plan, start: int, stop: int, ranks: Ranks) -> SampleBatch:
    """This learner's [updates, rows, ...] part of some minibatches. Sequences are dealt out in turn."""
    index = plan.index[start:stop]
    whole = plan.whole if len(index) == len(plan.index) else plan.whole.take(slice(start, stop))
    if ranks.size > 1:
        size = index.shape[2]
        own = np.arange(ranks.rank, -(-size // ranks.size) * ranks.size, ranks.size)
        index, whole = index[:, :, own % size], whole.map(lambda column: column[:, :, own % size])
        whole["weight"][:, :, own >= size] = 0
    return SampleBatch(plan.gather(index), **whole.map(lambda column: column.flatten(1, 2)))


def add_noise(plan: Plan, algorithm: Algorithm, rng: np.random.Generator) -> Plan:
    if algorithm.noise_width:
        noise = rng.standard_normal((*plan.index.shape, algorithm.noise_width), np.float32)
        plan.whole["noise"] = torch.from_numpy(noise).to(plan.whole["weight"].dtype)
    return plan


class Learner:
    """Every rank holds the whole batch, replay and normalisers, and computes its shard of each gradient."""

    def __init__(self, algorithm: Algorithm, example: Rollout, setup: LearnerSetup, ranks: Ranks | None = None) -> None:
        self.algorithm, self.setup, self.ranks = algorithm, setup, ranks or Ranks()
        self.optimization = Optimization(algorithm)
        self.guard = SkipGuard()
        self._streams = Streams(setup.seed, "learn")
        self.feed: EpochFeed | ReplayFeed
        if isinstance(algorithm.config, ReplayConfig):
            self.feed = ReplayFeed(algorithm, example, setup.device_bytes)
        else:
            self.feed = EpochFeed(algorithm, example)
        rng = stream(0, "rehearsal")
        with torch.no_grad():
            plan = add_noise(self.feed.rehearse(example, rng), algorithm, rng)
        one = shard(plan, 0, 1, self.ranks).to(algorithm.policy.device)
        room = min(_WINDOW_BYTES[algorithm.policy.device.type], setup.device_bytes)
        count = min(len(plan.index), max(room // one.nbytes, 1))
        window = one.map(lambda column: column.expand(count, *column.shape[1:]).clone())
        self.optimization.set_training(True)
        self.step = Step(self.optimization, window, self.ranks)
        self.step.speed_up(setup.mode, setup.cache)
        self.optimization.set_training(False)

    @torch.no_grad()
    def learn(self, rollout: Rollout, iteration: int, step: int, next_step: int) -> Learned:
        """Learns from the batch that took the run from `step` to `next_step`."""
        rng = self._streams.at(iteration)
        scalars = self.optimization.begin_iteration(step, self.setup.total_steps)
        self.algorithm.observe(rollout)
        plan = self.feed.plan(rollout, rng, next_step, self.setup.total_steps)
        self.algorithm.policy.exploration.advance(next_step, self.setup.total_steps)
        if plan is None:
            return Learned()
        logs = self._run(add_noise(plan, self.algorithm, rng), int(rng.integers(1 << 62)))
        learned = summarize(logs, self.optimization)
        self.guard.check(logs, learned, self.optimization)
        if isinstance(self.feed, ReplayFeed) and self.feed.replay.priorities and "td_error" in logs:
            self.feed.replay.prioritise(plan.index[:, 0], self._from_all_ranks(logs["td_error"], plan.index.shape[2]))
        learned.stats |= plan.stats | {"learning_rate": scalars["learning_rate"]}
        return learned

    def verify(self) -> None:
        self.optimization.set_training(True)
        self.step.verify()
        self.optimization.set_training(False)

    def state_dict(self) -> dict[str, Tensor]:
        return self.optimization.state_dict() | prefixed("replay", self.feed.state_dict())

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.optimization.load_state_dict(state)
        self.feed.load_state_dict(section("replay", state))
        self.guard = SkipGuard()

    def _run(self, plan: Plan, seed: int) -> dict[str, np.ndarray]:
        window, parts = self.step.window, []
        self.optimization.set_training(True)
        with seeded_torch(seed + self.ranks.rank, self.step.device):
            for start in range(0, len(plan.index), window.rows):
                minibatches = shard(plan, start, start + window.rows, self.ranks)
                for name, column in minibatches.items():
                    if window[name].is_cpu:
                        window[name].numpy()[: len(column)] = column.numpy()
                    else:
                        staged = column if column.is_cuda else column.pin_memory()
                        window[name][: len(column)].copy_(staged, non_blocking=True)
                parts.append(self.step.run(minibatches.rows))
        self.optimization.set_training(False)
        if self.ranks.size > 1:
            # Layers such as batch normalisation gather statistics from their own shard.
            for module in self.optimization.modal:
                for buffer in filter(torch.is_floating_point, module.buffers(recurse=False)):
                    self.ranks.add_up(buffer).div_(self.ranks.size)
        return (
            parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        )

    def _from_all_ranks(self, values: np.ndarray, size: int) -> np.ndarray:
        """The inverse of `shard`, for a value of each row."""
        spread = np.zeros((*values.shape, self.ranks.size), values.dtype)
        spread[..., self.ranks.rank] = values
        joined = self.ranks.add_up(torch.from_numpy(spread).to(self.step.device))
        return joined.numpy(force=True).reshape(len(values), -1)[:, :size]
