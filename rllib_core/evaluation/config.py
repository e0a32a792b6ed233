"""The settings of evaluation and of the promotion rule."""

from typing import Literal

from pydantic import Field

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.settings import Settings

MAX_EPISODES = 1_000_000
MAX_HORIZON = 10_000


class EvaluationConfig(Settings):
    """How a policy is judged."""

    episodes: int = Field(
        1000, ge=2, le=MAX_EPISODES, description="Episodes that the challenger and the champion each play."
    )
    data: DataConfig | None = Field(None, description="Held-out logs to evaluate on.")
    gamma: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The discount of every return. The default is 1 in the environment, "
        "and the algorithm's own on logs.",
    )
    horizon: int | None = Field(
        None,
        ge=1,
        le=MAX_HORIZON,
        description="The steps over which a value on logs is counted. The default is the logs' time limit.",
    )
    loss: str | None = Field(
        None,
        pattern=r"^[\w.]+:\w+$",
        description="A module:function that takes (algorithm, columns) and gives one loss for each row.",
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="Where the loss on logs is computed.")
    recorded_episodes: int = Field(
        4, ge=0, le=MAX_EPISODES, description="Fresh episodes recorded after training, for the held-out loss."
    )
    validations: int = Field(10, ge=0, description="How often in a run a snapshot is scored.")
    validation_episodes: int = Field(16, ge=1, description="Episodes that score each snapshot.")


class PromotionConfig(Settings):
    """When a challenger replaces the champion."""

    margin: float = Field(0.0, description="How much worse the challenger may be. Below 0, how much better it must be.")
    min_return: float | None = Field(None, description="The mean return that a challenger must reach.")
    evidence: Literal["auto", "rollouts", "logs"] = Field(
        "auto", description="What the two are compared on. `auto` is rollouts if the spec has an `env`."
    )
