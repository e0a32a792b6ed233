"""Value networks with an encoder of their own."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from policyline.rllib_core.policy.networks import NetworkConfig, StackedMLP, build_encoder
from policyline.rllib_core.policy.policy import Policy


class Critics(nn.Module):
    """`count` estimates, [count, B], of the value of an observation, or with `action_width` of an action in it."""

    def __init__(self, policy: Policy, network: NetworkConfig, count: int, action_width: int = 0) -> None:
        super().__init__()
        self.encoder, width = build_encoder(policy.features, network)
        self.values = StackedMLP(count, width + action_width, network)

    def forward(self, features: Mapping[str, Tensor], action: Tensor | None = None) -> Tensor:
        encoded = self.encoder(features)
        return self.values(encoded if action is None else torch.cat([encoded, action], 1))
