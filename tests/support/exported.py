"""Small untrained policies, and their exports as MLflow models."""

import numpy as np
import torch
from gymnasium import spaces

from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.networks import NetworkConfig, mlp
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import flatten

VECTOR = spaces.Box(-np.inf, np.inf, (4,))


def build_policy(observation_space=VECTOR, action_space=None, exploration=None, kind=Policy, head=(), **network):
    torch.manual_seed(0)
    config = NetworkConfig(**{"hidden": (32, 32), "activation": "tanh", **network})

    def layers(inputs, outputs):
        return torch.nn.Sequential(mlp(inputs, outputs, config, gain=1.0), *head)

    action_space = action_space or spaces.Discrete(3)
    return kind(observation_space, action_space, config, exploration or ExplorationConfig(), layers)


def observations(policy, rows):
    policy.observation_space.seed(0)
    drawn = [flatten(policy.obs_leaves, policy.observation_space.sample()) for _ in range(rows)]
    return {name: np.stack([row[name] for row in drawn]) for name in drawn[0]}


def act(policy, inputs):
    """What the policy itself returns for an export's inputs."""
    tensors = {name: torch.as_tensor(value) for name, value in inputs.items()}
    with torch.no_grad():
        outputs = policy.eval()(tensors, tensors.get("state"), tensors.get("noise"))
    return {name: value.numpy() for name, value in outputs.items()}


def save_as_model(policy, folder):
    from policyline.rllib_core.export.files import EXPLORING, ONNX, export
    from policyline.tasks.tracking.model import add_pyfunc

    export(policy, folder, files=(ONNX, EXPLORING))
    add_pyfunc(folder)
    return folder
