"""One training run, from a spec to checkpoints, with neither Prefect nor MLflow."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.algorithms.config import ReplayConfig
from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.cluster import connected
from policyline.rllib_core.learning.group import LearnerGroup
from policyline.rllib_core.learning.host import HostSetup, LearnerHost, Outcome
from policyline.rllib_core.learning.learner import LearnerSetup
from policyline.rllib_core.learning.rehearsal import example_rollout
from policyline.rllib_core.learning.threads import use_threads
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.actor import weights_of
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.pool import SamplerPool
from policyline.rllib_core.sampling.processes import spread
from policyline.rllib_core.sampling.sampler import Sampler, SamplerSetup
from policyline.rllib_core.training.check import build_subjects, check_resources
from policyline.rllib_core.training.checkpoint import Checkpoint
from policyline.rllib_core.training.metrics import Metrics, OnMetrics, metric_name
from policyline.rllib_core.training.placement import needs_ray, place
from policyline.rllib_core.training.round import Pipeline, Round, Ticket
from policyline.rllib_core.training.selection import Selection
from policyline.rllib_core.training.sources import LogReader, Source
from policyline.rllib_core.training.spec import Spec
from policyline.rllib_core.training.warm_start import check_same_spaces, take_over

_ROUND_OVER_SAVE = 10
"""A round lasts at least this many times as long as the last checkpoint, which a replay of images makes slow."""


class Trainer:
    """Use it as a context manager: optionally `warm_start` or `restore`, then `run`; or `start` and rounds."""

    def __init__(self, spec: Spec, cache_dir: Path | None = None, on_metrics: OnMetrics | None = None) -> None:
        check_resources(spec)
        self.spec, self.cache_dir = spec, cache_dir
        self.subjects = build_subjects(spec)
        self.selection = Selection(spec, self.subjects.algorithms)
        self.metrics = Metrics(on_metrics)
        self.iteration = self.steps = 0
        self.modes: dict[str, str] = {}
        self.pipeline: Pipeline | None = None
        self._lag: int = getattr(spec.algorithm, "lag", 1)
        self._restored: Mapping[str, Tensor] | None = None
        self._saving_seconds = 0.0
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @property
    def finished(self) -> bool:
        return self.steps >= self.spec.total_steps

    @property
    def seconds(self) -> dict[str, float]:
        return dict(self.metrics.seconds)

    @property
    def bottleneck(self) -> str:
        """The stage that has taken longest."""
        seconds = Counter(self.metrics.seconds)
        seconds["learn"] -= seconds["all_reduce"]
        return max(("sample", "load", "learn", "all_reduce"), key=seconds.__getitem__)

    @property
    def best(self) -> dict[str, Algorithm]:
        """What the run would ship now: each policy's best snapshot, or its latest if none has been scored."""
        if self.selection.score is None and self.pipeline:
            return self.selection.with_weights(self.pipeline.learners.networks())
        return self.selection.best

    def warm_start(self, folders: Mapping[str, Path]) -> None:
        """Before `start`, takes networks and normalisers from saved policies. A frozen one is taken whole."""
        for name, folder in folders.items():
            fresh, saved = self.selection.best[name], load_policy(folder)
            if name in self.spec.model_names:
                take_over(fresh, saved)
            else:
                check_same_spaces(fresh, saved)
                self.selection.best[name] = saved

    def restore(self, folder: Path) -> None:
        """Goes back to a checkpoint, before `start` or after a failed round. Episodes start afresh."""
        checkpoint = Checkpoint.load(Path(folder))
        checkpoint.check_resumable(self.spec)
        snapshots = checkpoint.snapshots(self.spec, self.subjects.algorithms)
        self.iteration, self.steps, self._restored = (
            checkpoint.iteration,
            checkpoint.steps,
            checkpoint.learners,
        )
        self.metrics.counts = Counter(checkpoint.counts)
        self.selection = Selection(self.spec, snapshots, checkpoint.score(self.spec))
        if self.pipeline:
            learners = self.pipeline.learners
            if isinstance(learners, LearnerGroup):
                learners.close()
                learners = self._start_learners()
            self._connect(self.pipeline.source, learners)

    def start(self) -> None:
        """Makes the environments and learners, rehearses an update, and traces or compiles it."""
        began, spec = time.perf_counter(), self.spec
        self._ray: Any = self._resources.enter_context(connected(_own_modules(spec))) if needs_ray(spec) else None
        self._resources.callback(torch.set_num_threads, torch.get_num_threads())
        self.placement = place(spec, self.subjects.algorithms.values(), self._ray)
        source = self._resources.enter_context(closing(self._start_source()))
        compiling = time.perf_counter()
        learners = self._start_learners()
        self.metrics.seconds["compile"] = time.perf_counter() - compiling
        self._resources.callback(lambda: (self.pipeline.learners if self.pipeline else learners).close())
        if isinstance(source, SamplerPool):
            source.wait_until_ready()
        self._connect(source, learners)
        self.modes = learners.verify()
        use_threads(1)
        self.metrics.seconds["startup"] = time.perf_counter() - began - self.metrics.seconds["compile"]
        for callbacks in self.subjects.callbacks:
            callbacks.on_start(self.steps)
        self.metrics.begin()

    def next_round(self) -> Round:
        assert self.pipeline, "call start() first"
        seconds = max(self.spec.round.seconds, _ROUND_OVER_SAVE * self._saving_seconds)
        limits = self.spec.round.model_copy(update={"seconds": seconds})
        return Round(self.pipeline, limits, self.spec.total_steps, self._on_iteration, self._on_round_end)

    def run_round(self) -> None:
        """Runs the next round on threads of its own."""
        round_ = self.next_round()
        with ThreadPoolExecutor(3) as threads:
            try:
                for stage in [threads.submit(stage) for stage in (round_.sample, round_.load, round_.learn)]:
                    stage.result()
            except BaseException:
                round_.abort()
                raise

    def run(self) -> dict[str, Algorithm]:
        """Trains to the end, and gives `best`."""
        if not self.pipeline:
            self.start()
        while not self.finished:
            self.run_round()
        return self.best

    def save(self, folder: Path) -> None:
        """Writes a checkpoint. Call it between rounds."""
        assert self.pipeline, "call start() first"
        began = time.perf_counter()
        position = self.iteration, self.steps, dict(self.metrics.counts), self.selection.score
        state = self.pipeline.learners.state_dict()
        Checkpoint(self.spec.model_dump(mode="json"), *position, state, self.best).save(Path(folder))
        self._saving_seconds = time.perf_counter() - began

    def _start_source(self) -> Source:
        spec, policies = self.spec, self._policies()
        if self.subjects.dataset:
            return LogReader(self.subjects.dataset, spec, *policies.values())
        assert spec.env
        length, count = spec.algorithm.rollout_length, spec.env.num_envs  # type: ignore[attr-defined]
        # Replay keeps no probabilities, so only a callback could want them.
        log_probs = not isinstance(spec.algorithm, ReplayConfig) or bool(self.subjects.callbacks)
        setup = SamplerSetup(spec.seed, length, count, log_probs=log_probs)
        if spec.resources.samplers:
            blueprints = {name: Blueprint.of(algorithm) for name, algorithm in self.selection.best.items()}
            frozen = {name: weights_of(policy) for name, policy in policies.items() if name not in spec.model_names}
            limits = spec.resources.samplers, spec.resources.sampler_timeout
            return SamplerPool(self._ray, blueprints, frozen, spec.env, setup, *limits)
        pinned = self.placement.device == "cuda" and not self.placement.remote_learners
        setup = replace(setup, slots=self._lag + 1, pinned=pinned, device=self.placement.acting_device)
        return Sampler(
            policies, spread(make_envs(spec.env, count), spec.env, self.placement.env_processes), setup
        ).speed_up()

    def _start_learners(self) -> LearnerHost | LearnerGroup:
        spec, placement = self.spec, self.placement
        fresh = {name: self.subjects.algorithms[name] for name in spec.model_names}
        examples = {}
        for name, algorithm in fresh.items():
            if self.subjects.dataset:
                examples[name] = (
                    LogReader(self.subjects.dataset, spec, algorithm.policy).sample(0, {}).rollouts[name][0]
                )
            elif spec.env:
                width = spec.env.num_envs * self.subjects.seats[name].per_env
                examples[name] = example_rollout(algorithm.policy, algorithm.config.rollout_length, width)
        budget = int((spec.resources.device_megabytes or 1e12) * 1e6)
        learner = LearnerSetup(spec.seed, spec.total_steps, placement.mode, self.cache_dir, budget)
        blueprints = {name: Blueprint.of(algorithm) for name, algorithm in fresh.items()}
        setup = HostSetup(blueprints, examples, learner, placement.device, placement.threads, self._lag + 1)
        return (
            LearnerGroup(self._ray, setup, spec.resources.learners) if placement.remote_learners else LearnerHost(setup)
        )

    def _connect(self, source: Source, learners: LearnerHost | LearnerGroup) -> None:
        if self._restored is None:
            learners.load_networks({name: self.selection.best[name].state_dict() for name in self.spec.model_names})
        else:
            learners.load_state_dict(self._restored)
            self._restored = None
        current = self.selection.with_weights(learners.networks())
        weights = {name: weights_of(current[name].policy) for name in self.spec.model_names}
        if isinstance(source, LogReader):
            source.go_on_from(self.iteration, self.steps)
        self.pipeline = Pipeline(source, learners, weights, self._lag, self.iteration, self.steps)

    def _policies(self) -> dict[str, Policy]:
        return {name: algorithm.policy for name, algorithm in self.selection.best.items()}

    def _on_iteration(self, ticket: Ticket, outcome: Outcome) -> None:
        assert self.pipeline
        self.iteration, self.steps = ticket.iteration + 1, ticket.step + ticket.batch.steps
        for callbacks, (policy, learned) in product(self.subjects.callbacks, outcome.learned.items()):
            custom = callbacks.on_iteration(policy, self.steps, ticket.batch.rollouts[policy], learned)
            for name, value in (custom or {}).items():
                self.metrics.mean(metric_name(policy, f"custom/{name}"), value)
        self.metrics.add(ticket, outcome)
        if self.selection.is_due(ticket.step, self.steps):
            began = time.perf_counter()
            score = self.selection.consider(self.pipeline.learners.networks())
            self.metrics.report({metric_name(name, "validation/return"): score for name in outcome.learned}, self.steps)
            self.metrics.seconds["evaluate"] += time.perf_counter() - began

    def _on_round_end(self) -> None:
        assert self.pipeline
        self.metrics.flush(self.steps)
        self.metrics.warn_of_overhead()
        self.modes = self.pipeline.learners.verify()
        for callbacks in self.subjects.callbacks:
            callbacks.on_round_end(self.steps)


def _own_modules(spec: Spec) -> list[Path]:
    """The modules and packages that have been imported from the spec's folder, and nothing else that lies there."""
    files = (getattr(module, "__file__", None) for name, module in list(sys.modules.items()) if "." not in name)
    paths = (Path(file) for file in files if isinstance(file, str))
    return [
        path
        for path in (one.parent if one.name == "__init__.py" else one for one in paths)
        if path.parent == spec.folder
    ]
