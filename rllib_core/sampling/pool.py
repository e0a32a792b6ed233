"""Samplers as Ray actors. One that dies or hangs is replaced."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.cluster import AbortedError
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.sampling.actor import Weights
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.envs import EnvError
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.recorder import Tally
from policyline.rllib_core.sampling.sampler import Batch, Sampler, SamplerSetup

logger = logging.getLogger(__name__)

_MOST_REPLACEMENTS = 2
_START_SECONDS = 600.0
_CLOSE_SECONDS = 5.0


class _Worker:
    def start(
        self,
        blueprints: Mapping[str, Blueprint],
        frozen: Mapping[str, Weights],
        env: EnvConfig,
        count: int,
        setup: SamplerSetup,
    ) -> None:
        torch.set_num_threads(1)
        policies = {name: blueprint.build().policy for name, blueprint in blueprints.items()}
        self.sampler = Sampler(policies, make_envs(env, count, setup.offset), setup).speed_up()
        self.sampler.load(frozen)
        self.frozen = list(frozen)

    def sample(self, iteration: int, weights: Mapping[str, Weights], fresh: bool) -> Batch:
        if fresh:
            self.sampler.reset(iteration)
        batch = self.sampler.sample(iteration, weights)
        for name in self.frozen:
            del batch.rollouts[name]
        return batch

    def close(self) -> None:
        self.sampler.close()


class SamplerPool:
    """Splits the environments among `size` actors, and samples as one `Sampler` would."""

    def __init__(
        self,
        ray: Any,
        blueprints: Mapping[str, Blueprint],
        frozen: Mapping[str, Weights],
        env: EnvConfig,
        setup: SamplerSetup,
        size: int,
        timeout: float,
    ) -> None:
        self.ray, self.blueprints, self.env, self.setup, self.timeout = ray, blueprints, env, setup, timeout
        self.frozen = frozen
        self.aborted = threading.Event()
        self._shares = list(pairwise(env.num_envs * number // size for number in range(size + 1)))
        self.actors: dict[int, Any] = {}
        self._starting: dict[int, Any] = {}
        self._fresh: set[int] = set()
        for number in range(size):
            self._launch(number)

    def reset(self, iteration: int) -> None:
        """The next batch starts fresh episodes."""
        self._fresh = set(self.actors)
        self.aborted.clear()

    def wait_until_ready(self) -> None:
        problems = self._collect(self._starting, _START_SECONDS)[1]
        self._starting = {}
        for number, problem in problems.items():
            raise EnvError(f"sampler {number} could not start: it {problem}")

    def sample(self, iteration: int, weights: Mapping[str, Weights]) -> Batch:
        shared = self.ray.put(weights)
        batches: dict[int, Batch] = {}
        for attempt in range(_MOST_REPLACEMENTS + 1):
            self.wait_until_ready()
            calls = {
                number: actor.sample.remote(iteration, shared, number in self._fresh)
                for number, actor in self.actors.items()
                if number not in batches
            }
            self._fresh.clear()
            done, lost = self._collect(calls, self.timeout)
            batches |= done
            for number, problem in lost.items():
                first, stop = self._shares[number]
                message = f"sampler {number} (envs {first} to {stop - 1}) {problem}"
                self._launch(number)
                if attempt == _MOST_REPLACEMENTS:
                    raise EnvError(f"{message}, as did its replacements")
                logger.warning("Replacing %s", message)
            if not lost:
                break
        parts = [batches[number] for number in sorted(batches)]
        return Batch(
            {name: [part.rollouts[name][0] for part in parts] for name in parts[0].rollouts},
            sum(part.steps for part in parts),
            {name: sum((part.tallies[name] for part in parts), Tally()) for name in self.blueprints},
        )

    def close(self) -> None:
        """Environments get a moment to release what they hold, such as a simulator."""
        closing = [actor.close.remote() for actor in self.actors.values()]
        self.ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for actor in self.actors.values():
            self.ray.kill(actor)

    def _launch(self, number: int) -> None:
        if number in self.actors:
            self.ray.kill(self.actors[number])
        first, stop = self._shares[number]
        # Samplers that wait on their environments may well outnumber the cores, so each reserves only a sliver.
        # One that reserved nothing would be placed at random, whatever the strategy.
        actor = self.ray.remote(_Worker).options(num_cpus=0.001, scheduling_strategy="SPREAD").remote()
        self._starting[number] = actor.start.remote(
            self.blueprints, self.frozen, self.env, stop - first, replace(self.setup, offset=first)
        )
        self.actors[number] = actor
        self._fresh.add(number)

    def _collect(self, calls: dict[int, Any], timeout: float) -> tuple[dict[int, Any], dict[int, str]]:
        """The results that arrive in time, and what went wrong with the others."""
        deadline = time.monotonic() + timeout
        ready: list[Any] = []
        while len(ready) < len(calls) and (left := deadline - time.monotonic()) > 0:
            if self.aborted.is_set():
                raise AbortedError
            ready, _ = self.ray.wait(list(calls.values()), num_returns=len(calls), timeout=min(left, 0.2))
        results, problems = {}, {}
        for number, call in calls.items():
            if call not in ready:
                problems[number] = f"gave nothing for {timeout:g} s (resources.sampler_timeout)"
                continue
            try:
                results[number] = self.ray.get(call)
            except self.ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, InputError | TrainingError):
                    raise error.cause from None
                problems[number] = f"failed: {error.cause}"
            except self.ray.exceptions.RayError:
                problems[number] = "died"
        return results, problems
