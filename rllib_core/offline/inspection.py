"""A summary of a log and of what is wrong with it."""

from dataclasses import asdict
from typing import Any

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import scan
from policyline.rllib_core.policy.spaces import space_to_json


def inspect_data(
    config: DataConfig,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
) -> dict[str, Any]:
    """Strict JSON data about a log. Problems in its rows are listed, not raised.

    `rows`, `episodes` and `reward_sum` cover all that was read; the other figures, the usable episodes.
    """
    dataset = scan(config, observation_space, action_space)
    returns, lengths, unfinished = [], [], 0
    for index in range(dataset.partitions):
        episodes = dataset.read(index)
        returns.append(episodes.returns())
        lengths.append(episodes.lengths)
        unfinished += int(episodes.unfinished.sum())
    return asdict(dataset.tally) | {
        "files": len(dataset.files),
        "usable_rows": dataset.rows,
        "usable_episodes": dataset.episodes,
        "unfinished_episodes": unfinished,
        "return": _spread(returns),
        "length": _spread(lengths),
        "observation_space": space_to_json(dataset.observation_space),
        "action_space": space_to_json(dataset.action_space),
        "has_logp": dataset.has_logp,
        "deterministic": dataset.deterministic,
        "fingerprint": dataset.fingerprint,
        "problems": [asdict(problem) for problem in dataset.problems],
    }


def _spread(parts: list[np.ndarray]) -> dict[str, float] | None:
    if not parts:
        return None
    values = np.concatenate(parts)
    return {"min": values.min().item(), "mean": values.mean().item(), "max": values.max().item()}
