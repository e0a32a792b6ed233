import gc
import os

import fsspec
import numpy as np
import pytest
from log_files import episode, kinds, load, save, steps, without

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline import dataset as dataset_module
from policyline.rllib_core.offline import staging
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import fingerprint

LENGTHS = np.random.default_rng(0).integers(1, 12, 60).tolist()


def scatter(rows, folder, suffixes=(".parquet", ".csv", ".jsonl")):
    order = np.random.default_rng(1).permutation(len(rows))
    for number, chunk in enumerate(np.array_split(order, 7)):
        save([rows[i] for i in chunk], folder / f"part-{number}{suffixes[number % len(suffixes)]}")
    return folder


def contents(dataset):
    parts = [dataset.read(index) for index in range(dataset.partitions)]
    return [(part.ids.tolist(), {k: v.tolist() for k, v in part.columns.items()}) for part in parts]


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(dataset_module, "PARTITION_BYTES", 4000)


def test_episodes_hold_what_was_logged_in_step_order(tmp_path):
    rows = steps()
    dataset = load(save(rows[::-1], tmp_path / "log.parquet"))
    assert (dataset.rows, dataset.episodes, dataset.partitions, dataset.problems) == (9, 3, 1, [])
    columns = episode(dataset, "ep2")
    assert set(columns) == set(rows[0]) - {"episode_id"}
    for name, values in columns.items():
        np.testing.assert_allclose(values, [row[name] for row in rows[4:]], rtol=1e-6)
    episodes = dataset.read(0)
    assert dict(zip(episodes.ids, episodes.returns(0.5), strict=True))[b"ep0"] == 0.25 * 0.5 + 0.5 * 0.25


def test_row_order_file_split_and_format_change_nothing(tmp_path, small_partitions):
    rows = steps(LENGTHS)
    one, many = load(save(rows, tmp_path / "one.parquet")), load(scatter(rows, tmp_path / "many"))
    assert one.partitions > 3
    assert contents(one) == contents(many)
    assert one.fingerprint == many.fingerprint
    assert contents(one.split(0.3)[1]) == contents(many.split(0.3)[1])


def test_sorting_on_disk_gives_the_same_partitions_and_cleans_up(tmp_path, small_partitions, monkeypatch):
    folder = scatter(steps(LENGTHS), tmp_path / "logs")
    expected = contents(load(folder))
    monkeypatch.setattr(staging, "MEMORY_BYTES", 8000)
    held_out = load(folder, staging=str(tmp_path / "staging")).split(0.999999)[1]
    gc.collect()
    assert list((tmp_path / "staging").glob("*/partition-*"))
    assert contents(held_out) == expected
    del held_out
    gc.collect()
    assert not list((tmp_path / "staging").iterdir())


def test_an_episode_too_large_for_a_partition_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MAX_PARTITION_BYTES", 1000)
    with pytest.raises(InputError, match="episode is too large"):
        load(save(steps([50]), tmp_path / "log.parquet"))


def test_one_step_rows_without_ids_do_not_depend_on_order(tmp_path):
    rows = [{"obs": i % 2, "action": i % 3, "reward": float(i % 2)} for i in range(600)]
    one = load(save(rows, tmp_path / "one.csv"), one_step=True)
    many = load(scatter(rows, tmp_path / "many"), one_step=True)
    assert one.episodes == 600
    assert contents(one) == contents(many)
    assert one.read(0).columns["terminated"].all()
    # Equal rows are separate episodes, so each of the six kinds lands on both sides.
    for side in one.split(0.3):
        columns = side.read(0).columns
        assert len(set(zip(columns["obs"], columns["action"], strict=True))) == 6


def test_without_ids_file_order_is_step_order_across_files(tmp_path):
    rows = without(steps([3, 4, 5]), "episode_id", "step")
    for number in range(12):
        save(rows[number : number + 1], tmp_path / f"part-{number}.csv")
    dataset = load(tmp_path)
    assert dataset.problems == []
    assert episode(dataset, "2")["reward"].tolist() == [row["reward"] for row in rows[7:]]


def test_without_ids_an_unfinished_episode_does_not_join_the_next_file(tmp_path):
    rows = without(steps([3, 4]), "episode_id", "step")
    save(rows[:2], tmp_path / "a.csv")
    save(rows[3:], tmp_path / "b.csv")
    dataset = load(tmp_path)
    assert [(p.kind, p.episode, p.row) for p in dataset.problems] == [("unfinished", "0", 3)]
    assert [len(episode(dataset, name)["reward"]) for name in "01"] == [2, 4]


def test_without_ids_steps_or_next_obs_a_file_must_end_with_its_episode(tmp_path):
    rows = without(steps([3, 4]), "episode_id", "step", "next_obs")
    save(rows[:3], tmp_path / "a.csv")
    save(rows[3:6], tmp_path / "b.csv")
    assert load(tmp_path).episodes == 2
    save(rows[:2], tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"a.csv stops in the middle of an episode.*b.csv goes on.*row 3"):
        load(tmp_path)


