"""Deep Q-learning (Mnih et al., 2015), with double, dueling and two-hot variants."""

from typing import ClassVar

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars, Target
from policyline.rllib_core.algorithms.config import (
    AlgorithmConfig,
    Explorer,
    GradientNorm,
    LearningRate,
    MinibatchSize,
    ReplayConfig,
    Tau,
)
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.encodings import inverse_symlog, symlog, two_hot
from policyline.rllib_core.ops.losses import huber, softmax_cross_entropy
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.networks import NetworkConfig, mlp
from policyline.rllib_core.settings import Schedule

_SYMLOG_RANGE = 12.0
_RARE = 16
"""From this interval, pausing to move the target is cheaper than a gated pass over it in every update."""


class QConfig(AlgorithmConfig):
    double: bool = Field(True, description="The online network picks the next action; the target values it.")
    dueling: bool = Field(False, description="Learn a state's value apart from its actions' advantages.")
    bins: int | None = Field(None, ge=3, le=1001, description="Learn values as two-hot bins on a symlog scale.")
    target_interval: int = Field(100, gt=0, description="Updates between moves of the target network.")
    tau: Tau = 1.0


class DQNConfig(QConfig, ReplayConfig):
    kind: str = "dqn"
    learning_rate: LearningRate = 1e-3
    minibatch_size: MinibatchSize = 64
    max_gradient_norm: GradientNorm = 10.0
    exploration: Explorer = ExplorationConfig(kind="epsilon_greedy", amount=Schedule(start=1, end=0.05, fraction=0.2))


class QHead(nn.Module):
    """A value for each action. With bins it is on the symlog scale, which ranks actions the same way."""

    def __init__(self, inputs: int, actions: int, network: NetworkConfig, config: QConfig) -> None:
        super().__init__()
        self.dueling, self.bins = config.dueling, config.bins or 1
        self.outputs = actions + self.dueling
        self.layers = mlp(inputs, self.outputs * self.bins, network)

    def raw(self, latent: Tensor) -> Tensor:
        """[B, actions, bins]: logits, or with one bin the values themselves."""
        outputs = self.layers(latent).reshape(-1, self.outputs, self.bins)
        if not self.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def summarize(self, raw: Tensor) -> Tensor:
        if self.bins == 1:
            return raw[:, :, 0]
        centres = torch.arange(self.bins, dtype=raw.dtype, device=raw.device) * (2 / (self.bins - 1)) - 1
        return (raw.softmax(-1) * centres).sum(-1) * _SYMLOG_RANGE

    def forward(self, latent: Tensor) -> Tensor:
        return self.summarize(self.raw(latent)) if self.dueling or self.bins > 1 else self.layers(latent)


class DQN(Algorithm):
    Config: ClassVar[type[QConfig]] = DQNConfig

    def head(self, inputs: int, outputs: int) -> nn.Module:
        return QHead(inputs, outputs, self.network, self.config)

    def build(self) -> None:
        leaf, *others = self.policy.action_leaves
        if others or not isinstance(leaf.space, spaces.Discrete):
            raise InputError(
                f"algorithm.kind {self.config.kind} needs one Discrete action, but action is {self.policy.action_space}"
            )
        self.target_encoder, self.target_head = Target(self.policy.encoder), Target(self.policy.head)
        self.pause_every = self.config.target_interval if self.config.target_interval >= _RARE else None

    def phases(self) -> list[Phase]:
        return [Phase("q", self.loss, self.policy.parameters())]

    def loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        head = self.policy.head
        assert isinstance(head, QHead)
        choice = self.policy.distribution.parts[0]
        taken = choice.chosen(batch[choice.leaf.name])[:, 0]
        raw = head.raw(self.policy.latent(batch))
        values = self._in_rewards(head.summarize(raw))
        value = torch.where(taken, values, 0).sum(1)
        target = batch["reward"] + batch["discount"] * self._next_value(batch.following())
        if self.config.bins:
            labels = two_hot(symlog(target), self.config.bins, -_SYMLOG_RANGE, _SYMLOG_RANGE)
            rows = softmax_cross_entropy(torch.where(taken.unsqueeze(-1), raw, 0).sum(1), labels)
        else:
            rows = huber(value - target)
        rows = rows + self.penalty(self.policy.distribution.parameterize(values, batch), value, scalars)
        return Loss(rows, {"value": value}, td_error=value - target)

    def penalty(self, values: Tensor, value: Tensor, scalars: Scalars) -> Tensor | float:
        """More loss for each row, given the masked values of all actions and that of the one taken."""
        return 0.0

    def after_update(self, scalars: Scalars, updates: Tensor, applied: Tensor) -> None:
        if not self.pause_every:
            self._move_target(scalars["tau"] * (applied & (updates % self.config.target_interval == 0)))

    def pause(self, scalars: Scalars) -> None:
        self._move_target(scalars["tau"])

    def _move_target(self, tau: Tensor) -> None:
        self.target_encoder.follow(self.policy.encoder, tau)
        self.target_head.follow(self.policy.head, tau)

    @torch.no_grad()
    def _next_value(self, following: SampleBatch) -> Tensor:
        policy = self.policy
        features = policy.features(following)
        values = self.target_head(self.target_encoder(features))
        ranking = policy.head(policy.encoder(features)) if self.config.double else values
        best = policy.distribution.parameterize(ranking, following).argmax(1, keepdim=True)
        return self._in_rewards(values.gather(1, best)[:, 0])

    def _in_rewards(self, values: Tensor) -> Tensor:
        return inverse_symlog(values) if self.config.bins else values
