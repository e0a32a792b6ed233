import numpy as np
import pytest
from gymnasium import spaces
from log_files import episode, kinds, load, save, steps, without
from pydantic import ValidationError

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.policy.spaces import Categories

SHOP = [
    {"Visit": 7, "Age": 31, "Basket": 2.5, "City": "Oslo", "Offer": "none", "Spend": 1.5, "P": 0.5},
    {"Visit": 7, "Age": 31, "Basket": 4.0, "City": "Bern", "Offer": "coupon", "Spend": 0.0, "P": 0.25},
]
COLUMNS = {"episode_id": "visit", "obs": ["age", "city", "basket"], "action": "offer", "reward": "spend"}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_several_columns_make_one_observation_and_text_makes_categories(tmp_path, suffix):
    dataset = load(save(SHOP, tmp_path / f"log{suffix}"), columns=COLUMNS | {"action_prob": "p"})
    numbers = spaces.Box(-np.inf, np.inf, (2,))
    assert dataset.observation_space == spaces.Dict(city=Categories(["Bern", "Oslo"]), numbers=numbers)
    assert dataset.action_space == Categories(["coupon", "none"])
    columns = episode(dataset, "7")
    assert columns["obs.numbers"].tolist() == [[31, 2.5], [31, 4]]
    assert (columns["obs.city"].tolist(), columns["action"].tolist()) == ([1, 0], [1, 0])
    np.testing.assert_allclose(np.exp(columns["action_logp"]), [0.5, 0.25], rtol=1e-6)


def test_a_policys_labels_decide_the_codes_and_an_unknown_label_is_an_error(tmp_path):
    path = save(SHOP, tmp_path / "log.csv")
    dataset = load(path, action=Categories(["none", "gift", "coupon"]), columns=COLUMNS)
    assert episode(dataset, "7")["action"].tolist() == [0, 2]
    with pytest.raises(InputError, match="row 3, episode 7: action is 'coupon'"):
        load(path, action=Categories(["none", "gift"]), columns=COLUMNS)


def test_numbers_can_be_declared_to_be_categories(tmp_path):
    dataset = load(save(SHOP, tmp_path / "log.parquet"), columns=COLUMNS, categories=["age"])
    assert dataset.observation_space["age"] == Categories(["31"])


def test_patterns_take_columns_in_natural_order_and_next_obs_pairs_by_position(tmp_path):
    row = {
        "s10": 3,
        "s2": 2,
        "kind": "a",
        "n2": 5,
        "n10": 6,
        "then": "b",
        "action": 0,
        "reward": 1,
        "done": 0,
    }
    columns = {"obs": ["s[0-9]*", "kind"], "next_obs": ["n[0-9]*", "then"]}
    found = episode(load(save([row], tmp_path / "log.csv"), columns=columns), "0")
    assert (found["obs.numbers"].tolist(), found["next_obs.numbers"].tolist()) == ([[2, 3]], [[5, 6]])
    assert (found["obs.kind"].tolist(), found["next_obs.kind"].tolist()) == ([0], [1])


def test_numbered_columns_need_no_mapping(tmp_path):
    rows = [row | {"obs_0": row["obs"][0], "obs_1": row["obs"][1]} for row in steps()]
    flat = load(save(without(rows, "obs"), tmp_path / "flat.csv"))
    assert flat.fingerprint == load(save(steps(), tmp_path / "lists.csv")).fingerprint


@pytest.mark.parametrize(
    ("dropped", "settings", "message"),
    [
        (["episode_id", "terminated", "truncated"], {}, "neither episode ids nor end flags.*data.one_step"),
        (["reward"], {}, "no column for reward; name it in data.columns. The file has: episode_id"),
        ([], {"columns": {"reward": "gain"}}, "data.columns.reward names 'gain', which is not a column"),
        ([], {"observation": spaces.Box(0, 1, (3,))}, "obs is 2 numbers .* does not fit Box"),
        ([], {"observation": spaces.Dict(a=spaces.Discrete(2))}, "gives obs, but the space needs obs.a"),
        ([], {"action_space": {"kind": "discrete"}}, "data.action_space needs 'n'"),
    ],
)
def test_a_log_that_does_not_fit_is_refused_with_the_cause(tmp_path, dropped, settings, message):
    with pytest.raises(InputError, match=message):
        load(save(without(steps(), *dropped), tmp_path / "log.csv"), **settings)


