import base64
import io
import os
import pickle
import zlib

import lz4.frame
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from log_files import episode, kinds, load, save
from scipy.stats import norm

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.readers.packed import unpack

TORQUE = spaces.Box(-2, 2, (1,))


def packed(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def batch(name, start, stop, **more):
    """Steps of an episode whose observation counts them."""
    t = np.arange(start, stop)
    return {
        "type": "SampleBatch",
        "eps_id": [name] * len(t),
        "t": t.tolist(),
        "obs": packed(t[:, None].astype(np.float32)),
        "new_obs": packed(t[:, None].astype(np.float32) + 1),
        "actions": (t % 2).tolist(),
        "rewards": t.tolist(),
        "terminateds": [False] * len(t),
    } | more


def column_rows(stop):
    return [{"eps_id": "e", "obs": [t], "new_obs": [t + 1], "actions": 0, "rewards": t} for t in range(stop)]


def chunk(start, stop, lookback=0, ends=False, **more):
    def array(value):
        value = np.asarray(value)
        return {
            b"nd": value.ndim > 0,
            b"type": value.dtype.str,
            b"shape": value.shape,
            b"data": value.tobytes(),
        }

    def bound(value):
        np.save(file := io.BytesIO(), np.full(1, value, np.float32))
        return base64.b64encode(zlib.compress(file.getvalue())).decode()

    def series(values):
        return {"data": [array(value) for value in values], "lookback": lookback, "finalized": False}

    t = np.arange(start - lookback, stop + 1, dtype=np.float32)
    record = {
        "id_": "e",
        "module_id": None,
        "observations": series(t[:, None]),
        "actions": series(t[:-1, None] / 4),
        "rewards": series(t[:-1]),
        "extra_model_outputs": None,
        "is_terminated": array(ends),
        "is_truncated": array(False),
        "t_started": start,
        "t": stop,
        "_observation_space": None,
        "_action_space": {"space": "box", "low": bound(-2), "high": bound(2), "shape": [1], "dtype": "<f4"},
    }
    return {"item": msgpack.packb(record | more)}


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_batches_are_regrouped_by_episode(tmp_path, suffix):
    dataset = load(save([batch(1, 2, 5), batch(2, 0, 1), batch(1, 0, 2)], tmp_path / f"log{suffix}"))
    assert dataset.episodes == 2
    assert episode(dataset, "1")["obs"].ravel().tolist() == [0, 1, 2, 3, 4]


def test_each_agent_has_its_own_episode_and_one_policy_is_read(tmp_path):
    def line(agent):
        policies = {
            "red": batch(1, 0, 3, agent_index=[agent] * 3),
            "blue": batch(1, 0, 2, agent_index=[9] * 2),
        }
        return {"type": "MultiAgentBatch", "count": 3, "policy_batches": policies}

    path = save([line(0), line(1)], tmp_path / "log.json")
    with pytest.raises(InputError, match=r"several policies, \['blue', 'red'\]"):
        load(path)
    with pytest.raises(InputError, match=r"no rows for that policy"):
        load(path, policy="green")
    assert sorted(load(path, policy="red").read(0).ids) == [b"1", b"1/1"]


def test_episode_chunks_join_without_their_lookback_or_the_recorders_repeats(tmp_path):
    path = save([chunk(0, 2), chunk(0, 2), chunk(2, 5, lookback=1, ends=True)], tmp_path / "log.parquet")
    dataset = load(path)
    columns = episode(dataset, "e")
    assert (dataset.action_space, kinds(dataset)) == (TORQUE, {"duplicate"})
    assert columns["next_obs"].ravel().tolist() == [1, 2, 3, 4, 5]
    assert columns["action"].ravel().tolist() == [0, 0.5, 1, 1.5, 2]
    assert columns["terminated"].tolist() == [False] * 4 + [True]


def test_a_lost_chunk_is_a_gap(tmp_path):
    with pytest.raises(InputError, match="row 2, episode e: steps are missing between 1 and 4"):
        load(save([chunk(0, 2), chunk(4, 5)], tmp_path / "log.parquet"))


def test_columns_without_step_numbers_lose_their_repeats_and_show_their_gaps(tmp_path):
    for number, stop in enumerate((2, 4, 6)):
        save(column_rows(stop), tmp_path / f"run-{number}.parquet")
    assert episode(load(tmp_path), "e")["reward"].tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(InputError, match="row 3, episode e: obs is not the next_obs"):
        load(save(column_rows(2) + column_rows(6)[4:], tmp_path / "run-0.parquet"))


def test_raw_samples_become_env_actions_with_their_jacobian_or_their_tails_mass(tmp_path):
    rows, rule = column_rows(3), norm(0.2, 0.5)
    for row, raw in zip(rows, (0.25, 2.47, -1.5), strict=True):
        row |= {"actions": [raw], "action_logp": rule.logpdf(raw), "weights_seq_no": 0}
        row |= {"action_dist_inputs": [0.2, np.log(0.5)]}
    path = save(rows, tmp_path / "log.parquet")
    columns = episode(load(path, action=spaces.Box(0, 100, (1,))), "e")
    assert columns["action"].ravel().tolist() == [62.5, 100, 0]
    expected = [rule.logpdf(0.25) - np.log(50), rule.logsf(1), rule.logcdf(-1)]
    np.testing.assert_allclose(columns["action_logp"], expected, rtol=1e-6)
    assert "action_units" in kinds(load(path))

    rows[0]["action_dist_inputs"] = [5.0, 0.0]
    unexplained = load(save(rows, path), action=TORQUE)
    assert not unexplained.has_logp
    assert "probabilities_ignored" in kinds(unexplained)


def test_old_logs_must_say_whether_small_actions_were_scaled(tmp_path):
    path = save([batch(1, 0, 2, actions=[[0.5], [-1.0]])], tmp_path / "log.json")
    with pytest.raises(InputError, match=r"data\.action_units"):
        load(path, action=TORQUE)
    for units, expected in (("env", [0.5, -1]), ("normalized", [1, -2])):
        assert episode(load(path, action=TORQUE, action_units=units), "1")["action"].ravel().tolist() == expected


def test_probabilities_that_are_all_one_are_not_believed(tmp_path):
    dataset = load(save([batch(1, 0, 3, action_prob=[1.0] * 3)], tmp_path / "log.json"))
    assert (dataset.has_logp, dataset.deterministic) == (False, False)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_packed_arrays_of_any_layout_are_read(protocol):
    grid = np.arange(24.0).reshape(4, 6)
    for value in (grid, grid.T, grid[::2, ::3], grid.astype(">i2"), grid > 3, np.float32(2.5)):
        np.testing.assert_array_equal(unpack(packed({"x": value}, protocol))["x"], value)


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_in_a_packed_column_or_an_episode_never_runs(tmp_path):
    trap = Trap(tmp_path / "ran")
    pickled = {b"nd": True, b"kind": b"O", b"type": "|O", b"shape": [1], b"data": pickle.dumps(trap)}
    for name, rows in {
        "call.json": [batch(1, 0, 1, obs=packed(trap))],
        "objects.json": [batch(1, 0, 1, obs=packed(np.array([1.0], object)))],
        "column.parquet": [column_rows(1)[0] | {"obs": packed(trap)}],
        "episode.parquet": [chunk(0, 1, custom_data=pickled)],
    }.items():
        with pytest.raises(InputError, match=f"{name}, row 1.*could run code"):
            load(save(rows, tmp_path / name))
    assert not (tmp_path / "ran").exists()


def test_a_registered_arrow_extension_type_is_never_built(tmp_path):
    built = []

    class Tensor(pa.ExtensionType):
        def __init__(self):
            super().__init__(pa.list_(pa.int64()), "policyline.test_tensor")

        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, serialized):
            built.append(serialized)
            return cls()

    table = pa.Table.from_pylist(column_rows(2))
    field = table.schema.field("obs").with_metadata({"ARROW:extension:name": "policyline.test_tensor"})
    pq.write_table(table.set_column(1, field, table["obs"]), tmp_path / "log.parquet")
    pa.register_extension_type(kind := Tensor())
    try:
        assert (load(tmp_path).rows, built) == (2, [])
        pq.read_table(tmp_path / "log.parquet")
        assert built
    finally:
        pa.unregister_extension_type(kind.extension_name)


def test_tensor_columns_keep_their_shape(tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    table = pa.table({"obs": pa.FixedShapeTensorArray.from_numpy_ndarray(images), "action": [0, 1], "reward": [0, 0]})
    pq.write_table(table, tmp_path / "log.parquet")
    assert load(tmp_path, one_step=True).observation_space == spaces.Box(0, 255, (3, 4), np.uint8)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rewards": [1]}, "not lists of one length"), ({"obs": packed(np.ones(99))[:40]}, "cut short")],
)
def test_a_damaged_batch_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=f"row 2: .*{message}"):
        load(save([batch(1, 0, 2), batch(2, 0, 2, **change)], tmp_path / "log.json"))
