"""The one definition of how a raw observation becomes an environment action."""

from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from policyline.rllib_core.batch.rows import Columns, SampleBatch
from policyline.rllib_core.policy.distributions import Categorical, ClippedGaussian, Distribution
from policyline.rllib_core.policy.exploration import ExplorationConfig, build_exploration
from policyline.rllib_core.policy.features import Features
from policyline.rllib_core.policy.joint import JointDistribution
from policyline.rllib_core.policy.memory import Memory
from policyline.rllib_core.policy.networks import NetworkConfig, build_encoder
from policyline.rllib_core.policy.spaces import MASK, Leaf, leaves
from policyline.rllib_core.settings import import_named


class Policy(nn.Module):
    """features → encoder → memory → head → distribution → exploration.

    Sampling, evaluation and every export run this module. `head` builds the layers from a number of inputs to a
    number of outputs, and `continuous` the distribution of a float Box.
    """

    always_explores = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        exploration: ExplorationConfig,
        head: Callable[[int, int], nn.Module],
        continuous: Callable[[Leaf], Distribution] = ClippedGaussian,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.obs_leaves, self.action_leaves = leaves(observation_space, "obs"), leaves(action_space, "action")
        self.features = Features(self.obs_leaves, network.normalize_observations)
        self.encoder, self.latent_size = build_encoder(self.features, network)
        self.memory = Memory(network.memory, self.latent_size, network.memory_size) if network.memory else None
        self.state_size = self.memory.state_size if self.memory else 0
        if self.memory:
            self.latent_size = self.memory.outputs
        custom = network.distribution and import_named(network.distribution, Distribution)
        parts = [(custom or (continuous if leaf.continuous else Categorical))(leaf) for leaf in self.action_leaves]
        mask = next((leaf for leaf in self.obs_leaves if leaf.name == MASK), None)
        self.distribution = JointDistribution(parts, mask)
        self.noise_layout = self.distribution.noise_layout
        self.head = head(self.latent_size, self.distribution.inputs)
        self.exploration = build_exploration(exploration, self.distribution)

    @property
    def device(self) -> torch.device:
        return self.features.unit.device

    def forward(self, obs: Columns, state: Tensor | None = None, noise: Tensor | None = None) -> dict[str, Tensor]:
        """The action's leaves, `action_logp`, the next `state` and any extras. It is greedy without noise."""
        outputs = self.step(obs, state, noise)
        parameters = outputs.pop("parameters")
        if noise is None:
            return {**outputs, "action_logp": torch.zeros_like(parameters[:, 0])}
        return {**outputs, "action_logp": self.log_prob(parameters, outputs)}

    def step(self, obs: Columns, state: Tensor | None = None, noise: Tensor | None = None) -> dict[str, Tensor]:
        """`forward` with the distribution's `parameters` in place of `action_logp`, which can then wait."""
        latent, state = self.advance(obs, state)
        parameters = self.parameterize(latent, obs)
        outputs = {**self.choose(parameters, noise), **self.extra_outputs(latent, parameters)}
        return {**outputs, "parameters": parameters, **({} if state is None else {"state": state})}

    def extra_outputs(self, latent: Tensor, parameters: Tensor) -> dict[str, Tensor]:
        """Override this for more outputs of acting. They become columns of rollouts and outputs of exports."""
        return {}

    def advance(self, obs: Columns, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """What the heads see of each row, and its next memory."""
        encoded = self.encoder(self.features(obs))
        return self.memory(encoded, state) if self.memory else (encoded, None)

    def latent(self, batch: Columns) -> Tensor:
        """What the heads see of a minibatch. With memory, `state` has a row for each time-major sequence."""
        encoded = self.encoder(self.features(batch))
        return self.memory.unroll(encoded, batch["state"], batch["first"]) if self.memory else encoded

    def parameterize(self, latent: Tensor, obs: Columns) -> Tensor:
        """The parameters of the action distribution, with the mask applied."""
        return self.distribution.parameterize(self.head(latent), obs)

    def choose(self, parameters: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        if noise is None:
            return self.distribution.sample(parameters, None)
        return self.exploration.sample(self.distribution, parameters, noise)

    def log_prob(self, parameters: Tensor, action: Columns) -> Tensor:
        """The log-probability that exploring gives to `action`."""
        return self.exploration.log_prob(self.distribution, parameters, action)

    @torch.no_grad()
    def with_states(self, columns: Columns) -> SampleBatch:
        """Whole episodes in step order, with the `state` before each row added if it is needed and missing."""
        batch = SampleBatch(columns)
        if self.memory and "state" not in batch:
            encode = lambda obs: {"x": self.encoder(self.features(obs))}  # noqa: E731
            encoded = batch.under("obs").in_chunks(encode, self.device)["x"]
            states = self.memory.states(encoded.to(self.device), batch["first"].to(self.device))
            batch["state"] = states.to(encoded.device)
        return batch

    @torch.no_grad()
    def parameters_of(self, columns: Columns) -> Tensor:
        """The distribution's parameters at each row of whole episodes."""

        def compute(rows: SampleBatch) -> Columns:
            return {"parameters": self.parameterize(self.advance(rows, rows.get("state"))[0], rows)}

        return self.with_states(columns).under("obs", "state").in_chunks(compute, self.device)["parameters"]

    def draw_noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        gumbels, normals = self.noise_layout
        parts = [rng.gumbel(size=(*batch, gumbels)), rng.standard_normal((*batch, normals))]
        return np.concatenate(parts, -1, dtype=np.float32)
