"""One policy's learning, an iteration at a time."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.config import ReplayConfig
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.learning.feeds import EpochFeed, Plan, ReplayFeed
from policyline.rllib_core.learning.optimization import Optimization
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.step import Step
from policyline.rllib_core.learning.tracing import Mode
from policyline.rllib_core.ops.seeding import Streams, seeded_torch, stream
from policyline.rllib_core.storage import prefixed, section

MOST_SKIPS = 10
"""Non-finite updates in a row at which training fails."""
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


@dataclass
class Learned:
    """An iteration's results: counts, and each statistic's mean over the updates that were applied."""

    updates: int = 0
    skipped: int = 0
    stats: dict[str, float] = field(default_factory=dict)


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