def test_files_that_disagree_are_refused(tmp_path):
    save(steps(), tmp_path / "a.csv")
    save([row | {"obs": [1, 2, 3]} for row in steps()], tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"obs is 3 numbers in \S+b.csv from row 2, but 2 numbers in \S+a.csv"):
        load(tmp_path)


def test_a_name_outside_the_schema_is_refused():
    with pytest.raises(ValidationError, match="'rewards' is not in the log schema"):
        DataConfig(path="logs", columns={"rewards": "gain"})


def test_spaces_come_from_the_caller_then_the_settings_then_the_values(tmp_path):
    path, stated = save(steps(), tmp_path / "log.csv"), {"action_space": {"kind": "discrete", "n": 4}}
    assert load(path, action=spaces.Discrete(5), **stated).action_space == spaces.Discrete(5)
    assert load(path, **stated).action_space == spaces.Discrete(4)
    assert load(path).action_space == spaces.Discrete(3)


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([-1.0, 0.0, 1.0], spaces.Discrete(3, start=-1)),
        ([[5, -2], [6, 0], [5, -1]], spaces.MultiDiscrete([2, 3], start=[5, -2])),
        ([0, 41.5, 100], spaces.Box(0, 100, (1,))),
        ([-1.98, 0.5, 1.97], spaces.Box(-2, 2, (1,))),
    ],
)
def test_action_spaces_are_inferred_with_their_offsets(tmp_path, actions, space):
    rows = [row | {"action": action} for row, action in zip(steps([3]), actions, strict=True)]
    dataset = load(save(rows, tmp_path / "log.csv"))
    assert dataset.action_space == space
    np.testing.assert_allclose(episode(dataset, "ep0")["action"].ravel(), np.ravel(actions), rtol=1e-6)


def test_a_log_without_probabilities_has_no_such_column(tmp_path):
    dataset = load(save(without(steps(), "action_logp"), tmp_path / "a.parquet"))
    assert (dataset.has_logp, dataset.problems) == (False, [])
    assert "action_logp" not in dataset.read(0).columns
    save([row | {"episode_id": "other"} for row in steps([2])], tmp_path / "b.parquet")
    assert (load(tmp_path).has_logp, kinds(load(tmp_path))) == (False, {"probabilities_ignored"})


@pytest.mark.parametrize(("density", "believed"), [(0.25, True), (0.1, False), (0.9, False)])
def test_a_constant_density_is_believed_only_of_a_uniform_policy(tmp_path, density, believed):
    actions = np.random.default_rng(0).uniform(-2, 2, 100)
    rows = [{"obs": 0.5, "action": action, "reward": 0, "action_prob": density} for action in actions]
    assert load(save(rows, tmp_path / "log.parquet"), one_step=True).has_logp == believed


def test_probabilities_that_are_all_one_mark_a_greedy_log(tmp_path):
    dataset = load(save([row | {"action_logp": 0} for row in steps()], tmp_path / "log.csv"))
    assert (dataset.deterministic, kinds(dataset)) == (True, {"greedy_log"})


def test_a_bandit_log_needs_no_observation(tmp_path):
    dataset = load(save([{"action": 0, "reward": 1}] * 3, tmp_path / "log.csv"), one_step=True)
    assert (dataset.observation_space, kinds(dataset)) == (spaces.Discrete(1), {"no_observation"})
    assert dataset.read(0).columns["next_obs"].tolist() == [0, 0, 0]
