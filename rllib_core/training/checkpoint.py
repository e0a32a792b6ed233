"""A checkpoint on disk: `checkpoint.json`, `state.safetensors` and a saved policy under `policies/<id>`."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.config import ReplayConfig
from policyline.rllib_core.algorithms.saved import load_policy, save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.storage import read_state, write_state
from policyline.rllib_core.training.spec import Spec
from policyline.rllib_core.training.warm_start import same_spaces

DESCRIPTION, TENSORS, POLICIES = "checkpoint.json", "state.safetensors", "policies"
_FIXED = ("algorithm.kind", "env.id", "env.wrappers", "network", "policies")
_FIXED_BY_REPLAY = (
    "env.num_envs",
    "algorithm.capacity",
    "algorithm.rollout_length",
    "algorithm.priority_alpha",
)
_SCORED_BY = ("seed", "env.kwargs", "env.max_episode_steps", "evaluation.gamma", "evaluation.validation_episodes")


@dataclass
class Checkpoint:
    """Random streams follow from the seed and `iteration`, so there is no generator state to store."""

    spec: dict[str, Any]
    iteration: int
    steps: int
    counts: dict[str, int]
    best_score: float | None
    learners: Mapping[str, Tensor]
    """Networks, normalisers, optimizers and replay, under each policy's id."""
    policies: dict[str, Algorithm]
    """The best snapshot of each, which is what the run would ship."""

    def save(self, folder: Path) -> None:
        """Everything is written before anything is replaced, so a failed write spares an earlier checkpoint."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            draft = Path(name)
            for policy, algorithm in self.policies.items():
                save_policy(algorithm, draft / POLICIES / policy)
            plain = {key: value for key, value in vars(self).items() if key not in ("learners", "policies")}
            write_state(draft / DESCRIPTION, {**plain, "policies": list(self.policies)}, draft / TENSORS, self.learners)
            for file in [*draft.glob(f"{POLICIES}/*/*"), draft / TENSORS, draft / DESCRIPTION]:
                final = folder / file.relative_to(draft)
                final.parent.mkdir(parents=True, exist_ok=True)
                file.replace(final)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        data, tensors = read_state(folder / DESCRIPTION, folder / TENSORS)
        policies = {name: load_policy(folder / POLICIES / name) for name in data["policies"]}
        return cls(
            data["spec"],
            data["iteration"],
            data["steps"],
            data["counts"],
            data["best_score"],
            tensors,
            policies,
        )

    def check_resumable(self, spec: Spec) -> None:
        """Refuses changes that the stored state could not follow. All others take effect."""
        keys = _FIXED + (_FIXED_BY_REPLAY if isinstance(spec.algorithm, ReplayConfig) else ())
        keys += ("algorithm.updates", "data.held_out") if spec.offline else ()
        now = spec.model_dump(mode="json")
        for key in keys:
            old, new = _setting(self.spec, key), _setting(now, key)
            if isinstance(old, dict) and isinstance(new, dict) and key == "network":
                new = {name: new.get(name) for name in old}
            if old != new:
                raise InputError(f"{key} cannot change when a run resumes (it was {old}); start a new run instead")

    def snapshots(self, spec: Spec, fresh: Mapping[str, Algorithm]) -> dict[str, Algorithm]:
        """The stored snapshots, with the settings of `fresh` in those that learn, so that overrides reach them."""
        snapshots = dict(self.policies)
        for name in spec.model_names:
            snapshots[name] = copy.deepcopy(fresh[name])
            try:
                snapshots[name].load_state_dict(self.policies[name].state_dict())
            except RuntimeError as error:
                raise InputError(f"the networks cannot change when a run resumes: {error}") from error
            if not same_spaces(fresh[name], self.policies[name]):
                was = self.policies[name].policy
                raise InputError(
                    f"the spaces cannot change when a run resumes (they were {was.observation_space} and "
                    f"{was.action_space}); start a new run instead"
                )
        return snapshots

    def score(self, spec: Spec) -> float | None:
        """The best score, unless `spec` measures scores in another way or not at all."""
        now = spec.model_dump(mode="json")
        same = all(_setting(self.spec, key) == _setting(now, key) for key in _SCORED_BY)
        return self.best_score if same and spec.evaluation.validations else None


def _setting(spec: Any, key: str) -> Any:
    return reduce(lambda part, name: (part or {}).get(name), key.split("."), spec)
