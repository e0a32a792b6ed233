"""Everything that one device learns: a loader and a learner for each policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.learning.learner import Learner, LearnerSetup
from policyline.rllib_core.learning.loader import Loader
from policyline.rllib_core.learning.ranks import Ranks
from policyline.rllib_core.learning.results import Learned
from policyline.rllib_core.ops.conversion import copy_tensors, light
from policyline.rllib_core.storage import prefixed, section


@dataclass(frozen=True)
class HostSetup:
    blueprints: Mapping[str, Blueprint]
    examples: Mapping[str, Rollout]
    """A batch of the right shape for each policy, for the dry run."""
    learner: LearnerSetup
    device: str = "cpu"
    threads: int = 1
    slots: int = 1
    dtype: torch.dtype = torch.float32


@dataclass
class Outcome:
    learned: dict[str, Learned]
    weights: dict[str, Sequence[np.ndarray]]
    """A copy of each policy's `state_dict` values, from rank 0 alone."""
    all_reduce_seconds: float


class LearnerHost:
    """Runs in the training process, or as one actor of a `LearnerGroup`. `load` may overlap `learn`."""

    def __init__(self, setup: HostSetup, ranks: Ranks | None = None) -> None:
        self.setup, self.ranks = setup, ranks or Ranks()
        device, own = torch.device(setup.device), setup.learner
        torch.set_num_threads(setup.threads)
        if device.type == "cuda":
            # The rest of the memory is for activations and for the copies that postprocessing makes.
            own = replace(own, device_bytes=min(own.device_bytes, torch.cuda.mem_get_info(device)[0] // 3))
        own = replace(own, device_bytes=own.device_bytes // len(setup.blueprints))
        self.loaders = {name: Loader(device, setup.slots, own.device_bytes, setup.dtype) for name in setup.blueprints}
        self.learners = {}
        for name, blueprint in setup.blueprints.items():
            algorithm = blueprint.build().to(device)
            example = self.loaders[name].load(0, [setup.examples[name]])
            self.learners[name] = Learner(
                algorithm.double() if setup.dtype == torch.float64 else algorithm, example, own, self.ranks
            )
            self.loaders[name].release(0)
        self._weights = {
            name: list(map(light, one.algorithm.policy.state_dict().values())) for name, one in self.learners.items()
        }
        self._loaded: dict[int, dict[str, Rollout]] = {}

    def load(self, iteration: int, rollouts: Mapping[str, Sequence[Rollout]]) -> None:
        self._loaded[iteration] = {
            name: loader.load(iteration, rollouts[name]) for name, loader in self.loaders.items()
        }

    def learn(self, iteration: int, step: int, next_step: int) -> Outcome:
        if torch.get_num_threads() != self.setup.threads:
            torch.set_num_threads(self.setup.threads)
        self.ranks.take_seconds()
        rollouts = self._loaded.pop(iteration)
        learned = {name: one.learn(rollouts[name], iteration, step, next_step) for name, one in self.learners.items()}
        for loader in self.loaders.values():
            loader.release(iteration)
        own = self._weights if self.ranks.rank == 0 else {}
        weights = {
            name: [(one if isinstance(one, np.ndarray) else one.numpy(force=True)).copy() for one in live]
            for name, live in own.items()
        }
        return Outcome(learned, dict(weights), self.ranks.take_seconds())

    def verify(self) -> dict[str, str]:
        """Checks each fast step against its eager form. Gives the modes in use afterwards."""
        for learner in self.learners.values():
            learner.verify()
        return {name: learner.step.mode for name, learner in self.learners.items()}

    def networks(self) -> dict[str, dict[str, Tensor]]:
        """A copy of each algorithm's `state_dict`, on the CPU."""
        return {name: copy_tensors(one.algorithm.state_dict(), "cpu") for name, one in self.learners.items()}

    def state_dict(self) -> dict[str, Tensor]:
        states = (prefixed(name, learner.state_dict()) for name, learner in self.learners.items())
        return SampleBatch({key: tensor for state in states for key, tensor in state.items()})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._loaded.clear()
        for name, learner in self.learners.items():
            learner.load_state_dict(section(name, state))

    def load_networks(self, networks: Mapping[str, Mapping[str, Tensor]]) -> None:
        for name, learner in self.learners.items():
            learner.algorithm.load_state_dict(networks[name])

    def close(self) -> None:
        self.learners.clear()
