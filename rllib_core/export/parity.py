"""Checks that an exported file acts as its policy does."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.export.formats import Runner
from policyline.rllib_core.export.probes import FAR, Probe
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Arrays

ACTION_TOLERANCE = 1e-5
"""As a share of the action's range, or of its size where it has no bounds."""
OTHER_TOLERANCE = 1e-3
ROUNDING = 1e-6
ROUNDING_TRIALS = 24


class ExportError(TrainingError):
    """A policy cannot be written in some format, or the file does not act as the policy does."""


class Reference:
    """What a policy does on one probe."""

    def __init__(self, policy: Policy, probe: Probe) -> None:
        self._policy, self._probe = policy, probe
        self.outputs = probe.play(self._step, policy.state_size)

    def compare(self, run: Runner) -> float:
        """The largest error in a continuous action. Raises `ExportError` if any output is out of tolerance.

        Two actions can tie, and a huge observation magnifies rounding. So a value that differs still passes
        if the policy itself gives it when its weights are off by a rounding error.
        """
        got = self._probe.play(run, self._policy.state_size)
        expected = self._expected(self.outputs, got)
        for name, value in expected.items():
            if got[name].shape != value.shape:
                raise ExportError(f"{name} has shape {got[name].shape[1:]}, not {value.shape[1:]}")
            if not np.isfinite(got[name]).all():
                raise ExportError(f"{name} is not finite")
        if self._mismatch(got, [expected]):
            nearby = [expected, *(self._expected(outputs, got) for outputs in self._under_rounding())]
            if problem := self._mismatch(got, nearby):
                raise ExportError(problem)
        errors = [
            np.abs(got[leaf.name] - expected[leaf.name]) / self._scale(leaf.name, expected[leaf.name])
            for leaf in self._policy.action_leaves
            if leaf.continuous
        ]
        return max((float(error.max()) for error in errors), default=0.0)

    @torch.no_grad()
    def _step(self, inputs: Arrays) -> Arrays:
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        outputs = self._policy.step(tensors, tensors.get("state"), tensors.get("noise"))
        return {"next_state" if name == "state" else name: value.numpy() for name, value in outputs.items()}

    @torch.no_grad()
    def _expected(self, outputs: Arrays, got: Arrays) -> Arrays:
        """`outputs`, with the log-probability of the very actions that the file emitted."""
        expected = {name: value for name, value in outputs.items() if name != "parameters"}
        actions = [leaf.name for leaf in self._policy.action_leaves]
        logp = np.zeros(self._probe.first.shape, np.float32)
        if "noise" in self._probe.inputs and all(got[name].shape == outputs[name].shape for name in actions):
            emitted = {name: torch.from_numpy(got[name]).flatten(0, 1) for name in actions}
            parameters = torch.from_numpy(outputs["parameters"]).flatten(0, 1)
            logp = self._policy.log_prob(parameters, emitted).numpy().reshape(logp.shape)
        return expected | {"action_logp": logp}

    def _under_rounding(self) -> Iterator[Arrays]:
        generator = torch.Generator().manual_seed(0)
        for _ in range(ROUNDING_TRIALS):
            with _nudged(self._policy, generator):
                outputs = self._probe.play(self._step, self._policy.state_size)
            yield outputs

    def _mismatch(self, got: Arrays, candidates: list[Arrays]) -> str | None:
        actions = [leaf.name for leaf in self._policy.action_leaves]
        for name, expected in candidates[0].items():
            values = np.stack([candidate[name] for candidate in candidates])
            if expected.dtype.kind == "f":
                room = (ACTION_TOLERANCE if name in actions else OTHER_TOLERANCE) * self._scale(name, expected)
                good = (got[name] >= values.min(0) - room) & (got[name] <= values.max(0) + room)
            else:
                good = (got[name] == values).any(0)
            if not good.all():
                at = tuple(np.argwhere(~good)[0])
                return f"{name} is {got[name][at]} where the policy gives {expected[at]}"
        return None

    def _scale(self, name: str, expected: np.ndarray) -> np.ndarray:
        size = np.maximum(np.abs(expected), 1.0)
        for leaf in self._policy.action_leaves:
            if leaf.name == name:
                span = leaf.bounds[1].astype(np.float64) - leaf.bounds[0]
                # float32 itself is coarser than the tolerance on a narrow range far from zero.
                span = np.maximum(span, 2 * np.spacing(size) / ACTION_TOLERANCE)
                return np.where(span < FAR, span, size)
        return size


@contextmanager
def _nudged(policy: Policy, generator: torch.Generator) -> Iterator[None]:
    originals = [(parameter, parameter.data) for parameter in policy.parameters()]
    try:
        for parameter, data in originals:
            parameter.data = data * (1 + ROUNDING * torch.randn(data.shape, generator=generator))
        yield
    finally:
        for parameter, data in originals:
            parameter.data = data
