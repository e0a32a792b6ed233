"""Learners as Ray actors, one for each device, joined by `torch.distributed`."""

import logging
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

from torch import Tensor

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.cluster import AbortedError
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.learning.host import HostSetup, LearnerHost, Outcome
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.rendezvous import Rendezvous

logger = logging.getLogger(__name__)

_PLACEMENT_SECONDS = 300


class LearnerLostError(RuntimeError):
    """A learner died or failed. The group must be started again, from a checkpoint."""


class _Member:
    def __init__(self, meeting: str, ranks: Ranks) -> None:
        self.rendezvous, self.ranks = Rendezvous(meeting), ranks
        self.records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logging.getLogger("policyline").addHandler(QueueHandler(self.records))

    def join(self, device: str) -> None:
        self.rendezvous.join(self.ranks, device)

    def build(self, setup: HostSetup) -> None:
        self.host = LearnerHost(setup, self.ranks)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.host, method)(*arguments)

    def warnings(self) -> list[str]:
        records = [self.records.get() for _ in range(self.records.qsize())]
        return [record.getMessage() for record in records if record.levelno >= logging.WARNING]


class LearnerGroup:
    """`size` hosts that act as one `LearnerHost`."""

    def __init__(self, ray: Any, setup: HostSetup, size: int) -> None:
        self.ray, self.aborted, self._meeting = ray, threading.Event(), uuid.uuid4().hex
        gpus = int(setup.device == "cuda")
        # A sliver of a CPU places a learner without starving Ray Data, which hangs when actors hold every core.
        # GPUs of one node have the fastest links; learners on CPUs need the cores of as many nodes as there are.
        bundle = {"CPU": 0.01, **({"GPU": 1} if gpus else {})}
        self._placement = ray.util.placement_group([bundle] * size, "PACK" if gpus else "SPREAD")
        self.actors: list[Any] = []
        try:
            deadline = time.monotonic() + _PLACEMENT_SECONDS
            # Short waits let a signal through.
            while not self._placement.wait(1):
                if time.monotonic() > deadline:
                    raise LearnerLostError(
                        f"Ray found no room for {size} learners on {setup.device} in {_PLACEMENT_SECONDS} s"
                    )
            for rank in range(size):
                strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(self._placement, rank)
                member = ray.remote(num_cpus=0.01, num_gpus=gpus, max_concurrency=2)(_Member)
                self.actors.append(
                    member.options(scheduling_strategy=strategy).remote(self._meeting, Ranks(rank, size))
                )
            self._results([actor.join.remote(setup.device) for actor in self.actors])
            self.build(setup)
        except BaseException:
            self.close()
            raise

    def build(self, setup: HostSetup) -> None:
        """Gives the same processes new networks to learn, on the same device."""
        shared = self.ray.put(setup)
        self._results([actor.build.remote(shared) for actor in self.actors])

    def load(self, iteration: int, rollouts: Mapping[str, Sequence[Rollout]]) -> None:
        self._everyone("load", iteration, self.ray.put(rollouts))

    def learn(self, iteration: int, step: int, next_step: int) -> Outcome:
        """Rank 0's outcome, with every rank's own statistics under `rank<n>/`."""
        outcomes: list[Outcome] = self._everyone("learn", iteration, step, next_step)
        for name, learned in outcomes[0].learned.items():
            learned.stats = {
                key.replace("rank/", f"rank{rank}/"): value
                for rank, outcome in enumerate(outcomes)
                for key, value in outcome.learned[name].stats.items()
                if rank == 0 or key.startswith("rank/")
            }
        return outcomes[0]

    def verify(self) -> dict[str, str]:
        """The modes in use. It also passes on what the learners have warned of, which nobody would see otherwise."""
        modes = self._everyone("verify")[0]
        warned = self._results([actor.warnings.remote() for actor in self.actors])
        for message in dict.fromkeys(message for own in warned for message in own):
            logger.warning("%s", message)
        return modes

    def networks(self) -> dict[str, dict[str, Tensor]]:
        return self._results([self.actors[0].call.remote("networks")])[0]

    def state_dict(self) -> dict[str, Tensor]:
        return self._results([self.actors[0].call.remote("state_dict")])[0]

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._everyone("load_state_dict", self.ray.put(SampleBatch(state)))

    def load_networks(self, networks: Mapping[str, Mapping[str, Tensor]]) -> None:
        self._everyone("load_networks", {name: SampleBatch(own) for name, own in networks.items()})

    def close(self) -> None:
        for actor in self.actors:
            self.ray.kill(actor)
        self.ray.util.remove_placement_group(self._placement)
        Rendezvous(self._meeting).clear()

    def _everyone(self, method: str, *arguments: Any) -> list[Any]:
        return self._results([actor.call.remote(method, *arguments) for actor in self.actors])

    def _results(self, calls: list[Any]) -> list[Any]:
        """Raises at the first failure: the other ranks would wait for the lost one in their next all-reduce."""
        results, pending = {}, calls
        while pending:
            if self.aborted.is_set():
                raise AbortedError
            ready, pending = self.ray.wait(pending, timeout=0.2)
            for call in ready:
                try:
                    results[call] = self.ray.get(call)
                except self.ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", None)
                    if isinstance(cause, InputError | TrainingError):
                        raise cause from None
                    raise LearnerLostError(f"learner {calls.index(call)} failed: {cause or 'it died'}") from error
        return [results[call] for call in calls]
