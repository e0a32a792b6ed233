"""The loop's three stages, and the queues that join them."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from policyline.rllib_core.cluster import AbortedError
from policyline.rllib_core.learning.group import LearnerGroup
from policyline.rllib_core.learning.host import LearnerHost, Outcome
from policyline.rllib_core.learning.threads import use_threads
from policyline.rllib_core.sampling.actor import Weights
from policyline.rllib_core.sampling.sampler import Batch
from policyline.rllib_core.training.sources import Source
from policyline.rllib_core.training.spec import RoundConfig


@dataclass
class Ticket:
    """One iteration on its way through the stages."""

    iteration: int
    step: int
    lag: int
    batch: Batch
    seconds: dict[str, float] = field(default_factory=dict)
    queue_depth: int = 0


class Pipeline:
    """What outlives rounds. The sampler takes one entry of `versions` for each batch, and the learner adds one.

    It starts with lag + 1 entries. That fixes which weights sample which batch, bounds both queues, and is why
    lag + 1 rollout buffers and device slots are enough.
    """

    def __init__(
        self,
        source: Source,
        learners: LearnerHost | LearnerGroup,
        weights: Mapping[str, Weights],
        lag: int,
        iteration: int,
        step: int,
    ) -> None:
        self.source, self.learners = source, learners
        self.iteration, self.step = iteration, step
        self.versions: SimpleQueue[tuple[int, Mapping[str, Weights]] | None] = SimpleQueue()
        for _ in range(lag + 1):
            self.versions.put((iteration, weights))
        source.reset(iteration)


class Round:
    """Run `sample`, `load` and `learn` at once, in three threads. When one fails, the others return."""

    def __init__(
        self,
        pipeline: Pipeline,
        limits: RoundConfig,
        total_steps: int,
        on_iteration: Callable[[Ticket, Outcome], None],
        on_end: Callable[[], None],
    ) -> None:
        self.pipeline, self.limits, self.total_steps = pipeline, limits, total_steps
        self.on_iteration, self.on_end = on_iteration, on_end
        self._sampled: SimpleQueue[Ticket | None] = SimpleQueue()
        self._loaded: SimpleQueue[Ticket | None] = SimpleQueue()
        self._stopping = self._aborted = False

    def sample(self) -> None:
        pipeline = self.pipeline
        deadline = time.monotonic() + self.limits.seconds
        last = pipeline.iteration + (self.limits.iterations or 1 << 62)
        with self._stage():
            while (version := pipeline.versions.get()) and not self._aborted:
                began = time.perf_counter()
                batch = pipeline.source.sample(pipeline.iteration, version[1])
                seconds = {"sample": time.perf_counter() - began}
                ticket = Ticket(pipeline.iteration, pipeline.step, pipeline.iteration - version[0], batch, seconds)
                pipeline.iteration += 1
                pipeline.step += batch.steps
                self._sampled.put(ticket)
                done = pipeline.step >= self.total_steps or pipeline.iteration >= last
                if done or self._stopping or time.monotonic() >= deadline:
                    break
            self._sampled.put(None)

    def load(self) -> None:
        with self._stage():
            while (ticket := self._sampled.get()) and not self._aborted:
                began = time.perf_counter()
                self.pipeline.learners.load(ticket.iteration, ticket.batch.rollouts)
                ticket.seconds["load"] = time.perf_counter() - began
                self._loaded.put(ticket)
            self._loaded.put(None)

    def learn(self) -> None:
        with self._stage():
            idle_since = time.perf_counter()
            while (ticket := self._loaded.get()) and not self._aborted:
                began = time.perf_counter()
                ticket.queue_depth = self.pipeline.iteration - ticket.iteration - 1
                outcome = self.pipeline.learners.learn(ticket.iteration, ticket.step, ticket.step + ticket.batch.steps)
                ticket.seconds |= {"wait": began - idle_since, "learn": time.perf_counter() - began}
                self.on_iteration(ticket, outcome)
                self.pipeline.versions.put((ticket.iteration + 1, outcome.weights))
                idle_since = time.perf_counter()
            if not self._aborted:
                self.on_end()

    def stop(self) -> None:
        """Ends the round once the batches in flight are learned."""
        self._stopping = True

    def abort(self) -> None:
        """Ends the round now. The trainer must then be restored from a checkpoint."""
        self._aborted = True
        for queue in (self.pipeline.versions, self._sampled, self._loaded):
            queue.put(None)
        for remote in (self.pipeline.source, self.pipeline.learners):
            if event := getattr(remote, "aborted", None):
                event.set()

    @contextmanager
    def _stage(self) -> Iterator[None]:
        use_threads(1)  # The learners take their own number when they learn.
        try:
            with suppress(AbortedError):
                yield
        except BaseException:
            self.abort()
            raise
        finally:
            use_threads(1)
