"""Implicit Q-learning (Kostrikov et al., 2022), for any action space."""

import math

import torch
from pydantic import Field
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars, Target
from policyline.rllib_core.algorithms.config import OfflineConfig, Tau
from policyline.rllib_core.algorithms.critics import Critics
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.ops.losses import expectile

_MAX_WEIGHT = 100.0


class IQLConfig(OfflineConfig):
    kind: str = "iql"
    tau: Tau = 0.005
    expectile: float = Field(0.7, ge=0.5, lt=1, description="Nearer to 1 values a state by its best actions.")
    sharpness: float = Field(3.0, ge=0, description="Actions are cloned with weight exp(this × advantage).")


class IQL(Algorithm):
    """The three losses touch separate parameters, so they share one phase and one pass through the target."""

    Config = IQLConfig

    def build(self) -> None:
        blank = {leaf.name: torch.from_numpy(leaf.blank(1)) for leaf in self.policy.action_leaves}
        action_width = self.policy.distribution.encode(blank, torch.float32).shape[1]
        self.state_value = Critics(self.policy, self.network, 1)
        self.critics = Critics(self.policy, self.network, 2, action_width)
        self.target = Target(self.critics)

    def phases(self) -> list[Phase]:
        return [Phase("policy", self.loss, self.parameters())]

    def loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        policy = self.policy
        features, action = policy.features(batch), policy.distribution.encode(batch, batch["reward"].dtype)
        with torch.no_grad():
            target = batch["reward"] + batch["discount"] * self.state_value(policy.features(batch.following()))[0]
        advantage = self.target(features, action).amin(0) - self.state_value(features)[0]
        value_loss = expectile(advantage, scalars["expectile"])
        critic_loss = (self.critics(features, action) - target).square().mean(0)
        weight = (scalars["sharpness"] * advantage.detach()).clamp(max=math.log(_MAX_WEIGHT)).exp()
        actor_loss = -weight * policy.distribution.log_prob(policy.parameterize(policy.latent(batch), batch), batch)
        stats = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
        return Loss(value_loss + critic_loss + actor_loss, stats)

    def after_update(self, scalars: Scalars, updates: Tensor, applied: Tensor) -> None:
        self.target.follow(self.critics, scalars["tau"] * applied)
