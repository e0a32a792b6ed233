"""Records a policy's episodes as logs."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import evaluate_on_logs
from policyline.rllib_core.evaluation.result import Evaluation
from policyline.rllib_core.evaluation.target import policy_of
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.sampling.factory import make_envs

FILE_BYTES = 128 << 20
# Until the first file shows how long episodes are, they are taken to be this long.
ASSUMED_LENGTH = 1000


@dataclass
class Recording:
    """What was written for one policy. `returns` has an entry for each time the environment was played."""

    rows: int = 0
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


def record(
    policies: Mapping[str, Policy],
    env: EnvConfig,
    episodes: int,
    seed: int,
    folders: Mapping[str, str],
    explore: bool = True,
    whole: bool = True,
) -> dict[str, Recording]:
    """Adds Parquet files to the folder of each policy in `folders`, holding one file in memory at a time.

    Unless episodes must be `whole`, each is cut off at the size of a file.
    """
    recordings = {policy_id: Recording() for policy_id in folders}
    step_bytes = _step_bytes(env)
    enough = math.inf if whole else FILE_BYTES / step_bytes
    done, episode_bytes = 0, ASSUMED_LENGTH * step_bytes
    while done < episodes:
        count = int(np.clip(FILE_BYTES // episode_bytes, 1, episodes - done))
        starts = int(stream(seed, "recording", done).integers(2**31))
        played = play(policies, env, count, starts, explore=explore, record=True, enough=enough)
        for policy_id, recording in recordings.items():
            policy, columns = policies[policy_id], played[policy_id].columns
            greedy = not (explore or policy.always_explores)
            sides = policy.observation_space, policy.action_space
            recording.files.append(write_episodes(columns, folders[policy_id], *sides, deterministic=greedy))
            recording.rows += len(columns["step"])
            recording.episodes += int(np.sum(columns["step"] == 0))
            recording.returns += played[policy_id].returns().tolist()
        done += count
        episode_bytes = sum(x.nbytes for name in folders for x in played[name].columns.values()) // count + 1
    return recordings


def _step_bytes(env: EnvConfig) -> int:
    """What every agent's observation and next observation take."""
    with closing(make_envs(env, 1)) as envs:
        sides = envs.seats.values()
        return 2 * sum(side.per_env * leaf.size * leaf.dtype.itemsize for side in sides for leaf in side.obs_leaves)


def with_loss(
    found: Mapping[str, Evaluation],
    models: Mapping[str, Algorithm | Policy],
    env: EnvConfig,
    config: EvaluationConfig,
    seed: int,
    folder: Path,
) -> dict[str, Evaluation]:
    """`found` with each policy's loss on fresh exploring episodes, which are left in `folder/ID`."""
    folders = {name: str(folder / name) for name in found if isinstance(models[name], Algorithm)}
    result = dict(found)
    if folders and config.recorded_episodes:
        policies = {name: policy_of(model) for name, model in models.items()}
        record(policies, env, config.recorded_episodes, seed, folders, whole=False)
        for name, path in folders.items():
            dataset = open_dataset(DataConfig(path=path, engine="local"))
            held_out = evaluate_on_logs(models[name], dataset, config, loss_only=True)
            result[name] = found[name].model_copy(update={"loss": held_out.loss, "notes": held_out.notes})
    return result
