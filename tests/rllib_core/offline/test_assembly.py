import json
import math

import numpy as np
import pytest
from gymnasium import spaces
from log_files import episode, kinds, load, save, steps, without

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.inspection import inspect_data


def places(report):
    return {(p["kind"], p["severity"], p["episode"], p["row"]) for p in report["problems"] if p["episode"]}


@pytest.fixture
def faulty(tmp_path):
    rows = steps([3] * 5)
    rows[7]["reward"] = math.nan
    rows[11]["terminated"] = False
    rows.append(rows[4] | {"reward": -1.0})
    del rows[1]
    return save(rows, tmp_path / "log.parquet")


def test_each_fault_is_named_by_file_row_and_episode(faulty):
    report = inspect_data(DataConfig(path=str(faulty)))
    assert places(report) == {
        ("gap", "error", "ep0", 2),
        ("duplicate", "error", "ep1", 15),
        ("non_finite", "error", "ep2", 7),
        ("unfinished", "warning", "ep3", 11),
    }
    assert {p["file"] for p in report["problems"] if p["episode"]} == {str(faulty)}
    assert (report["rows"], report["episodes"], report["usable_episodes"]) == (15, 5, 2)
    assert report["reward_sum"] == (sum(range(15)) - 1 - 7) / 4 - 1
    json.dumps(report, allow_nan=False)


def test_errors_stop_a_run_unless_their_episodes_may_be_dropped(faulty):
    with pytest.raises(InputError, match=r"(?s)3 of 5 episodes.*data.bad_episodes.*row 7, episode ep2: reward"):
        load(faulty)
    dataset = load(faulty, bad_episodes="drop")
    assert sorted(dataset.read(0).ids) == [b"ep3", b"ep4"]
    assert "3 episodes (9 rows)" in str(next(p for p in dataset.problems if p.kind == "unusable"))
    assert not episode(dataset, "ep3")["terminated"].any()
    assert dataset.read(0).unfinished.sum() == 1


def test_a_log_with_no_usable_episode_is_refused_even_when_dropping(tmp_path):
    path = save([row | {"reward": math.inf} for row in steps([1] * 30)], tmp_path / "log.csv")
    with pytest.raises(InputError, match="30 of 30 episodes"):
        load(path, bad_episodes="drop")
    report = inspect_data(DataConfig(path=str(path)))
    assert report["return"] is None
    assert "10 more" in report["problems"][20]["message"]


def test_a_file_uploaded_twice_counts_once(tmp_path):
    once = load(save(steps(), tmp_path / "a.parquet"))
    save(steps(), tmp_path / "b.csv")
    twice = load(tmp_path)
    assert (twice.fingerprint, kinds(twice)) == (once.fingerprint, {"duplicate"})


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"action": 3}, "out_of_range"),
        ({"action": 0.5}, "out_of_range"),
        ({"action": None}, "non_finite"),
        ({"obs": None}, "non_finite"),
        ({"obs": [1e300, 0.0]}, "non_finite"),
        ({"next_obs": [None, 0.0]}, "non_finite"),
        ({"action_logp": 0.3}, "impossible_probability"),
        ({"action_logp": -math.inf}, "impossible_probability"),
        ({"action_logp": None}, "impossible_probability"),
        ({"truncated": True}, "early_end"),
    ],
)
@pytest.mark.parametrize(("suffix", "row"), [(".parquet", 6), (".jsonl", 6), (".csv", 7)])
def test_a_bad_value_is_an_error_at_its_row(tmp_path, change, kind, suffix, row):
    rows = steps()
    rows[5] |= change
    config = DataConfig(path=str(save(rows, tmp_path / f"log{suffix}")))
    assert places(inspect_data(config, action_space=spaces.Discrete(3))) == {(kind, "error", "ep2", row)}


def test_a_probability_of_zero_names_its_row_and_a_density_may_exceed_one(tmp_path):
    rows = [{"obs": 0.5, "action": i / 100, "reward": 1, "p": 2.0 + i} for i in range(5)]
    settings = {"one_step": True, "columns": {"action_prob": "p"}}
    columns = load(save(rows, tmp_path / "log.parquet"), **settings).read(0).columns
    np.testing.assert_allclose(np.exp(columns["action_logp"]), 2 + 100 * columns["action"][:, 0], rtol=1e-5)
    rows[3]["p"] = 0.0
    with pytest.raises(InputError, match=r"log.parquet, row 4.*probability is 0"):
        load(save(rows, tmp_path / "log.parquet"), **settings)


def test_actions_on_a_bound_are_kept_and_beyond_it_are_errors(tmp_path):
    space = spaces.Box(0, 100, (1,))
    rows = [row | {"action": action} for row, action in zip(steps([3]), (0, 41.5, 100.0001), strict=True)]
    dataset = load(save(rows, tmp_path / "log.csv"), action=space)
    assert episode(dataset, "ep0")["action"].tolist() == [[0], [41.5], [100]]
    rows[1]["action"] = 101
    with pytest.raises(InputError, match=r"row 3, episode ep0: action is \[101.\], out of range"):
        load(save(rows, tmp_path / "log.csv"), action=space)


def test_an_action_that_the_mask_forbids_is_an_error(tmp_path):
    rows = [{"obs": {"x": 0.5, "action_mask": [1, 0]}, "action": action, "reward": 0} for action in (0, 1)]
    with pytest.raises(InputError, match=r"row 2.*mask forbids action 1"):
        load(save(rows, tmp_path / "log.jsonl"), one_step=True)


def test_a_missing_next_obs_comes_from_the_following_step(tmp_path):
    rows = without(steps([3, 2]), "next_obs")
    rows[-1] |= {"terminated": False, "truncated": True}
    dataset = load(save(rows, tmp_path / "log.jsonl"))
    columns = episode(dataset, "ep0")
    np.testing.assert_array_equal(columns["next_obs"], columns["obs"][[1, 2, 2]])
    assert [(p.kind, p.episode) for p in dataset.problems] == [("no_final_observation", "ep1")]


def test_next_obs_may_be_blank_after_a_terminal_step(tmp_path):
    rows = [row | {"next_obs": None} if row["terminated"] else row for row in steps()]
    assert np.isfinite(load(save(rows, tmp_path / "log.csv")).read(0).columns["next_obs"]).all()


def test_steps_may_count_from_one_and_a_later_start_is_reported(tmp_path):
    rows = [row | {"step": row["step"] + 1} for row in steps()]
    assert load(save(rows, tmp_path / "log.csv")).problems == []
    late = load(save(rows[1:], tmp_path / "log.csv"))
    assert [(p.kind, p.episode) for p in late.problems] == [("late_start", "ep0")]
    assert episode(late, "ep0")["step"].tolist() == [0, 1]


def test_a_time_limit_tells_the_two_meanings_of_done_apart(tmp_path):
    rows = without([row | {"done": row["terminated"]} for row in steps([3, 5])], "terminated", "truncated")
    path = save(rows, tmp_path / "log.csv")
    assert kinds(load(path)) == {"ambiguous_end"}
    dataset = load(path, time_limit=5)
    ends = [(c["terminated"][-1], c["truncated"][-1]) for c in (episode(dataset, n) for n in ("ep0", "ep1"))]
    assert (ends, dataset.problems) == ([(True, False), (False, True)], [])


def test_without_step_numbers_a_broken_chain_of_observations_is_reported(tmp_path):
    rows = without(steps([5]), "step")
    report = inspect_data(DataConfig(path=str(save(rows[:2] + rows[3:], tmp_path / "log.jsonl"))))
    assert places(report) == {("gap", "warning", "ep0", 3)}
