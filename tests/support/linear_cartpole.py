"""CartPole policies of known skill, with no training."""

import gymnasium
import torch

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.sampling.config import EnvConfig

CARTPOLE = EnvConfig(id="CartPole-v1")
EXPERT, FAIR, POOR = (0.2, 0.5, 10, 3), (0, 0, 1, 0), (0, 1, 0, 0)


def linear(weights, bias=0.0):
    """An algorithm whose log-odds of pushing right are `weights` · observation + `bias`."""
    env = gymnasium.make(CARTPOLE.id)
    network = NetworkConfig(hidden=(), normalize_observations=False)
    algorithm = Blueprint(parse_algorithm("bc"), network, env.observation_space, env.action_space).build()
    (layer,) = algorithm.policy.head
    layer.weight.data = torch.tensor([[0.0] * 4, weights], dtype=torch.float32)
    layer.bias.data = torch.tensor([0.0, bias])
    return algorithm