def test_a_next_obs_unlike_obs_is_refused(tmp_path):
    rows = [row | {"next_obs": [0.0] * 3} for row in without(steps([4]), "episode_id", "step")]
    save(rows[:2], tmp_path / "a.csv")
    save(rows[2:], tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"next_obs is 3 numbers in \S+a.csv, but obs is 2 numbers"):
        load(tmp_path)


def test_without_ids_deleting_old_files_moves_no_episode_across_the_split(tmp_path):
    # Every episode opens with the same row, as in a game with one starting position.
    rows = steps([3] * 200)
    rows = without([rows[0] if row["step"] == 0 else row for row in rows], "episode_id", "step")
    oldest = save(rows[:93], tmp_path / "a.parquet")
    save(rows[93:302], tmp_path / "b.csv")
    save(rows[302:], tmp_path / "c.jsonl")

    def held_out(path):
        return set(load(path).split(0.3)[1].read(0).returns())

    before = held_out(tmp_path)
    oldest.unlink()
    assert 40 < len(before) < 80
    assert held_out(tmp_path) == {total for total in before if total > 93 / 2}
    assert held_out(save(rows, tmp_path / "whole.parquet")) == before


def test_equal_episodes_without_ids_stay_apart_and_land_on_both_sides(tmp_path):
    dataset = load(save(without(steps([2]), "episode_id") * 100, tmp_path / "log.csv"))
    assert (dataset.episodes, dataset.problems) == (100, [])
    assert 15 < dataset.split(0.3)[1].episodes < 45


def test_an_episode_keeps_its_side_of_the_split_as_the_log_grows(tmp_path):
    rows = steps([1] * 1000)
    train, held_out = load(save(rows, tmp_path / "all.parquet")).split(0.2)
    earlier = load(save(rows[:300], tmp_path / "some.parquet")).split(0.2)[1]
    assert train.episodes + held_out.episodes == 1000
    assert 160 < held_out.episodes < 240
    assert not set(train.read(0).ids) & set(held_out.read(0).ids)
    assert set(earlier.read(0).ids) == {name for name in held_out.read(0).ids if int(name[2:]) < 300}
    assert train.split(0)[1].partitions == 0


def test_fingerprints_follow_the_content(tmp_path):
    rows, config = steps(), DataConfig(path=str(tmp_path))
    path = save(rows, tmp_path / "log.csv")
    before = load(path).fingerprint, fingerprint(config)
    os.utime(path, (0, 0))
    assert fingerprint(config) == before[1]
    rows[0]["reward"] = 7
    assert load(save(rows, path)).fingerprint != before[0]
    assert fingerprint(config) != before[1]


def test_folders_globs_and_urls_find_the_same_logs(tmp_path):
    rows = steps()
    save(rows[:4], tmp_path / "day=1" / "a.parquet")
    save(rows[4:], tmp_path / "day=2" / "b.parquet")
    save(rows, tmp_path / "_temporary" / "c.parquet")
    (tmp_path / "day=1" / "notes.md").write_text("not a log")
    whole = load(tmp_path)
    assert (whole.rows, kinds(whole)) == (9, {"file_ignored"})
    store = fsspec.filesystem("memory")
    store.put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    for path in (f"{tmp_path}/day=*/*.parquet", f"{tmp_path}/day=*", f"memory://{tmp_path.name}"):
        assert load(path).fingerprint == whole.fingerprint
    store.rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no files at"), ("*.csv", "no files at"), ("log.xlsx", "not named like a log")],
)
def test_a_path_without_logs_is_refused(tmp_path, name, message):
    (tmp_path / "log.xlsx").write_text("x")
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_relative_paths_resolve_and_urls_do_not(tmp_path):
    assert DataConfig(path="logs/*.csv").relative_to(tmp_path).path == f"{tmp_path}/logs/*.csv"
    assert DataConfig(path="memory://logs").relative_to(tmp_path).path == "memory://logs"


@pytest.mark.slow
def test_ray_gives_what_one_process_gives(tmp_path, small_partitions):
    rows = steps(LENGTHS)
    folder = scatter(rows, tmp_path / "logs")
    local = load(folder, engine="local")

    def summary(episodes):
        return episodes.ids.tolist(), episodes.returns(0.9).tolist(), os.getpid()

    with connected() as ray:
        for evaluators in (1, 2):
            remote = load(folder, evaluators=evaluators)
            assert contents(remote) == contents(local)
            results = remote.map(summary)
            assert [result[:2] for result in results] == [result[:2] for result in local.map(summary)]
            workers = {result[2] for result in results}
            assert os.getpid() not in workers
            assert len(workers) <= evaluators
        with pytest.raises(ray.exceptions.RayError):
            remote.map(lambda _: os._exit(1))
        rows[0]["reward"] = "lots"
        with pytest.raises(InputError, match=r"^\S+bad.csv, row 2: reward is 'lots'"):
            load(save(rows, tmp_path / "bad.csv"), engine="ray")
