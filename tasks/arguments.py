"""Reads a command's arguments as settings, without loading a model or a row of logs."""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium import Space

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.files import find_files
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.settings import Settings
from policyline.rllib_core.training.spec import Spec, import_from
from policyline.rllib_core.training.spec_file import apply_overrides, load_spec, parse_spec, validated
from policyline.tasks.tracking.registry import Fetched, fetch_policy

UNIFORM = "uniform"


class Setup(Settings):
    """The sections of a spec that these commands use. Here `data` is the logs that the command was given."""

    env: EnvConfig | None = None
    data: DataConfig | None = None
    evaluation: EvaluationConfig = EvaluationConfig()


def spec_for(spec_file: str | None, fetched: Fetched | None) -> Spec | None:
    """The spec in the file, or else the model's own."""
    if spec_file:
        return load_spec(spec_file)
    return parse_spec(fetched.spec) if fetched and fetched.spec else None


def check_settings(
    model: str | None, spec_file: str | None, data: str | None, overrides: Sequence[str], policy_id: str | None
) -> None:
    """Refuses a bad spec or override, or a path with no logs."""
    if spec_file or overrides:
        fetched = fetch_policy(model, policy_id) if model and model != UNIFORM and not spec_file else None
        setup, _ = set_up(spec_for(spec_file, fetched), data, overrides)
        data = setup.data.path if setup.data else None
    if data:
        find_files(data)


def set_up(spec: Spec | None, data: str | None, overrides: Sequence[str]) -> tuple[Setup, list[str]]:
    """The spec's settings with the command's changes, and a note on those that say how to read `data`."""
    sections: dict[str, Any] = spec.model_dump(mode="json", include={"env", "evaluation"}) if spec else {}
    notes = []
    if data is not None:
        known = (spec.evaluation.data or spec.data) if spec else None
        reading = known.model_dump(exclude_defaults=True, exclude={"path", "held_out"}) if known else {}
        sections["data"] = reading | {"path": data}
        if reading:
            notes.append(f"The logs are read with the spec's settings for {', '.join(reading)}.")
    import_from(spec.folder if spec else Path.cwd())
    return validated(Setup, apply_overrides(sections, overrides)), notes


def env_spaces(env: EnvConfig) -> dict[str, tuple[Space, Space]]:
    """The observation and action space of each policy."""
    with closing(make_envs(env, 1)) as envs:
        return {name: (seats.observation_space, seats.action_space) for name, seats in envs.seats.items()}


def choose_policy(policies: Collection[str], policy_id: str | None) -> str:
    if len(policies) == 1:
        return next(iter(policies))
    if policy_id is None or policy_id not in policies:
        raise InputError(f"the environment has the policies {list(policies)}: name one of them")
    return policy_id


def output_folder(out: str) -> Path:
    """The local folder that `out` names, which need not exist yet."""
    folder = Path(out).expanduser().resolve()
    if not out or "://" in out or any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"the place to write to must be a folder, not {out!r}")
    return folder
