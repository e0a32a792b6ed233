import numpy as np
import pytest
from gymnasium import spaces
from log_files import episode, load

from policyline.rllib_core.errors import InputError

minari = pytest.importorskip("minari")
h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OBSERVATION = spaces.Dict(
    image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(9, start=-1), spaces.Box(-np.inf, np.inf, (2,))]),
)
ACTION = spaces.Box(-2, 2, (1,))


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def buffer(length):
        t = np.arange(length + 1)
        images = np.broadcast_to(40 * t[:, None, None, None], (length + 1, 32, 32, 3)).astype(np.uint8)
        return minari.data_collector.EpisodeBuffer(
            observations={"image": images, "pair": (t - 1, np.stack([t, -t], 1).astype(np.float32))},
            actions=t[:-1, None].astype(np.float32) / 2,
            rewards=t[1:].astype(float).tolist(),
            terminations=[False] * length,
            truncations=(t[1:] == length).tolist(),
        )

    def dataset(data_format):
        minari.create_dataset_from_buffers(
            "toy/count-v0",
            [buffer(2), buffer(3)],
            observation_space=OBSERVATION,
            action_space=ACTION,
            data_format=data_format,
        )
        return tmp_path / "toy" / "count-v0"

    return dataset


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_a_dataset_that_minari_wrote_is_read_with_its_spaces(create, data_format):
    dataset = load(create(data_format))
    assert (dataset.rows, dataset.episodes, dataset.problems) == (5, 2, [])
    assert (dataset.observation_space, dataset.action_space) == (OBSERVATION, ACTION)
    columns = episode(dataset, "toy/count-v0/1")
    assert columns["obs.pair.0"].tolist() == [-1, 0, 1]
    assert columns["next_obs.pair.1"].tolist() == [[1, -1], [2, -2], [3, -3]]
    np.testing.assert_allclose(columns["next_obs.image"].mean(axis=(1, 2, 3)), [40, 80, 120], atol=2)
    assert columns["action"].ravel().tolist() == [0, 0.5, 1]
    assert (columns["reward"].tolist(), columns["truncated"].tolist()) == ([1, 2, 3], [False, False, True])


def test_a_link_to_another_file_is_not_followed(create, tmp_path):
    folder = create("hdf5")
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["numbers"] = [7.0, 7.0]
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        del file["episode_0/rewards"]
        file["episode_0/rewards"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "numbers")
    with pytest.raises(InputError, match=r"episode_\d+ has no rewards of its own"):
        load(folder)
