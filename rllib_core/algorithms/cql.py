"""Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

from pydantic import Field
from torch import Tensor

from policyline.rllib_core.algorithms.base import Scalars
from policyline.rllib_core.algorithms.config import Explorer, OfflineConfig
from policyline.rllib_core.algorithms.dqn import DQN, QConfig
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.settings import Scheduled


class CQLConfig(QConfig, OfflineConfig):
    kind: str = "cql"
    conservatism: Scheduled = Field(1.0, description="How hard actions that the logs lack are pushed down.")
    exploration: Explorer = ExplorationConfig(kind="epsilon_greedy", amount=0.1)


class CQL(DQN):
    Config = CQLConfig

    def penalty(self, values: Tensor, value: Tensor, scalars: Scalars) -> Tensor:
        return scalars["conservatism"] * (values.logsumexp(1) - value)
