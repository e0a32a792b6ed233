"""One update as a function of fixed tensors, in eager, traced or compiled form."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Phase
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.learning.optimization import Gradient, Optimization
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.tracing import Mode, Program, as_cuda_graph, build_program
from policyline.rllib_core.ops.conversion import copy_tensors, light
from policyline.rllib_core.ops.seeding import seeded_torch

logger = logging.getLogger(__name__)


class Step:
    """`window` holds [W, rows, ...] minibatches. Each run learns from the one at `cursor`, logs, and moves on.

    So a run takes no arguments, which is what a CUDA graph needs and the cheapest call on a CPU. With several
    learners the update is cut into segments at each phase's all-reduce.
    """

    def __init__(self, optimization: Optimization, window: SampleBatch, ranks: Ranks) -> None:
        self.optimization, self.window, self.ranks = optimization, window, ranks
        self.phases = optimization.phases
        self.device = optimization.updates.device
        self.cursor = torch.zeros(1, dtype=torch.int64, device=self.device)
        self.mode: Mode = "eager"
        self.logs: dict[str, Tensor] = {}
        self._names: dict[str, list[str]] = {}
        self._exchange: dict[str, Tensor] = {}
        self._counted = torch.zeros_like(optimization.stopped)
        split = [partial(self._segment, number) for number in range(len(self.phases) + 1)]
        self._eager: list[Program] = [self._whole] if ranks.size == 1 else list(split)
        self._programs = self._eager
        self._dry_run()

    @torch.no_grad()
    def run(self, count: int) -> dict[str, np.ndarray]:
        """Learns from the first `count` minibatches. Gives each statistic, and any `td_error`, for each."""
        light(self.cursor)[...] = 0
        update = self._programs[0] if len(self._programs) == 1 else partial(self._update, self._programs)
        for stretch in self.optimization.stretches(count):
            for _ in range(stretch):
                update()
        logs = {name: log.numpy(force=True)[:count].copy() for name, log in self.logs.items()}
        results = {"td_error": logs.pop("td_error")} if "td_error" in logs else {}
        for key, log in logs.items():
            results |= {f"{key}/{name}": log[:, column] for column, name in enumerate(self._names[key])}
        return results

    def speed_up(self, mode: Mode, cache: Path | None) -> None:
        """Switches to `mode`. If that fails or computes something else, it says so and stays eager."""
        if mode == "eager":
            return
        programs, problem = [], ""
        try:
            for function in self._eager:
                with self._rehearsal(), self._other_values():
                    program = build_program(function, mode, self.device, cache)
                with self._rehearsal():
                    programs.append(as_cuda_graph(program) if self.device.type == "cuda" else program)
        except (RuntimeError, NotImplementedError, AssertionError, TypeError) as error:
            problem = f"it cannot be {mode}: {(str(error).strip() or repr(error)).splitlines()[0]}"
        if not self._fall_back(problem):
            self._programs, self.mode = programs, mode
            self.verify()

    def verify(self) -> None:
        """Checks the fast form against the eager one, from the present state, and leaves that state as it was."""
        if self.mode == "eager":
            return
        before = copy_tensors(self.optimization.state_dict())
        outcomes = []
        for programs in (self._eager, self._programs):
            with self._rehearsal():
                self._update(programs)
                outcomes.append(copy_tensors(self.optimization.state_dict()))
        differing = (name for name in before if _differs(name, before[name], outcomes[0][name], outcomes[1][name]))
        self._fall_back(next((f"its {self.mode} form changes {name} differently" for name in differing), ""))

    def _fall_back(self, problem: str) -> bool:
        failed = bool(self.ranks.add_up(torch.tensor(float(bool(problem)), device=self.device)))
        if failed:
            logger.warning("The update runs eagerly, which is slower, because %s", problem or "another learner's does")
            self._programs, self.mode = self._eager, "eager"
        return failed

    def _dry_run(self) -> None:
        """One eager update, which finds mistakes early and allocates the logs."""
        algorithm = self.optimization.algorithm
        try:
            with self._rehearsal():
                self._update(self._eager)
        except (RuntimeError, KeyError, IndexError) as error:
            raise InputError(f"a trial update of {algorithm.config.kind} failed: {error!r}") from error
        if late := set(algorithm.state_dict()) - self.optimization.weight_names:
            raise InputError(
                f"{min(late)} was created during an update, so it would never be trained; create it in __init__"
            )

    @contextmanager
    def _rehearsal(self) -> Iterator[None]:
        live = {**self.optimization.state_dict(), "stopped": self.optimization.stopped}
        saved = copy_tensors(live)
        self.cursor.zero_()
        self.optimization.stopped.zero_()
        try:
            with torch.no_grad(), seeded_torch(0, self.device):
                yield
        finally:
            for name, tensor in live.items():
                tensor.copy_(saved[name])

    @contextmanager
    def _other_values(self) -> Iterator[None]:
        """Tracing on other numbers than `verify` sees exposes any that the trace took for constants."""
        live = (*self.window.values(), *self.optimization.scalars.values(), *self.optimization.flat.values())
        changed = [(tensor, tensor.clone()) for tensor in live if tensor.is_floating_point()]
        try:
            for tensor, _ in changed:
                tensor.mul_(0.5)
            yield
        finally:
            for tensor, saved in changed:
                tensor.copy_(saved)

    def _update(self, programs: Sequence[Program]) -> None:
        programs[0]()
        for phase, program in zip(self.phases, programs[1:], strict=False):
            self.ranks.add_up(self._exchange[phase.name])
            program()

    def _whole(self) -> None:
        batch = self._minibatch()
        applied = [self._apply(phase, self._gradient(phase, batch)) for phase in self.phases]
        self._finish(applied[0])

    def _segment(self, number: int) -> None:
        """Applies the phase before `number`, whose sum has just arrived, and sends the gradient of the next."""
        if number:
            phase = self.phases[number - 1]
            names = self._names[f"rank/{phase.name}"]
            flat, stats = self._exchange[phase.name][: -len(names)], self._exchange[phase.name][-len(names) :]
            applied = self._apply(phase, Gradient(flat, dict(zip(names, stats.unbind(), strict=True))))
            if number == 1:
                self._counted.copy_(applied)
        if number == len(self.phases):
            self._finish(self._counted)
            return
        phase = self.phases[number]
        gradient = self._gradient(phase, self._minibatch())
        message = torch.cat([gradient.flat, self._log_stats(f"rank/{phase.name}", gradient.stats)])
        if phase.name not in self._exchange:
            self._exchange[phase.name] = torch.empty_like(message)
        self._exchange[phase.name].copy_(message)

    def _minibatch(self) -> SampleBatch:
        return self.window.map(lambda column: column.index_select(0, self.cursor)[0])

    def _gradient(self, phase: Phase, batch: SampleBatch) -> Gradient:
        gradient = self.optimization.gradient(phase, batch)
        if gradient.td_error is not None:
            self._log("td_error", gradient.td_error)
        return gradient

    def _apply(self, phase: Phase, gradient: Gradient) -> Tensor:
        stats = self.optimization.apply(phase, gradient)
        self._log_stats(phase.name, stats)
        return stats["applied"]

    def _finish(self, applied: Tensor) -> None:
        self.optimization.finish(applied)
        self.cursor.add_(1).remainder_(self.window.rows)

    def _log_stats(self, key: str, stats: dict[str, Tensor]) -> Tensor:
        self._names[key] = list(stats)
        values = torch.stack([value.to(stats["loss"].dtype) for value in stats.values()])
        self._log(key, values)
        return values

    def _log(self, key: str, values: Tensor) -> None:
        if key not in self.logs:
            self.logs[key] = values.new_zeros(self.window.rows, len(values))
        self.logs[key].index_copy_(0, self.cursor, values.unsqueeze(0))


def _differs(name: str, before: Tensor, expected: Tensor, found: Tensor) -> bool:
    """Rounding moves a result by far less than a twentieth of the change; a frozen value or lost gradient by more."""
    before, expected, found = before.double(), expected.double(), found.double()
    # A GPU's bfloat16 and TF32 flip the sign of a few tiny gradients, and Adam's first steps are all sign.
    # The optimizer's moments follow the gradient itself, so they stay the sharper check there.
    share = 0.05 if not expected.is_cuda else 0.25 if name.startswith("optimizer/") else 0.9
    allowed = share * (expected - before).norm() + 1e-6 * expected.norm() + 1e-6
    return not (found - expected).norm() <= allowed and bool(expected.isfinite().all())
