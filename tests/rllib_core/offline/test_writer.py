import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from log_files import load

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.policy.spaces import Categories, flatten, leaves

OFFSET = spaces.MultiDiscrete([2, 3], start=[5, -2])
NESTED = spaces.Dict(
    Image=spaces.Box(0, 255, (4, 3, 2), np.uint8),
    pair=spaces.Tuple([spaces.MultiBinary(3), spaces.Box(-1, 1, ())]),
    zip_code=Categories(["0150", "8001", "other"]),
)


def recording(observation, action, seed=0):
    columns = {
        "episode_id": np.zeros(5, np.int64),
        "step": np.arange(5),
        "reward": np.arange(5, dtype=np.float32) + seed,
        "terminated": np.zeros(5, bool),
        "truncated": np.arange(5) == 4,
        "action_logp": np.zeros(5, np.float32),
    }
    for root, space in (("obs", observation), ("next_obs", observation), ("action", action)):
        space.seed(len(columns))
        draws = [flatten(leaves(space, root), space.sample()) for _ in range(5)]
        columns |= {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}
    return columns


@pytest.mark.parametrize(
    ("observation", "action"),
    [
        (spaces.Box(-1, 1, (4,)), spaces.Box(0, 100, (1,))),
        (spaces.Discrete(3, start=-1), OFFSET),
        (OFFSET, spaces.Discrete(3, start=-1)),
        (NESTED, spaces.Dict(move=spaces.Discrete(2), force=spaces.Box(-2, 2, (2,)))),
    ],
)
@pytest.mark.parametrize("deterministic", [False, True])
def test_what_is_written_is_read_back_with_its_spaces(tmp_path, observation, action, deterministic):
    columns = recording(observation, action)
    dataset = load(write_episodes(columns, tmp_path, observation, action, deterministic))
    assert (dataset.observation_space, dataset.action_space) == (observation, action)
    assert (dataset.deterministic, dataset.problems) == (deterministic, [])
    found = dataset.read(0).columns
    del columns["episode_id"]
    assert found.keys() == columns.keys()
    for name, values in columns.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


def test_recordings_share_a_folder_and_a_retry_adds_nothing(tmp_path):
    for seed in (0, 1, 1):
        write_episodes(recording(OFFSET, OFFSET, seed), tmp_path, OFFSET, OFFSET)
    dataset = load(tmp_path)
    assert (dataset.episodes, dataset.problems, len(list(tmp_path.iterdir()))) == (2, [], 2)


def test_a_later_format_version_is_refused(tmp_path):
    path = write_episodes(recording(OFFSET, OFFSET), tmp_path, OFFSET, OFFSET)
    table = pq.read_table(path).replace_schema_metadata({"policyline": json.dumps({"format_version": 2})})
    pq.write_table(table, path)
    with pytest.raises(InputError, match="format version 2"):
        load(path)


def test_a_file_cut_short_is_named(tmp_path):
    write_episodes(recording(OFFSET, OFFSET), tmp_path, OFFSET, OFFSET)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{path.name} is not a whole Parquet file"):
        load(tmp_path)
