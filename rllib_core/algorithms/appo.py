"""PPO on batches from slightly older weights, corrected by V-trace."""

from torch import Tensor

from policyline.rllib_core.algorithms.config import Epochs, Lag, RolloutLength
from policyline.rllib_core.algorithms.ppo import PPO, PPOConfig
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.ops.returns import vtrace


class APPOConfig(PPOConfig):
    kind: str = "appo"
    rollout_length: RolloutLength = 64
    epochs: Epochs = 4
    lag: Lag = 1


class APPO(PPO):
    """The clip is centred on the current policy, and a truncated ratio weights each advantage.

    That is the decoupled objective of Hilton et al. (2022): how stale a batch is does not shrink the step.
    """

    Config = APPOConfig

    def assess(self, rows: SampleBatch) -> dict[str, Tensor]:
        assessed = super().assess(rows)
        if "action_logp" in rows:
            parameters = self.policy.parameters_of(rows)
            assessed["action_logp"] = self.policy.distribution.log_prob(parameters, rows)
        return assessed

    def targets(
        self, rollout: Rollout, now: SampleBatch, reward: Tensor, value: Tensor, next_value: Tensor
    ) -> SampleBatch:
        steps, config = rollout.steps, self.config
        current = now["action_logp"].view(rollout.shape)
        log_ratio = current - steps["action_logp"]
        ends = steps["terminated"], steps["end"]
        target, advantage = vtrace(log_ratio, reward, value, next_value, *ends, config.gamma, config.gae_lambda)
        return SampleBatch(advantage=advantage * log_ratio.clamp(max=0).exp(), value_target=target, action_logp=current)
