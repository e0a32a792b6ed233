"""PPO whose actor is a Keras 3 model.

`python keras_actor.py actor.weights.h5 imported` turns weights that Keras saved, on any backend, into a policy
from which `keras_actor.yaml` can start.
"""

import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import gymnasium
import keras
from torch import Tensor, nn

from policyline.rllib_core import TrainablePolicy, load_spec
from policyline.rllib_core.algorithms.ppo import PPO


def actor(inputs: int, outputs: int) -> keras.Model:
    """Your model. Name each layer: Keras numbers the others as it goes, so their weights could not be found again."""
    layers = [keras.layers.Dense(32, "tanh", name="hidden"), keras.layers.Dense(outputs, name="logits")]
    return keras.Sequential([keras.Input((inputs,)), *layers], name="actor")


class KerasModule(nn.Module):
    """Keras takes train mode as an argument, where torch keeps it in the module."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        with keras.device(str(x.device)):
            return self.model(x, training=self.training)


class KerasPPO(PPO):
    def head(self, inputs: int, outputs: int) -> nn.Module:
        with keras.device("cpu"):
            return KerasModule(actor(inputs, outputs))


def import_weights(weights: Path | str, folder: Path | str) -> None:
    spec = load_spec(Path(__file__).with_suffix(".yaml"))
    with gymnasium.make(spec.env.id) as env:
        policy = TrainablePolicy(env.observation_space, env.action_space, spec.algorithm, spec.network)
    policy.policy.head.model.load_weights(weights)
    policy.save(folder)


if __name__ == "__main__":
    import_weights(*sys.argv[1:])
