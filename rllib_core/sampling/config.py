"""Which environment to run."""

from typing import Any, Literal

from pydantic import Field, model_validator

from policyline.rllib_core.settings import Settings

DEFAULT_POLICY = "default"
"""The id of the one policy of a run that names none."""


class WrapperConfig(Settings):
    kind: str = Field(description="`atari`, a class in `gymnasium.wrappers`, or `module:Class`.")
    kwargs: dict[str, Any] = Field({}, description="Its keyword arguments.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"kind": data} if isinstance(data, str) else data


class EnvConfig(Settings):
    id: str = Field(
        min_length=1,
        description="A Gymnasium id, `module:EnvId`, or `module:callable` for a Gymnasium or PettingZoo parallel env.",
    )
    num_envs: int = Field(8, gt=0, le=65_536, description="Copies that run side by side, over all samplers.")
    kwargs: dict[str, Any] = Field({}, description="Keyword arguments for the environment.")
    wrappers: tuple[WrapperConfig, ...] = Field((), description="Applied in order, the first innermost.")
    max_episode_steps: int | None = Field(None, gt=0, description="Replaces the environment's time limit.")
    backend: Literal["auto", "plain", "native", "envpool"] = Field(
        "auto", description="`auto` uses the environment's own vector form where it has an equivalent one."
    )
    agents: dict[str, tuple[str, ...]] = Field({}, description="Filled in from `policies`.")

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, data: Any) -> Any:
        return {"id": data} if isinstance(data, str) else data
