"""Q-learning with the mellowmax operator and no target network (Kim et al., 2019)."""

import torch
from gymnasium import spaces
from pydantic import Field

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars
from policyline.rllib_core.algorithms.config import Explorer, ReplayConfig
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.losses import huber
from policyline.rllib_core.policy.distributions import IMPOSSIBLE
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.settings import Schedule


class MellowmaxConfig(ReplayConfig):
    omega: float = Field(5.0, gt=0, description="Near 0 a state is worth its mean action; when large, its best.")
    exploration: Explorer = ExplorationConfig(kind="epsilon_greedy", amount=Schedule(start=1, end=0.05, fraction=0.2))


class Mellowmax(Algorithm):
    """The policy's outputs are the action values, so its greedy action is the best one."""

    Config = MellowmaxConfig

    def build(self) -> None:
        if not isinstance(self.policy.action_space, spaces.Discrete):
            raise InputError(f"mellowmax needs a Discrete action, not {self.policy.action_space}")

    def phases(self) -> list[Phase]:
        return [Phase("q", self.loss, self.policy.parameters())]

    def values(self, obs: SampleBatch) -> torch.Tensor:
        return self.policy.parameterize(self.policy.latent(obs), obs)

    def loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        with torch.no_grad():
            following, omega = self.values(batch.following()), scalars["omega"]
            # A masked action has the value IMPOSSIBLE, and does not count towards the mean.
            allowed = (following > IMPOSSIBLE / 2).sum(1)
            mellow = ((omega * following).logsumexp(1) - allowed.log()) / omega
            target = batch["reward"] + batch["discount"] * mellow
        taken = self.policy.distribution.encode(batch, target.dtype)
        value = (self.values(batch) * taken).sum(1)
        return Loss(huber(value - target), {"value": value}, td_error=value - target)
