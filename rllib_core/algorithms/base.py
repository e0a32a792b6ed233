"""What an algorithm supplies: networks, postprocessing and ordered phases. It knows nothing of devices."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from gymnasium import spaces
from torch import Tensor, nn

from policyline.rllib_core.algorithms.config import AlgorithmConfig
from policyline.rllib_core.algorithms.optimizers import Adam, Optimizer
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.gradients import limit_norm, update_target
from policyline.rllib_core.policy.distributions import ClippedGaussian, Distribution
from policyline.rllib_core.policy.networks import NetworkConfig, mlp
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Leaf
from policyline.rllib_core.settings import Schedule, value_at

Scalars = Mapping[str, Tensor]


@dataclass
class Loss:
    """Everything here has one value for each row. The learner weights, averages and reports them."""

    rows: Tensor
    stats: dict[str, Tensor] = field(default_factory=dict)
    td_error: Tensor | None = None


@dataclass
class Phase:
    """A loss and the parameters that it alone trains. `learning_rate` names a setting; `every` delays it."""

    name: str
    loss: Callable[[SampleBatch, Scalars], Loss]
    parameters: Iterable[nn.Parameter]
    optimizer: Optimizer = field(default_factory=Adam)
    learning_rate: str = "learning_rate"
    every: int = 1

    def __post_init__(self) -> None:
        self.parameters = [parameter for parameter in self.parameters if parameter.requires_grad]


class Target(nn.Module):
    """A trailing copy of a module. It takes no gradient and stays in eval mode."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(source).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, *inputs: Any) -> Tensor:
        return self.module(*inputs)

    def follow(self, source: nn.Module, tau: Tensor) -> None:
        update_target(self.module, source, tau)


class Algorithm(nn.Module):
    """Subclass this, set `Config`, and write `build` and `phases`.

    Losses and the hooks after them are traced once, so whatever varies must reach them as a tensor: in the
    batch, in `scalars`, or as a buffer that is changed in place.
    """

    Config: ClassVar[type[AlgorithmConfig]]
    network_defaults: ClassVar[dict[str, Any]] = {"hidden": (256, 256), "activation": "relu"}
    policy_class: ClassVar[type[Policy]] = Policy
    supports_memory: ClassVar[bool] = False
    standardized: ClassVar[tuple[str, ...]] = ()
    """Columns that get zero mean and unit variance over each whole minibatch."""
    noise_width = 0
    """Columns of standard normal `noise` that the losses take with each row."""
    pause_every: int | None = None
    """Applied updates between calls of `pause`."""
    policy: Policy

    def __init__(
        self, config: Any, network: NetworkConfig, observation_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        super().__init__()
        if network.memory and not self.supports_memory:
            raise InputError(f"network.memory does not work with {config.kind}; use ppo, appo or bc")
        unset = {name: value for name, value in self.network_defaults.items() if getattr(network, name) is None}
        self.config, self.network = config, network.model_copy(update=unset)
        self.policy = self.policy_class(
            observation_space, action_space, self.network, config.exploration, self.head, self.continuous
        )
        self.build()
        for name, parameter in self.named_parameters():
            if nn.parameter.is_lazy(parameter):
                raise InputError(f"{name} has no shape until it is first used; give its layer an input size")

    def head(self, inputs: int, outputs: int) -> nn.Module:
        """The policy's layers between its latent vector and its distribution."""
        return mlp(inputs, outputs, self.network)

    def continuous(self, leaf: Leaf) -> Distribution:
        """The distribution of a float Box action."""
        return ClippedGaussian(leaf)

    def build(self) -> None:
        """Creates critics, targets and whatever else learning needs beside the policy."""

    def phases(self) -> list[Phase]:
        """The steps of one update, in order."""
        raise NotImplementedError

    def observe(self, rollout: Rollout) -> None:
        """Updates running statistics from a new batch. Evaluation never calls this."""
        self.policy.features.update(rollout.steps, rollout.steps["valid"])

    def postprocess(self, rollout: Rollout) -> SampleBatch:
        """The rows that the losses see, changing no state. Replay gives these same columns by itself."""
        rows = rollout.transitions()
        rows["discount"] = (~rows["terminated"]).to(rows["reward"].dtype) * self.config.gamma
        return rows

    def scalars(self, step: int, total_steps: int) -> dict[str, float]:
        """The numbers that the losses take at this point of a run."""
        numbers = {name: value for name, value in vars(self.config).items() if isinstance(value, (float, Schedule))}
        return {name: value_at(value, step, total_steps) for name, value in numbers.items()}

    def compute_gradients(self, phase: Phase, loss: Tensor) -> Sequence[Tensor]:
        """One gradient for each of the phase's parameters; zeros for those that the loss does not use."""
        return torch.autograd.grad(loss, list(phase.parameters), materialize_grads=True)

    def process_gradient(self, phase: Phase, gradient: Tensor, norm: Tensor, scalars: Scalars) -> Tensor:
        """Changes the flat gradient after all learners have added theirs."""
        limit = scalars.get("max_gradient_norm")
        return gradient if limit is None else limit_norm(gradient, norm, limit)

    def gradient_stats(self, phase: Phase, gradient: Tensor) -> dict[str, Tensor]:
        """More numbers to report about the flat gradient."""
        return {}

    def should_stop(self, stats: Mapping[str, Tensor], scalars: Scalars) -> Tensor | None:
        """True drops this update and the rest of the iteration's. `stats` are means over all learners."""
        return None

    def after_update(self, scalars: Scalars, updates: Tensor, applied: Tensor) -> None:
        """Runs after the last phase. `updates` counts those applied so far, and `applied` says if this was."""

    def pause(self, scalars: Scalars) -> None:
        """Runs eagerly after every `pause_every` updates. Rare work costs less here than gated in `after_update`."""
