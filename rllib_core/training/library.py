"""A policy that acts and learns on NumPy data, under the method names that RLlib's users know."""

import threading
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from policyline.rllib_core.algorithms.blueprint import AnyAlgorithm, Blueprint
from policyline.rllib_core.algorithms.saved import load_policy, save_policy
from policyline.rllib_core.batch.rows import SampleBatch, episode_starts
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export.files import Export, export
from policyline.rllib_core.learning.held_out import as_rollout
from policyline.rllib_core.learning.manual import ManualLearner, Result
from policyline.rllib_core.learning.tracing import Mode
from policyline.rllib_core.ops.conversion import to_arrays, to_tensors
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.graph import DEFAULT_OPSET
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.spaces import Arrays, nest
from policyline.rllib_core.settings import Settings
from policyline.rllib_core.training.inputs import as_batch, as_state, check_fit, picked
from policyline.rllib_core.training.spec_file import validated

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class _Options(Settings):
    algorithm: AnyAlgorithm
    network: NetworkConfig
    seed: int = Field(ge=0, lt=2**63)
    total_steps: int = Field(gt=0)
    mode: Mode


def _locked(
    method: Callable[Concatenate["TrainablePolicy", Arguments], Returned],
) -> Callable[Concatenate["TrainablePolicy", Arguments], Returned]:
    @wraps(method)
    def call(self: "TrainablePolicy", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with self._lock, torch.no_grad():
            return method(self, *arguments, **options)

    return call


class TrainablePolicy:
    """Batches are dicts of arrays under the names of logged data. Any thread may call any method at any time.

    Schedules run over `total_steps` rows acted on. What a method returns is a copy.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        algorithm: Any = "ppo",
        network: Mapping[str, Any] | NetworkConfig | None = None,
        *,
        seed: int = 0,
        total_steps: int = 100_000,
        device: str = "cpu",
        mode: Mode = "eager",
    ) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise InputError(f"device is {device}, but torch finds no GPU")
        given = {"algorithm": algorithm, "network": network or {}, "seed": seed, "total_steps": total_steps}
        options = validated(_Options, {**given, "mode": mode})
        blueprint = Blueprint(options.algorithm, options.network, observation_space, action_space)
        self.algorithm = blueprint.build(seed).to(device)
        self.policy = self.algorithm.policy
        self.seed, self.total_steps, self.timestep = seed, total_steps, 0
        self._learner = ManualLearner(self.algorithm, seed, mode)
        self._slots: dict[int, SampleBatch] = {}
        self._lock = threading.RLock()

    @classmethod
    def load(cls, folder: Path | str, **options: Any) -> "TrainablePolicy":
        """From `save`, or from the `policies/<id>` folder of a checkpoint. It explores as much as it did when saved."""
        saved = load_policy(folder)
        exploration = saved.config.exploration.model_copy(update={"amount": float(saved.policy.exploration.amount)})
        config = saved.config.model_copy(update={"exploration": exploration})
        policy = cls(saved.policy.observation_space, saved.policy.action_space, config, saved.network, **options)
        policy.algorithm.load_state_dict(saved.state_dict())
        return policy

    def is_recurrent(self) -> bool:
        return self.policy.memory is not None

    def get_initial_state(self) -> np.ndarray:
        """One row of memory at the start of an episode. It is empty for a policy with none."""
        return np.zeros(self.policy.state_size, np.float32)

    @_locked
    def compute_actions(self, obs: Any, state: Any = None, explore: bool = True) -> tuple[Any, Any, Arrays]:
        """Actions, next memory (or None) and extras for a batch of observations, nested as their space is."""
        return self._unpack(self._act(as_batch(self.policy, picked(self.policy.obs_leaves, obs)), state, explore))

    @_locked
    def compute_single_action(self, obs: Any, state: Any = None, explore: bool = True) -> tuple[Any, Any, Arrays]:
        """`compute_actions` without the batch axis."""
        batch = {name: value[None] for name, value in picked(self.policy.obs_leaves, obs).items()}
        outputs = self._act(as_batch(self.policy, batch), None if state is None else [state], explore)
        return self._unpack({name: value[0] for name, value in outputs.items()})

    @_locked
    def compute_log_likelihoods(self, actions: Any, obs: Any, state: Any = None) -> np.ndarray:
        """The log-probability that exploring gives to each action, in the environment's units."""
        policy = self.policy
        columns = as_batch(self.policy, picked(policy.obs_leaves, obs) | picked(policy.action_leaves, actions))
        parameters = policy.parameterize(policy.advance(columns, as_state(policy, state, columns.rows))[0], columns)
        return to_arrays(policy.log_prob(parameters, columns))

    @_locked
    def postprocess_trajectory(self, batch: Mapping[str, Any], update_statistics: bool = True) -> Arrays:
        """Steps in order, of one episode or several, with what the loss needs added: advantages, discounts."""
        rows = as_batch(self.policy, batch)
        needed = [leaf.name for leaf in self.policy.obs_leaves + self.policy.action_leaves]
        needed += [f"next_{leaf.name}" for leaf in self.policy.obs_leaves] + ["reward", "terminated", "truncated"]
        if missing := [name for name in needed if name not in rows]:
            raise InputError(f"the batch has no {', '.join(missing)}")
        rows.update(reward=rows["reward"].float(), **rows.under("terminated", "truncated").map(Tensor.bool))
        if not rows["reward"].isfinite().all():
            raise InputError("reward is not finite")
        rows["first"] = episode_starts(rows)
        rollout = as_rollout(self.policy, rows)
        if update_statistics:
            self.algorithm.observe(rollout)
        return to_arrays(self.algorithm.postprocess(rollout))

    @_locked
    def learn_on_batch(self, batch: Mapping[str, Any]) -> Result:
        """One update on all the rows of a postprocessed batch."""
        return self._learner.learn(as_batch(self.policy, batch), self.timestep, self.total_steps)

    @_locked
    def compute_gradients(self, batch: Mapping[str, Any]) -> tuple[Arrays, dict[str, float]]:
        """Each parameter's unclipped gradient, by name, and the losses' statistics. No parameter moves."""
        gradients, stats = self._learner.gradients(as_batch(self.policy, batch), self.timestep, self.total_steps)
        return to_arrays(gradients), stats

    @_locked
    def apply_gradients(self, gradients: Mapping[str, Any]) -> Result:
        """Clips and steps every optimizer. A missing gradient counts as zero."""
        return self._learner.apply(to_tensors(gradients, self.policy.device), self.timestep, self.total_steps)

    @_locked
    def load_batch_into_buffer(self, batch: Mapping[str, Any], buffer_index: int = 0) -> int:
        """Copies a postprocessed batch to a slot on the device. Gives its rows."""
        self._slots[buffer_index] = as_batch(self.policy, batch).map(torch.clone)
        return self._slots[buffer_index].rows

    @_locked
    def get_num_samples_loaded_into_buffer(self, buffer_index: int = 0) -> int:
        return self._slots[buffer_index].rows if buffer_index in self._slots else 0

    @_locked
    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> Result:
        """One update on up to `minibatch_size` rows of a slot, from `offset`."""
        if not 0 <= offset < self.get_num_samples_loaded_into_buffer(buffer_index):
            raise InputError(f"buffer {buffer_index} has no row {offset}")
        rows = self._slots[buffer_index].take(slice(offset, offset + self.algorithm.config.minibatch_size))
        return self._learner.learn(rows, self.timestep, self.total_steps)

    @_locked
    def get_weights(self) -> Arrays:
        """All networks and normalisers."""
        return to_arrays(self.algorithm.state_dict())

    @_locked
    def set_weights(self, weights: Mapping[str, Any]) -> None:
        check_fit(weights, self.algorithm.state_dict())
        self.algorithm.load_state_dict(to_tensors(weights))

    @_locked
    def get_state(self) -> Arrays:
        """Weights, optimizers and the counters from which schedules and random streams follow."""
        counters = {"seed": np.array(self.seed), "timestep": np.array(self.timestep)}
        return to_arrays(self._learner.optimization.state_dict()) | counters

    @_locked
    def set_state(self, state: Mapping[str, Any]) -> None:
        check_fit(state, {**self._learner.optimization.state_dict(), "seed": 0, "timestep": 0})
        self._learner.optimization.load_state_dict(to_tensors(state))
        self.seed, self.timestep = int(state["seed"]), int(state["timestep"])
        self._learner.seed = self.seed

    @_locked
    def save(self, folder: Path | str) -> None:
        """The settings, networks and normalisers, which `load` and the command line's MODEL both take."""
        save_policy(self.algorithm, folder)

    @_locked
    def export_model(self, folder: Path | str, opset: int = DEFAULT_OPSET) -> Export:
        """Writes ONNX, TorchScript and `torch.export` files, each reloaded and compared with this policy."""
        on_cpu = Blueprint.of(self.algorithm).build()
        on_cpu.load_state_dict(self.algorithm.state_dict())
        return export(on_cpu.policy, Path(folder), opset=opset)

    def _act(self, obs: SampleBatch, state: Any, explore: bool) -> Arrays:
        policy, memory, noise = self.policy, as_state(self.policy, state, obs.rows), None
        if explore:
            policy.exploration.advance(self.timestep, self.total_steps)
            noise = to_tensors(policy.draw_noise(stream(self.seed, "act", self.timestep), obs.rows), policy.device)
            self.timestep += obs.rows
        return to_arrays(policy(obs, memory, noise))

    def _unpack(self, outputs: Arrays) -> tuple[Any, Any, Arrays]:
        action = {leaf.name: outputs.pop(leaf.name) for leaf in self.policy.action_leaves}
        return nest(self.policy.action_space, action, "action"), outputs.pop("state", None), outputs
