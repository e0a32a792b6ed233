"""The spec: everything that one training run needs to know."""

import sys
import zoneinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from policyline.rllib_core.algorithms.blueprint import AnyAlgorithm
from policyline.rllib_core.algorithms.config import OfflineConfig
from policyline.rllib_core.algorithms.ppo import PPOConfig
from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.export.config import ExportConfig
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.sampling.config import DEFAULT_POLICY, EnvConfig
from policyline.rllib_core.settings import Settings

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=100)]


class ResourcesConfig(Settings):
    """Where the work runs. Beyond rounding, none of it changes what an update computes."""

    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to learn. `auto` takes a GPU if any.")
    learners: int = Field(1, gt=0, le=256, description="More than one run as Ray actors, one for each device.")
    samplers: int = Field(0, ge=0, le=4096, description="Ray actors that share `env.num_envs`; 0 samples in-process.")
    mode: Literal["auto", "eager", "traced", "compiled"] = Field(
        "auto",
        description="How updates run. `auto` chooses by the planned work and whether there is a compiler.",
    )
    threads: int | None = Field(
        None, gt=0, description="For each learner. The default goes by the work in an update, up to `OMP_NUM_THREADS`."
    )
    env_processes: int | None = Field(
        None,
        ge=0,
        le=256,
        description="Helpers that step plain envs beside an in-process sampler. "
        "The default is one for each spare core in runs of 200,000 steps or more.",
    )
    sampler_timeout: float = Field(600, gt=0, description="Seconds that a sampler actor may take over one rollout.")
    device_megabytes: float | None = Field(
        None,
        gt=0,
        description="What batches and replay may take of a GPU. The default is a third of its free memory.",
    )


class RoundConfig(Settings):
    """A round ends in a checkpoint. Its length never changes what is learned."""

    seconds: float = Field(30, gt=0, description="A round ends after this long (longer if checkpoints are slow),")
    iterations: int | None = Field(None, gt=0, description="or after this many iterations.")


class ScheduleConfig(Settings):
    cron: str = Field(pattern=r"^\s*\S+(\s+\S+){4,5}\s*$", description="When to train, such as `0 2 * * *`.")
    timezone: str = Field("UTC", description="An IANA name, such as `Europe/Paris`.")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name not in zoneinfo.available_timezones():
            raise ValueError("not a time zone; use an IANA name such as Europe/Paris")
        return name


class PolicyConfig(Settings):
    agents: tuple[str, ...] = Field(min_length=1, description="Agent ids, or patterns such as `red_*`.")
    network: NetworkConfig | None = Field(None, description="Replaces the spec's `network`.")
    frozen: bool = Field(False, description="It acts but does not learn, and is not registered.")
    start_from: str | None = Field(None, description="A model URI for its weights. Frozen with none, it is random.")


class Spec(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Name = Field(description="The MLflow experiment and the registered model: letters, digits, - and _.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds everything random.")
    total_steps: int = Field(100_000, gt=0, description="Environment steps, or updates when training on logs.")
    start_from: str | None = Field(
        None,
        description="`scratch`, `champion` or a model URI. The default is `champion` on a schedule, else `scratch`.",
    )
    env: EnvConfig | None = None
    data: DataConfig | None = Field(None, description="What an offline algorithm trains on.")
    algorithm: AnyAlgorithm = PPOConfig()
    network: NetworkConfig = NetworkConfig()
    policies: dict[Name, PolicyConfig] = Field({}, description="With several agents, who controls which.")
    callbacks: tuple[str, ...] = Field((), description="Subclasses of `Callbacks`, each as `module:Class`.")
    resources: ResourcesConfig = ResourcesConfig()
    round: RoundConfig = RoundConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    promotion: PromotionConfig = PromotionConfig()
    export: ExportConfig = ExportConfig()
    schedule: ScheduleConfig | None = None
    folder: Path | None = Field(None, description="Where `module:Class` names are imported from: the spec's folder.")

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        if "data" in data and "algorithm" not in data:
            data["algorithm"] = "bc"
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kind = self.algorithm.kind
        if self.offline and not self.data:
            raise ValueError(f"algorithm.kind {kind} trains on logs, so it needs data.path")
        if not self.offline and self.data:
            raise ValueError(f"algorithm.kind {kind} cannot train on data; use bc, cql or iql, or evaluation.data")
        if not self.offline and not self.env:
            raise ValueError("env.id or data.path is required")
        if self.offline and (self.policies or self.resources.samplers):
            raise ValueError(f"policies and resources.samplers need an algorithm that samples, not {kind}")
        if self.policies and all(policy.frozen for policy in self.policies.values()):
            raise ValueError("policies: at least one must not be frozen")
        if self.env:
            if self.resources.samplers > self.env.num_envs:
                raise ValueError(f"resources.samplers cannot exceed env.num_envs, which is {self.env.num_envs}")
            agents = {name: policy.agents for name, policy in self.policies.items()}
            object.__setattr__(self, "env", self.env.model_copy(update={"agents": agents}))
        return self

    @property
    def offline(self) -> bool:
        return isinstance(self.algorithm, OfflineConfig)

    @property
    def model_names(self) -> dict[str, str]:
        """The registered name of each policy that learns."""
        named = {name: f"{self.name}-{name}" for name, policy in self.policies.items() if not policy.frozen}
        return named or {DEFAULT_POLICY: self.name}

    def activate(self) -> None:
        """Makes the modules beside the spec importable."""
        import_from(self.folder)


def import_from(folder: Path | str | None) -> None:
    if folder and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
