"""Where logged data is and how to read it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from policyline.rllib_core.settings import Settings

NESTED = ("obs", "action", "next_obs")
SCALARS = ("episode_id", "step", "reward", "terminated", "truncated", "done", "action_logp", "action_prob")


class DataConfig(Settings):
    """A set of log files."""

    path: str = Field(min_length=1, description="A file, a folder, a glob or an object-store URL.")
    columns: dict[str, str | list[str] | None] = Field(
        default_factory=dict,
        description="For each name of the log schema, the files' column. Observations and actions also "
        "take a list or a pattern such as `sensor_*`; null ignores a column.",
    )
    categories: list[str] = Field(
        default_factory=list, description="Columns to read as text categories even if they look like numbers."
    )
    one_step: bool = Field(False, description="Each row is a whole episode, as in a bandit's log.")
    observation_space: dict[str, Any] | None = Field(
        None, description="For use without an env, such as `{kind: box, shape: [4], low: -10, high: 10}`."
    )
    action_space: dict[str, Any] | None = Field(
        None, description="For use without an env, such as `{kind: discrete, n: 3}`."
    )
    action_units: Literal["env", "normalized"] | None = Field(
        None,
        description="Whether continuous actions are in the env's units or scaled to [-1, 1]. The default is "
        "`normalized` for recordings of RLlib's new stack and `env` for the rest.",
    )
    time_limit: int | None = Field(
        None, gt=0, description="In logs with one `done` flag, episodes of this length were truncated."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark of numbers written as text, where the file leaves it in doubt."
    )
    policy: str | None = Field(None, description="The policy whose rows to read from a multi-agent RLlib log.")
    bad_episodes: Literal["refuse", "drop"] = Field(
        "refuse", description="Whether an episode with an error stops the run, or is left out and reported."
    )
    held_out: float = Field(0.1, ge=0, lt=1, description="The share of episodes that training does not see.")
    engine: Literal["auto", "local", "ray"] = Field(
        "auto",
        description="`auto` uses Ray Data if `evaluators` is set or the files exceed a quarter of memory.",
    )
    evaluators: int | None = Field(
        None, gt=0, description="The size of Ray's pool of evaluators. The default is one a CPU."
    )
    evaluator_gpus: float = Field(0, ge=0, description="The GPUs that Ray reserves for each evaluator.")
    staging: str | None = Field(
        None,
        description="Where large data is sorted on disk; on a cluster, a folder that every node mounts. "
        "The default is the system's temporary folder.",
    )

    @field_validator("path", "staging", mode="before")
    @classmethod
    def _as_text(cls, path: Any) -> Any:
        return str(path) if isinstance(path, Path) else path

    @field_validator("columns")
    @classmethod
    def _schema_names(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for name, source in columns.items():
            nested = name.partition(".")[0] in NESTED
            if not nested and name not in SCALARS:
                raise ValueError(f"{name!r} is not in the log schema: {', '.join(NESTED + SCALARS)}")
            if source in ("", []) or (isinstance(source, list) and not nested):
                raise ValueError(f"{name} needs the name of one column")
        return columns

    def relative_to(self, folder: Path) -> Self:
        """The same settings with local paths made absolute. URLs stay as they are."""
        paths = {"path": self.path, "staging": self.staging}
        local = {key: path for key, path in paths.items() if path and "://" not in path}
        return self.model_copy(
            update={key: str(folder.absolute() / Path(path).expanduser()) for key, path in local.items()}
        )
