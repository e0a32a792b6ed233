"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars
from policyline.rllib_core.algorithms.config import GradientNorm, MinibatchSize, OnPolicyConfig
from policyline.rllib_core.algorithms.optimizers import Adam
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.ops.returns import discounted_sums, gae
from policyline.rllib_core.policy.distributions import ClippedGaussian, Distribution
from policyline.rllib_core.policy.features import Normalizer
from policyline.rllib_core.policy.networks import mlp
from policyline.rllib_core.policy.spaces import Leaf
from policyline.rllib_core.settings import Scheduled


class PPOConfig(OnPolicyConfig):
    kind: str = "ppo"
    minibatch_size: MinibatchSize = 128
    max_gradient_norm: GradientNorm = 0.5
    gae_lambda: float = Field(0.95, ge=0, le=1, description="Lower trusts the critic more, higher the rewards.")
    clip: Scheduled = Field(0.2, description="How far a probability ratio may move from 1 and still gain.")
    value_coefficient: Scheduled = Field(0.5, description="The weight of the critic's squared error.")
    entropy_coefficient: Scheduled = Field(0.0, description="The weight of the entropy bonus.")
    max_kl: float | None = Field(None, gt=0, description="An iteration stops once the policy has moved this far.")
    normalize_rewards: bool = Field(True, description="Divide rewards by the running deviation of returns.")
    initial_log_std: float = Field(0.0, ge=-10, le=2, description="Of continuous actions, in half-ranges.")


class PPO(Algorithm):
    """The actor and the critic are separate MLPs on a shared encoder and memory."""

    Config: ClassVar[type[PPOConfig]] = PPOConfig
    network_defaults: ClassVar[dict[str, Any]] = {"hidden": (64, 64), "activation": "tanh"}
    supports_memory = True
    standardized = ("advantage",)

    def head(self, inputs: int, outputs: int) -> nn.Module:
        return mlp(inputs, outputs, self.network, gain=0.01)

    def continuous(self, leaf: Leaf) -> Distribution:
        return ClippedGaussian(leaf, self.config.initial_log_std)

    def build(self) -> None:
        self.critic = mlp(self.policy.latent_size, 1, self.network, gain=1.0)
        self.returns = Normalizer(())
        self.open_returns = torch.zeros(0)

    def phases(self) -> list[Phase]:
        return [Phase("policy", self.loss, self.parameters(), Adam(epsilon=1e-5))]

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        if self.config.normalize_rewards:
            steps = rollout.steps
            carried = (~steps["first"]).to(steps["reward"].dtype) * self.config.gamma
            rewards = steps["reward"].clone()
            if len(self.open_returns) == rollout.shape[1]:
                rewards[0] += carried[0] * self.open_returns
            returns = discounted_sums(rewards.flip(0), carried.flip(0)).flip(0)
            self.open_returns = returns[-1]
            self.returns.update(returns, steps["valid"])

    def postprocess(self, rollout: Rollout) -> SampleBatch:
        rows, final, shape = rollout.rows(), SampleBatch(rollout.final), rollout.shape
        now = rows.in_chunks(self.assess, self.policy.device)
        if self.policy.memory:
            final["state"] = now["state"][rows["end"]]
        value = now["value"].view(shape)
        next_value = rollout.shift(value, final.in_chunks(self.assess, self.policy.device)["value"])
        reward = rollout.steps["reward"]
        if self.config.normalize_rewards and self.returns.count:
            # Returns that hardly vary, such as those of one-step episodes, are scaled by their size instead.
            spread = max(float(self.returns.variance) ** 0.5, 0.1 * abs(float(self.returns.mean)))
            reward = (reward / (spread or 1.0)).clamp(-10, 10)
        targets = self.targets(rollout, now, reward, value, next_value)
        return SampleBatch(rows, value=now["value"], **targets.map(torch.flatten))

    def assess(self, rows: SampleBatch) -> dict[str, Tensor]:
        """The critic's view of rows that each bring their own memory."""
        latent, state = self.policy.advance(rows, rows.get("state"))
        return {"value": self.critic(latent)[:, 0], **({} if state is None else {"state": state})}

    def targets(
        self, rollout: Rollout, now: SampleBatch, reward: Tensor, value: Tensor, next_value: Tensor
    ) -> SampleBatch:
        steps, config = rollout.steps, self.config
        advantage = gae(reward, value, next_value, steps["terminated"], steps["end"], config.gamma, config.gae_lambda)
        return SampleBatch(advantage=advantage, value_target=advantage + value)

    def loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        latent = self.policy.latent(batch)
        parameters = self.policy.parameterize(latent, batch)
        # The bound keeps a ratio finite on padding and on logs that another policy wrote.
        log_ratio = (self.policy.distribution.log_prob(parameters, batch) - batch["action_logp"]).clamp(max=20)
        ratio, advantage = log_ratio.exp(), batch["advantage"]
        clipped = torch.where(advantage > 0, ratio > 1 + scalars["clip"], ratio < 1 - scalars["clip"])
        policy_loss = -advantage * torch.where(clipped, 1 + advantage.sign() * scalars["clip"], ratio)
        value_loss = (self.critic(latent)[:, 0] - batch["value_target"]).square()
        entropy = self.policy.distribution.entropy(parameters)
        rows = policy_loss + scalars["value_coefficient"] * value_loss - scalars["entropy_coefficient"] * entropy
        kl = ratio.detach() - 1 - log_ratio.detach()
        return Loss(rows, {"value_loss": value_loss, "entropy": entropy, "kl": kl, "clipped": clipped})

    def should_stop(self, stats: Mapping[str, Tensor], scalars: Scalars) -> Tensor | None:
        return stats["kl"] > scalars["max_kl"] if "max_kl" in scalars else None
