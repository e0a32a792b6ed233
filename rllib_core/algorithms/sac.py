"""Soft actor-critic with a tuned temperature (Haarnoja et al., 2018)."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars, Target
from policyline.rllib_core.algorithms.config import ReplayConfig, Tau, Updates
from policyline.rllib_core.algorithms.critics import Critics
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.distributions import Distribution, SquashedGaussian
from policyline.rllib_core.policy.joint import join
from policyline.rllib_core.policy.spaces import Leaf


class SACConfig(ReplayConfig):
    kind: str = "sac"
    updates: Updates = 64
    tau: Tau = 0.005
    initial_temperature: float = Field(1.0, gt=0, description="The first weight of entropy against reward.")
    target_entropy: float = Field(-1.0, description="The entropy aimed at, for each action element.")
    actor_interval: int = Field(1, gt=0, description="Critic updates for each update of the actor.")


class SAC(Algorithm):
    Config = SACConfig

    def continuous(self, leaf: Leaf) -> Distribution:
        return SquashedGaussian(leaf)

    def build(self) -> None:
        for leaf in self.policy.action_leaves:
            if not leaf.continuous:
                raise InputError(f"algorithm.kind sac needs float Box actions, but {leaf.name} is {leaf.space}")
        self.action_width = sum(leaf.size for leaf in self.policy.action_leaves)
        self.noise_width = 2 * self.action_width
        self.critics = Critics(self.policy, self.network, 2, self.action_width)
        self.target = Target(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(self.config.initial_temperature)))

    def phases(self) -> list[Phase]:
        actor = [*self.policy.parameters(), self.log_temperature]
        return [
            Phase("critic", self.critic_loss, self.critics.parameters()),
            Phase("actor", self.actor_loss, actor, every=self.config.actor_interval),
        ]

    def critic_loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        with torch.no_grad():
            following = batch.following()
            action, log_prob = self._act(following, batch["noise"][:, : self.action_width])
            value = self.target(self.policy.features(following), action).amin(0)
            target = batch["reward"] + batch["discount"] * (value - self.log_temperature.exp() * log_prob)
        values = self.critics(self.policy.features(batch), self.policy.distribution.encode(batch, target.dtype))
        errors = values - target
        return Loss(0.5 * errors.square().sum(0), {"value": values[0]}, td_error=errors.abs().mean(0))

    def actor_loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        action, log_prob = self._act(batch, batch["noise"][:, self.action_width :])
        temperature = self.log_temperature.detach().exp()
        value = self.critics(self.policy.features(batch), action).amin(0)
        tuning = -self.log_temperature * (log_prob.detach() + scalars["target_entropy"] * self.action_width)
        stats = {"entropy": -log_prob, "temperature": temperature.expand_as(value)}
        return Loss(temperature * log_prob - value + tuning, stats)

    def after_update(self, scalars: Scalars, updates: Tensor, applied: Tensor) -> None:
        self.target.follow(self.critics, scalars["tau"] * applied)

    def _act(self, obs: SampleBatch, noise: Tensor) -> tuple[Tensor, Tensor]:
        distribution = self.policy.distribution
        leaves = distribution.each(self.policy.parameterize(self.policy.latent(obs), obs))
        pairs = zip(leaves, distribution.split_noise(noise), strict=True)
        actions, log_probs = zip(*(part.reparameterized(own, z) for (part, own), z in pairs), strict=True)
        return join(actions), sum(log_probs[1:], log_probs[0])
