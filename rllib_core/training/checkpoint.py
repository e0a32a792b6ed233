"""A checkpoint on disk: `checkpoint.json`, `state.safetensors` and a saved policy under `policies/<id>`."""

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

DESCRIPTION, TENSORS, POLICIES = "checkpoint.json", "state.safetensors", "policies"
_FIXED = ("algorithm.kind", "env.id", "env.wrappers", "network", "policies")
_FIXED_BY_REPLAY = (
    "env.num_envs",
    "algorithm.capacity",
    "algorithm.rollout_length",
    "algorithm.priority_alpha",
)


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
        for name, algorithm in self.policies.items():
            save_policy(algorithm, folder / POLICIES / name)
        plain = {name: value for name, value in vars(self).items() if name not in ("learners", "policies")}
        write_state(folder / DESCRIPTION, {**plain, "policies": list(self.policies)}, folder / TENSORS, self.learners)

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
        keys += ("algorithm.updates",) if spec.offline else ()
        now = spec.model_dump(mode="json")
        for key in keys:
            old, new = (
                reduce(lambda part, name: (part or {}).get(name), key.split("."), side) for side in (self.spec, now)
            )
            if isinstance(old, dict) and isinstance(new, dict) and key == "network":
                new = {name: new.get(name) for name in old}
            if old != new:
                raise InputError(f"{key} cannot change when a run resumes (it was {old}); start a new run instead")
