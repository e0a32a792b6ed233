"""What a command's arguments name: a model, the environment that it plays in, and the logs to judge it on."""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium import Space

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import held_out_logs
from policyline.rllib_core.evaluation.target import policy_of
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import Dataset, open_dataset
from policyline.rllib_core.offline.files import find_files
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import space_to_json
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.config import DEFAULT_POLICY, EnvConfig
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.settings import Settings
from policyline.rllib_core.training.spec import Spec, import_from
from policyline.rllib_core.training.spec_file import apply_overrides, load_spec, parse_spec, validated
from policyline.tasks.stage import stage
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
    """Refuses a bad spec or override, or a path with no logs, without loading a model or reading a row."""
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


class Subject:
    """A loaded model and its partners. It is no dataclass, so that Prefect does not walk through it."""

    def __init__(
        self, model: str, spec_file: str | None, data: str | None, overrides: Sequence[str], policy_id: str | None
    ) -> None:
        fetched = None if model == UNIFORM else fetch_policy(model, policy_id)
        self.spec = spec_for(spec_file, fetched)
        setup, self.notes = set_up(self.spec, data, overrides)
        self.env, self.evaluation, self.uri = setup.env, setup.evaluation, fetched.uri if fetched else UNIFORM
        self.logs: Dataset | None = None
        self.models: dict[str, Algorithm | Policy]
        if fetched:
            self.policy_id = fetched.policy_id
            self.models = {name: load_policy(folder) for name, folder in fetched.folders.items()}
        elif setup.env:
            sides = env_spaces(setup.env)
            self.policy_id = choose_policy(sides, policy_id)
            self.models = {name: uniform_policy(*spaces) for name, spaces in sides.items()}
        elif source := setup.data or (self.spec.data if self.spec else None):
            read = open_dataset(source)
            self.policy_id, self.logs = DEFAULT_POLICY, read if setup.data else None
            self.models = {DEFAULT_POLICY: uniform_policy(read.observation_space, read.action_space)}
        else:
            raise InputError("the uniform policy needs somewhere to act: give --spec, env.id=ID or logs")
        self.policies = {name: policy_of(each) for name, each in self.models.items()}
        if setup.data and self.logs is None:
            policy = self.policies[self.policy_id]
            self.logs = open_dataset(setup.data, policy.observation_space, policy.action_space)

    def held_out_logs(self) -> Dataset:
        """The logs that the model's spec keeps for evaluation."""
        found = held_out_logs(self.spec.data if self.spec else None, self.evaluation, self.policies[self.policy_id])
        if found is None:
            raise InputError(f"{self.uri} has nothing to be judged on: give --data, --spec or env.id=ID")
        return found

    def require_env(self) -> EnvConfig:
        if self.env is None:
            raise InputError(f"{self.uri} has no environment to play in: give --spec or env.id=ID")
        for name, (_, actions) in env_spaces(self.env).items():
            if name in self.policies and space_to_json(actions) != space_to_json(
                own := self.policies[name].action_space
            ):
                raise InputError(f"the policy acts in {own}, and {self.env.id} in {actions}")
        return self.env


@stage
def load_subject(
    model: str, spec_file: str | None, data: str | None, overrides: list[str], policy_id: str | None
) -> Subject:
    """Downloads `model` and opens `data`. The spec is the model's own unless a file is given."""
    return Subject(model, spec_file, data, overrides, policy_id)
