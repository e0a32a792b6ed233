"""The random policy, which every trained one should beat."""

import math

import torch
from gymnasium import spaces
from torch import Tensor, nn

from policyline.rllib_core.ops.encodings import log_normal_cdf
from policyline.rllib_core.policy.distributions import Continuous
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Leaf


class _Flat(Continuous):
    """Uniform between finite bounds, and a clipped standard normal where there are none."""

    finite: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self.inputs = self.width = leaf.size
        self._constant("finite", self.bounded)

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        noise = parameters if noise is None else noise
        return self.from_unit(torch.where(self.finite, torch.erf(noise * 0.5**0.5), noise))

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        flat, unit = action.reshape(-1, self.leaf.size), self.to_unit(action)
        density = -0.5 * (unit.square() + math.log(2 * math.pi))
        normal = torch.where((flat <= self.low) | (flat >= self.high), log_normal_cdf(-unit.abs()), density)
        return (torch.where(self.finite, -(2 * self.radius).log(), normal) * self.free).sum(1)


class _Zeros(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, latent: Tensor) -> Tensor:
        return latent.new_zeros(latent.shape[0], self.outputs)


def uniform_policy(observation_space: spaces.Space, action_space: spaces.Space) -> Policy:
    """A policy that picks evenly among the actions that the mask allows. It has no greedy form."""
    network = NetworkConfig(normalize_observations=False)
    policy = Policy(observation_space, action_space, network, ExplorationConfig(), _Zeros, _Flat)
    policy.always_explores = True
    return policy.eval()
