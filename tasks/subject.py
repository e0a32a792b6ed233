"""A loaded model, the environment that it plays in, and the logs to judge it on."""

from collections.abc import Sequence

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.target import policy_of
from policyline.rllib_core.offline.dataset import Dataset, open_dataset
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.config import DEFAULT_POLICY, EnvConfig
from policyline.tasks.arguments import UNIFORM, choose_policy, env_spaces, set_up, spec_for
from policyline.tasks.stage import stage
from policyline.tasks.tracking.registry import fetch_policy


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
            if setup.env and len(setup.env.agents) == 1 and not fetched.partners:
                (self.policy_id,) = setup.env.agents  # A lone policy takes the only seat, whatever that is called.
            folders = fetched.partners | {self.policy_id: fetched.folder}
            self.models = {name: load_policy(folder) for name, folder in folders.items()}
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
        if not fetched and policy_id not in (None, self.policy_id):
            raise InputError(f"the only policy here is {self.policy_id!r}, not {policy_id!r}")
        self.policies = {name: policy_of(each) for name, each in self.models.items()}
        if setup.data and self.logs is None:
            policy = self.policies[self.policy_id]
            self.logs = open_dataset(setup.data, policy.observation_space, policy.action_space)

    def require_env(self) -> EnvConfig:
        if self.env is None:
            raise InputError(f"{self.uri} has no environment to play in: give --spec or env.id=ID")
        return self.env


@stage
def load_subject(
    model: str, spec_file: str | None, data: str | None, overrides: list[str], policy_id: str | None
) -> Subject:
    """Downloads `model` and opens `data`. The spec is the model's own unless a file is given."""
    return Subject(model, spec_file, data, overrides, policy_id)
