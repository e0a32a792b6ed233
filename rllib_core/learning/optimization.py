"""The two halves of a phase, gradient and apply, over flat buffers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm, Phase
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.learning.held_out import self_supervised_loss
from policyline.rllib_core.ops.conversion import light
from policyline.rllib_core.ops.gradients import global_norm
from policyline.rllib_core.storage import prefixed


class Gradient(NamedTuple):
    """One learner's part. Adding the parts gives the gradient and the means of the whole minibatch."""

    flat: Tensor
    stats: dict[str, Tensor]
    td_error: Tensor | None = None


class Optimization:
    """An algorithm's trainable state. Each phase's parameters become views of one flat buffer."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.phases = algorithm.phases()
        owned = [id(parameter) for phase in self.phases for parameter in phase.parameters]
        if len(set(owned)) < len(owned) or len({phase.name for phase in self.phases}) < len(self.phases):
            raise InputError(f"the phases of {algorithm.config.kind} must have their own names and parameters")
        if self.phases[0].every != 1:
            raise InputError(f"phase {self.phases[0].name} comes first, so it counts the updates and cannot be delayed")
        self.weight_names = set(algorithm.state_dict())
        self.flat = {phase.name: _flatten(phase) for phase in self.phases}
        self.moments = {phase.name: phase.optimizer.initial_state(self.flat[phase.name]) for phase in self.phases}
        self.updates = torch.zeros((), dtype=torch.int64, device=algorithm.policy.device)
        self.stopped = torch.zeros_like(self.updates, dtype=torch.bool)
        names = list(algorithm.scalars(0, 1))
        self._values = self.flat[self.phases[0].name].new_zeros(len(names))
        self.scalars = dict(zip(names, self._values.unbind(), strict=True))
        encoder = {id(parameter) for parameter in algorithm.policy.encoder.parameters()}
        self._trains_encoder = {phase.name for phase in self.phases if encoder & set(map(id, phase.parameters))}
        self._set: dict[str, float] = {}
        self.begin_iteration(0, 1)
        # Our own modules behave alike in both modes, and walking the whole tree would cost as much as an update.
        training = (module for module in algorithm.train().modules() if module.training)
        self.modal = [module for module in training if not type(module).__module__.startswith("policyline.")]
        algorithm.eval()

    def set_training(self, training: bool) -> None:
        """Train mode is for updates alone: acting, postprocessing and evaluation see eval mode."""
        for module in self.modal:
            vars(module)["training"] = training

    def begin_iteration(self, step: int, total_steps: int) -> dict[str, float]:
        """Moves the schedules and lifts an early stop."""
        values = self.algorithm.scalars(step, total_steps)
        if values != self._set:
            self._values.copy_(torch.tensor(list(values.values()), dtype=self._values.dtype))
            self._set = dict(values)
        light(self.stopped)[...] = False
        return values

    def stretches(self, count: int) -> Iterator[int]:
        """Cuts `count` updates into the runs that may go by between the algorithm's pauses, and makes those."""
        every = self.algorithm.pause_every
        if not every:
            yield count
            return
        while count:
            before = int(self.updates)
            yield (length := min(count, every - before % every))
            count -= length
            # Updates that were not applied leave the pause for a later stretch.
            if (after := int(self.updates)) > before and after % every == 0:
                with torch.no_grad():
                    self.algorithm.pause(self.scalars)

    def gradient(self, phase: Phase, batch: SampleBatch) -> Gradient:
        """`batch["weight"]` is each row's share of the whole minibatch, 0 on padding."""
        weight = batch["weight"]
        with torch.enable_grad():
            loss = phase.loss(batch, self.scalars)
            for name, value in {"loss": loss.rows, **loss.stats}.items():
                if value.shape != weight.shape:
                    raise InputError(
                        f"{name} of phase {phase.name} has shape {tuple(value.shape)}; it needs one value for "
                        f"each of the {len(weight)} rows"
                    )
            own = self_supervised_loss(self.algorithm.policy, batch) if phase.name in self._trains_encoder else None
            rows = loss.rows if own is None else loss.rows + own
            total = (rows * (weight * batch["importance"] if "importance" in batch else weight)).sum()
            gradients = self.algorithm.compute_gradients(phase, total)
        stats = {name: (value.detach() * weight).sum() for name, value in loss.stats.items()}
        return Gradient(
            torch.cat([gradient.reshape(-1) for gradient in gradients]),
            {"share": weight.sum(), "loss": total.detach(), **stats},
            None if loss.td_error is None else loss.td_error.detach(),
        )

    def apply(self, phase: Phase, gradient: Gradient) -> dict[str, Tensor]:
        """Clips and steps, unless a gate holds the parameters and the optimizer still. Gives the statistics."""
        algorithm, flat, moments = self.algorithm, self.flat[phase.name], self.moments[phase.name]
        norm = global_norm([gradient.flat])
        loss = gradient.stats.get("loss")
        finite = (norm if loss is None else norm + loss.abs()) < torch.inf
        stop = None if loss is None else algorithm.should_stop(gradient.stats, self.scalars)
        if stop is not None:
            self.stopped.copy_(self.stopped | (stop & finite))
        wanted = ~self.stopped
        if phase.every > 1:
            wanted = wanted & (self.updates % phase.every == 0)
        applied = wanted & finite
        clipped = algorithm.process_gradient(phase, gradient.flat, norm, self.scalars)
        stepped, moved = phase.optimizer.step(flat, clipped, moments, self.scalars[phase.learning_rate])
        for old, new in [(flat, stepped), *((moments[name], moved[name]) for name in moments)]:
            old.copy_(torch.where(applied, new, old))
        extra = algorithm.gradient_stats(phase, gradient.flat)
        return {
            **gradient.stats,
            **extra,
            "gradient_norm": norm,
            "applied": applied,
            "skipped": wanted & ~finite,
        }

    def finish(self, applied: Tensor) -> None:
        """Ends an update, which counts if its first phase was applied."""
        self.updates.add_(applied.long())
        self.algorithm.after_update(self.scalars, self.updates, applied)

    def state_dict(self) -> dict[str, Tensor]:
        """Live tensors: copy them before learning goes on."""
        state = {"updates": self.updates, **prefixed("weights", self.algorithm.state_dict())}
        for name, moments in self.moments.items():
            state |= prefixed(f"optimizer/{name}", moments)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        live = self.state_dict()
        for name, tensor in live.items():
            if name not in state or state[name].shape != tensor.shape:
                raise InputError(f"the saved state does not fit this algorithm and network: {name} differs")
        for name, tensor in live.items():
            tensor.copy_(state[name])


def _flatten(phase: Phase) -> Tensor:
    parameters = list(phase.parameters)
    if not parameters:
        raise InputError(f"phase {phase.name} has no trainable parameters")
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, piece in zip(parameters, flat.split([parameter.numel() for parameter in parameters]), strict=True):
        parameter.data = piece.view(parameter.shape)
    return flat
