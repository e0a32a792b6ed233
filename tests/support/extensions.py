"""A use of each extension point, some right and some wrong, to be named as `extensions:Class`."""

import dataclasses
from typing import ClassVar

import torch
from torch import nn

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase
from policyline.rllib_core.algorithms.bc import BC, BCConfig
from policyline.rllib_core.algorithms.optimizers import SGD
from policyline.rllib_core.algorithms.ppo import PPO
from policyline.rllib_core.policy.distributions import Distribution
from policyline.rllib_core.policy.exploration import Exploration
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.training.callbacks import Callbacks


class Encoder(nn.Module):
    def __init__(self, shapes, width=4):
        super().__init__()
        self.layer = nn.Linear(shapes["obs"][0], width)

    def forward(self, features):
        return self.layer(features["obs"])


class Modal(Encoder):
    """Behaves differently while training."""

    def __init__(self, shapes):
        super().__init__(shapes)
        self.layer = nn.Sequential(self.layer, nn.BatchNorm1d(4), nn.Dropout(0.5))


class Tied(Encoder):
    def __init__(self, shapes):
        super().__init__(shapes)
        self.again = self.layer

    def forward(self, features):
        return self.layer(features["obs"]) * self.again(-features["obs"])


class Reconstructing(Encoder):
    def __init__(self, shapes, per_row=True):
        super().__init__(shapes)
        self.decoder, self.per_row = nn.Linear(4, shapes["obs"][0]), per_row

    def self_supervised_loss(self, features):
        return (self.decoder(self(features)) - features["obs"]).square().sum(1, keepdim=not self.per_row)


class Misshapen(Encoder):
    def forward(self, features):
        return self.layer(features["obs"][:, :1])


class Coin(Distribution):
    """Two actions from one logit."""

    inputs = width = 1
    gumbels = 2

    def sample(self, parameters, noise):
        return (parameters[:, 0] > (0 if noise is None else noise[:, 0] - noise[:, 1])).long()

    def log_prob(self, parameters, action):
        return nn.functional.logsigmoid(torch.where(action == 1, parameters[:, 0], -parameters[:, 0]))

    def entropy(self, parameters):
        return nn.functional.softplus(parameters[:, 0]) - parameters[:, 0] * parameters[:, 0].sigmoid()


class Boltzmann(Exploration):
    def behaviour(self, distribution, parameters):
        return distribution, parameters / self.amount


class AlwaysFirst(Exploration):
    def sample(self, distribution, parameters, noise):
        return {"action": 0 * distribution.sample(parameters, noise)["action"]}

    def log_prob(self, distribution, parameters, action):
        return torch.where(action["action"] == 0, 0.0, -torch.inf)


class ConfidentPolicy(Policy):
    def extra_outputs(self, latent, parameters):
        return {"confidence": parameters.softmax(1).amax(1)}


class Confident(PPO):
    policy_class = ConfidentPolicy

    def loss(self, batch, scalars):
        loss = super().loss(batch, scalars)
        return Loss(loss.rows, {**loss.stats, "confidence": batch["confidence"]})


class PairConfig(BCConfig):
    second_rate: float = 2


class Pair(Algorithm):
    """Two numbers and two optimizers. The second loss also depends on the first number."""

    Config = PairConfig
    delays = (1, 1)

    def build(self):
        self.a, self.b = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def phases(self):
        return [
            Phase("first", lambda batch, _: Loss(self.a * batch["x"]), [self.a], SGD(), every=self.delays[0]),
            Phase("second", self.second, [self.b, *self.policy.parameters()], SGD(), "second_rate", self.delays[1]),
        ]

    def second(self, batch, scalars):
        return Loss((10 * self.a + 3 * self.b) * batch["x"])


class SecondDelayed(Pair):
    delays = (1, 2)


class FirstDelayed(Pair):
    delays = (2, 1)


class SharedParameter(Pair):
    def phases(self):
        return [dataclasses.replace(phase, parameters=[self.a]) for phase in super().phases()]


class Hooked(Pair):
    def compute_gradients(self, phase, loss):
        return super().compute_gradients(phase, 2 * loss)

    def process_gradient(self, phase, gradient, norm, scalars):
        return -gradient

    def gradient_stats(self, phase, gradient):
        return {"largest": gradient.abs().max()}


class Momentum:
    def initial_state(self, parameters):
        return {"velocity": torch.zeros_like(parameters)}

    def step(self, parameters, gradient, state, rate):
        velocity = 0.5 * state["velocity"] + gradient
        return parameters - rate * velocity, {"velocity": velocity}


class OwnOptimizer(Pair):
    def phases(self):
        return [dataclasses.replace(phase, optimizer=Momentum()) for phase in super().phases()]


class MeanLoss(BC):
    def loss(self, batch, scalars):
        return Loss(super().loss(batch, scalars).rows.mean())


class LateWeight(PPO):
    def assess(self, rows):
        if not hasattr(self, "late"):
            self.late = nn.Parameter(torch.zeros(()))
        return super().assess(rows)


class LateWeightInLoss(PPO):
    def loss(self, batch, scalars):
        self.late = nn.Parameter(torch.zeros(()))
        return super().loss(batch, scalars)


class LazyWeight(PPO):
    def build(self):
        super().build()
        self.critic = nn.LazyLinear(1)


class Branching(PPO):
    """A Python `if` on a tensor cannot be traced."""

    def loss(self, batch, scalars):
        assert batch["advantage"].isfinite().all()
        return super().loss(batch, scalars)


class ThroughNumPy(PPO):
    """A trace keeps the numbers that went through NumPy as constants."""

    def loss(self, batch, scalars):
        return super().loss({**batch, "value_target": torch.tensor(batch["value_target"].numpy())}, scalars)


class PythonCounter(PPO):
    """A trace keeps the weight that it saw, which is right only until the first batch."""

    weight = 1.0

    def observe(self, rollout):
        super().observe(rollout)
        self.weight = -1.0

    def loss(self, batch, scalars):
        return Loss(self.weight * super().loss(batch, scalars).rows)


class Exploding(PPO):
    """Its gradient is infinite from the third batch on."""

    def scalars(self, step, total_steps):
        return super().scalars(step, total_steps) | ({"value_coefficient": torch.inf} if step >= 60 else {})


class Watcher(Callbacks):
    events: ClassVar[list] = []

    def on_start(self, step):
        self.events[:] = [("start", step)]

    def on_iteration(self, policy, step, rollouts, learned):
        self.events.append(("iteration", step, rollouts[0].map(torch.clone)))
        return {"rows": rollouts[0].rows().rows}

    def on_round_end(self, step):
        self.events.append(("round", step))
