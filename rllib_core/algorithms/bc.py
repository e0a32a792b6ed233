"""Behaviour cloning: the maximum likelihood of the logged actions."""

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase, Scalars
from policyline.rllib_core.algorithms.config import LearningRate, OfflineConfig
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch


class BCConfig(OfflineConfig):
    kind: str = "bc"
    learning_rate: LearningRate = 1e-3


class BC(Algorithm):
    Config = BCConfig
    supports_memory = True

    def phases(self) -> list[Phase]:
        return [Phase("policy", self.loss, self.policy.parameters())]

    def postprocess(self, rollout: Rollout) -> SampleBatch:
        return rollout.rows()

    def loss(self, batch: SampleBatch, scalars: Scalars) -> Loss:
        parameters = self.policy.parameterize(self.policy.latent(batch), batch)
        return Loss(-self.policy.distribution.log_prob(parameters, batch))
