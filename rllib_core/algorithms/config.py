"""The settings that algorithms share, by where their experience comes from."""

from typing import Annotated

from pydantic import ConfigDict, Field

from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.settings import Scheduled, Settings

RolloutLength = Annotated[int, Field(gt=0, le=1_000_000, description="Steps of each environment in an iteration.")]
MinibatchSize = Annotated[int, Field(gt=0, le=1_000_000, description="Rows in an update, over all learners.")]
LearningRate = Annotated[Scheduled, Field(description="The optimizer's step size.")]
GradientNorm = Annotated[float | None, Field(gt=0, description="Gradients are scaled down to this global norm.")]
Epochs = Annotated[int, Field(gt=0, le=1000, description="Passes over each batch.")]
Lag = Annotated[int, Field(ge=0, le=16, description="Iterations by which sampling may trail learning.")]
Tau = Annotated[float, Field(gt=0, le=1, description="How far a target network moves when it is updated.")]
Explorer = Annotated[ExplorationConfig, Field(description="How actions are chosen while training.")]
Updates = Annotated[int, Field(gt=0, le=100_000, description="Updates in an iteration.")]


class AlgorithmConfig(Settings):
    """Every float or scheduled field reaches the loss as a tensor in `scalars`, under its own name."""

    # Otherwise a default written as `weight: float = 1` would stay an int, and be missing from `scalars`.
    model_config = ConfigDict(validate_default=True)

    kind: str = Field(description="`ppo`, `appo`, `dqn`, `sac`, `bc`, `cql`, `iql` or `module:Class`.")
    gamma: float = Field(0.99, ge=0, le=1, description="The discount.")
    learning_rate: LearningRate = 3e-4
    minibatch_size: MinibatchSize = 256
    max_gradient_norm: GradientNorm = None
    exploration: Explorer = ExplorationConfig()


class OnlineConfig(AlgorithmConfig):
    rollout_length: RolloutLength = 256
    lag: Lag = 0


class OnPolicyConfig(OnlineConfig):
    """Each batch is used for some epochs, then dropped."""

    epochs: Epochs = 10


class ReplayConfig(OnlineConfig):
    """Each batch goes into a replay buffer, and minibatches are drawn from that."""

    rollout_length: RolloutLength = 8
    updates: Updates = 32
    capacity: int = Field(1_000_000, gt=0, description="Rows of replay.")
    learning_starts: int = Field(1000, ge=0, description="Steps before the first update.")
    n_step: int = Field(1, gt=0, le=64, description="Rewards summed before bootstrapping.")
    priority_alpha: float = Field(0.0, ge=0, le=1, description="Rows are drawn by |TD error| to this power.")
    priority_beta: Scheduled = Field(0.5, description="How much of that bias the loss undoes, from 0 to 1.")


class OfflineConfig(AlgorithmConfig):
    """Batches are drawn from logged data."""

    updates: Updates = 100
