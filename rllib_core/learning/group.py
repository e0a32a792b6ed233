"""Learners as Ray actors, one for each device, joined by `torch.distributed`."""

import socket
import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed
from torch import Tensor

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.cluster import AbortedError
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.learning.host import HostSetup, LearnerHost, Outcome
from policyline.rllib_core.learning.ranks import Ranks

_PLACEMENT_SECONDS = 300
_COLLECTIVE_TIMEOUT = timedelta(minutes=10)


class LearnerLostError(RuntimeError):
    """A learner died or failed. The group must be started again, from a checkpoint."""


class _Member:
    def place(self) -> tuple[str, str]:
        import ray

        return socket.gethostname(), ray.util.get_node_ip_address()

    def listen(self) -> int:
        """Opens the rendezvous on this node's cluster address alone; torch would listen on all of them."""
        server = socket.create_server((self.place()[1], 0))
        port = server.getsockname()[1]
        self._listener = server.detach()
        return port

    def start(self, setup: HostSetup, ranks: Ranks, meeting: str | tuple[str, int]) -> None:
        store: Any
        if isinstance(meeting, str):
            store = torch.distributed.FileStore(str(Path(tempfile.gettempdir(), meeting)), ranks.size)
        else:
            listener = None if ranks.rank else self._listener
            store = torch.distributed.TCPStore(*meeting, ranks.size, not ranks.rank, master_listen_fd=listener)
        backend = "nccl" if setup.device == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, store=store, rank=ranks.rank, world_size=ranks.size, timeout=_COLLECTIVE_TIMEOUT
        )
        self.host = LearnerHost(setup, ranks)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.host, method)(*arguments)


class LearnerGroup:
    """`size` hosts that act as one `LearnerHost`."""

    def __init__(self, ray: Any, setup: HostSetup, size: int) -> None:
        self.ray, self.aborted = ray, threading.Event()
        gpus = int(setup.device == "cuda")
        # A sliver of a CPU places a learner without starving Ray Data, which hangs when actors hold every core.
        self._placement = ray.util.placement_group([{"CPU": 0.01, **({"GPU": 1} if gpus else {})}] * size)
        self.actors: list[Any] = []
        try:
            if not self._placement.wait(_PLACEMENT_SECONDS):
                raise LearnerLostError(
                    f"Ray found no room for {size} learners on {setup.device} in {_PLACEMENT_SECONDS} s"
                )
            for rank in range(size):
                strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(self._placement, rank)
                options = {
                    "num_cpus": 0.01,
                    "num_gpus": gpus,
                    "max_concurrency": 2,
                    "scheduling_strategy": strategy,
                }
                self.actors.append(ray.remote(_Member).options(**options).remote())
            places = self._results([actor.place.remote() for actor in self.actors])
            meeting: str | tuple[str, int] = f"policyline-learners-{uuid.uuid4().hex}"
            if len(set(places)) > 1:
                meeting = places[0][1], self._results([self.actors[0].listen.remote()])[0]
            self._results(
                [actor.start.remote(setup, Ranks(rank, size), meeting) for rank, actor in enumerate(self.actors)]
            )
        except BaseException:
            self.close()
            raise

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
        return self._everyone("verify")[0]

    def networks(self) -> dict[str, dict[str, Tensor]]:
        return self._results([self.actors[0].call.remote("networks")])[0]

    def state_dict(self) -> dict[str, Tensor]:
        return self._results([self.actors[0].call.remote("state_dict")])[0]

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._everyone("load_state_dict", self.ray.put(SampleBatch(state)))

    def load_networks(self, networks: Mapping[str, Mapping[str, Tensor]]) -> None:
        self._everyone("load_networks", networks)

    def close(self) -> None:
        for actor in self.actors:
            self.ray.kill(actor)
        self.ray.util.remove_placement_group(self._placement)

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
