"""Single updates on batches that the caller makes, with the step that the trainer uses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.batch.sequences import sequences
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.learning.feeds import plan_rows
from policyline.rllib_core.learning.learner import add_noise, shard
from policyline.rllib_core.learning.optimization import Gradient, Optimization
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.results import SkipGuard, summarize
from policyline.rllib_core.learning.step import Step
from policyline.rllib_core.learning.tracing import Mode
from policyline.rllib_core.ops.seeding import seeded_torch, stream

MOST_TRACES = 4


class Result(TypedDict):
    """The same on every device and in every mode."""

    stats: dict[str, float]
    rows: int
    updates: int
    """Applied so far."""
    skipped: bool
    """Whether this one was dropped for not being finite."""
    td_error: np.ndarray | None


class ManualLearner:
    def __init__(self, algorithm: Algorithm, seed: int, mode: Mode) -> None:
        self.algorithm, self.seed, self.mode = algorithm, seed, mode
        self.optimization = Optimization(algorithm)
        self.guard = SkipGuard()
        self._steps: dict[Any, Step] = {}
        self._names = {id(parameter): name for name, parameter in algorithm.named_parameters()}

    def learn(self, rows: SampleBatch, step: int, total_steps: int) -> Result:
        with self._updating(step, total_steps):
            window = self._window(rows)
            update = self._step_for(window)
            for name, column in window.items():
                update.window[name].copy_(column)
            return self._result(update.run(1), rows.rows)

    def gradients(self, rows: SampleBatch, step: int, total_steps: int) -> tuple[dict[str, Tensor], dict[str, float]]:
        """Every phase's gradient at the present weights."""
        named: dict[str, Tensor] = {}
        stats: dict[str, np.ndarray] = {}
        with self._updating(step, total_steps):
            batch = self._window(rows).map(lambda column: column[0])
            for phase in self.optimization.phases:
                try:
                    gradient = self.optimization.gradient(phase, batch)
                except KeyError as error:
                    raise InputError(f"the batch has no {error}; postprocess it first") from error
                pieces = gradient.flat.split([parameter.numel() for parameter in phase.parameters])
                named |= {
                    self._names[id(p)]: piece.view_as(p) for p, piece in zip(phase.parameters, pieces, strict=True)
                }
                stats |= _as_logs(phase.name, {**gradient.stats, "applied": torch.ones(()), "skipped": torch.zeros(())})
        return named, summarize(stats, self.optimization).stats

    def apply(self, gradients: Mapping[str, Tensor | None], step: int, total_steps: int) -> Result:
        shapes = {name: parameter.shape for name, parameter in self.algorithm.named_parameters()}
        for name, gradient in gradients.items():
            if name not in shapes or (gradient is not None and gradient.shape != shapes[name]):
                raise InputError(f"there is no parameter called {name} with that gradient's shape")
        logs: dict[str, np.ndarray] = {}
        counted = []
        with self._updating(step, total_steps):
            for phase in self.optimization.phases:
                given = ((p, gradients.get(self._names[id(p)])) for p in phase.parameters)
                flat = torch.cat([(torch.zeros_like(p) if g is None else g.to(p)).flatten() for p, g in given])
                stats = self.optimization.apply(phase, Gradient(flat, {"share": flat.new_ones(())}))
                logs |= _as_logs(phase.name, stats)
                counted.append(stats["applied"])
            for _ in self.optimization.stretches(1):
                self.optimization.finish(counted[0])
        return self._result(logs, 0)

    @contextmanager
    def _updating(self, step: int, total_steps: int) -> Iterator[None]:
        self.optimization.begin_iteration(step, total_steps)
        self.optimization.set_training(True)
        # Only the user's layers, such as dropout, draw from torch's generator, which other threads share.
        draws = self.algorithm.network.kind or ":" in self.algorithm.config.kind
        seed = self.seed + int(self.optimization.updates) if draws else None
        try:
            with nullcontext() if seed is None else seeded_torch(seed, self.algorithm.policy.device):
                yield
        finally:
            self.optimization.set_training(False)

    def _window(self, rows: SampleBatch) -> SampleBatch:
        """All the rows as one minibatch."""
        algorithm, valid = self.algorithm, np.ones((rows.rows, 1), bool)
        length = min(algorithm.network.sequence_length, rows.rows) if algorithm.policy.memory else 1
        rows = SampleBatch({"valid": torch.from_numpy(valid[:, 0]), **rows})
        plan = plan_rows(algorithm, rows, sequences(valid, length).T[None])
        return shard(
            add_noise(plan, algorithm, stream(self.seed, "learn", int(self.optimization.updates))), 0, 1, Ranks()
        )

    def _step_for(self, window: SampleBatch) -> Step:
        layout = tuple((name, column.shape, column.dtype) for name, column in sorted(window.items()))
        if layout not in self._steps:
            if len(self._steps) == MOST_TRACES:
                if self.mode != "eager":
                    raise InputError(
                        f"batches of more than {MOST_TRACES} shapes would each be {self.mode} anew; "
                        "keep to fixed sizes, or use mode='eager'"
                    )
                self._steps.clear()
            step = Step(self.optimization, window.to(self.algorithm.policy.device).map(torch.clone), Ranks())
            step.speed_up(self.mode, None)
            self._steps[layout] = step
        return self._steps[layout]

    def _result(self, logs: dict[str, np.ndarray], rows: int) -> Result:
        learned, errors = summarize(logs, self.optimization), logs["td_error"][0] if "td_error" in logs else None
        self.guard.check(logs, learned, self.optimization)
        updates = int(self.optimization.updates)
        return Result(stats=learned.stats, rows=rows, updates=updates, skipped=learned.skipped > 0, td_error=errors)


def _as_logs(phase: str, stats: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {f"{phase}/{name}": np.array([float(value)]) for name, value in stats.items()}
