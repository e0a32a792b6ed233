"""Logs that other tools wrote, against figures that were counted without policyline."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from log_files import load

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.inspection import inspect_data

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the sample logs are not part of the repository")

LARGE = ("cartpole-large.json", "cartpole-rows.json", "cartpole-parquet")
FORMS = ("episodes", "columns", "columns-raw")


@pytest.mark.parametrize(
    ("name", "rows", "episodes", "reward_sum"),
    [
        ("cartpole-small.json", 102, 3, 102),
        *((name, 4137, 21, 4137) for name in LARGE),
        ("pendulum-small.json", 40, 1, -306.375),
        ("pendulum_medium_sac_50eps.zip", 10_000, 50, -26_215.169),
        *((f"recorded/CartPole-v1-{form}.parquet", 60, 3, 60) for form in FORMS),
        *((f"recorded/Pendulum-v1-{form}.parquet", 60, 1, -269.242) for form in FORMS),
    ],
)
def test_rllib_logs_give_their_counts(name, rows, episodes, reward_sum):
    report = inspect_data(DataConfig(path=str(DATA / "rllib" / name)))
    assert (report["rows"], report["usable_rows"], report["episodes"]) == (rows, rows, episodes)
    assert report["reward_sum"] == pytest.approx(reward_sum, abs=1e-3)
    assert report["has_logp"] == (name != "pendulum-small.json")
    if "pendulum" in name.lower():
        assert report["unfinished_episodes"] == episodes


@pytest.mark.parametrize(
    ("names", "action"),
    [
        (LARGE, None),
        ([f"recorded/CartPole-v1-{form}.parquet" for form in FORMS], None),
        ([f"recorded/Pendulum-v1-{form}.parquet" for form in FORMS], spaces.Box(-2, 2, (1,))),
    ],
)
def test_the_forms_of_one_recording_give_the_same_episodes(names, action):
    first, *others = (load(DATA / "rllib" / name, action=action).read(0) for name in names)
    for other in others:
        assert (other.ids.tolist(), other.offsets.tolist()) == (first.ids.tolist(), first.offsets.tolist())
        assert other.columns.keys() == first.columns.keys()
        for name, values in first.columns.items():
            # One form is rounded to ten decimals.
            np.testing.assert_allclose(other.columns[name], values, rtol=2e-7, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("recorded/Pendulum-v1-episodes.parquet", {}),
        ("pendulum_medium_sac_50eps.zip", {"action_units": "normalized"}),
    ],
)
def test_converted_actions_are_the_torques_that_moved_the_pendulum(name, settings):
    columns = load(DATA / "rllib" / name, action=spaces.Box(-2, 2, (1,)), **settings).read(0).columns
    _, sine, speed = columns["obs"].T
    expected = np.clip(speed + 0.05 * (15 * sine + 3 * columns["action"][:, 0]), -8, 8)
    np.testing.assert_allclose(columns["next_obs"][:, 2], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "clicks", "plain", "weighted", "effective"),
    [("men-random.csv", 46, 0.0046, 0.0046, 10_000), ("men-bts.csv", 69, 0.0030086, 0.0031894, 655.7)],
)
def test_open_bandit_logs_give_the_uniform_policys_value(name, clicks, plain, weighted, effective):
    mapping = {
        "obs": "user_feature_*",
        "action": "item_id",
        "reward": "click",
        "action_prob": "propensity_score",
    }
    dataset = load(DATA / "open-bandit" / name, one_step=True, columns=mapping)
    assert (dataset.episodes, dataset.tally.reward_sum) == (10_000, clicks)
    assert dataset.action_space == spaces.Discrete(34)
    columns = dataset.read(0).columns
    weights = np.exp(-columns["action_logp"].astype(float)) / 34
    total = (weights * columns["reward"]).sum()
    assert (total / 10_000, total / weights.sum()) == pytest.approx((plain, weighted), abs=1e-7)
    assert weights.sum() ** 2 / (weights**2).sum() == pytest.approx(effective, abs=0.05)
