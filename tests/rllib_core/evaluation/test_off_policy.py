import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces
from tabular import Mdp, dataset_of, logged, table_policy

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation import survey
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import evaluate_on_logs
from policyline.rllib_core.offline import dataset as datasets
from policyline.rllib_core.offline import episodes as episodes_module
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.uniform import uniform_policy

EVERY = {"is", "pdis", "wis", "wpdis", "dr", "fqe"}


def evaluate(policy, dataset, explore=True, gamma=1.0, **settings):
    return evaluate_on_logs(policy, dataset, EvaluationConfig(gamma=gamma, **settings), explore)


def values(found):
    return {name: estimate.value for name, estimate in found.estimates.items()}


def numbers(found):
    bounds = [bound for one in found.estimates.values() for bound in (one.low, one.value, one.high)]
    return [*bounds, found.coverage, found.effective_sample_size]


@pytest.mark.parametrize("pairs", [1, 50])
@pytest.mark.parametrize("first_action", [0, -1])
def test_every_estimator_values_a_two_armed_bandit_exactly(tmp_path, pairs, first_action):
    policy = table_policy([[0.2, 0.8]], first_action)
    log = logged([[(0, first_action + arm, arm, 0.5)] for arm in (0, 1)] * pairs)
    dataset = dataset_of(log, tmp_path, policy)
    assert values(evaluate(policy, dataset)) == pytest.approx(dict.fromkeys(EVERY, 0.8), abs=1e-5)
    assert values(evaluate(policy, dataset, explore=False)) == pytest.approx(dict.fromkeys(EVERY, 1), abs=1e-5)


def test_episodes_of_different_lengths_count_once_each(tmp_path):
    policy = table_policy([[0.5, 0.5]])
    log = logged([[(0, step % 2, 1, 0.5) for step in range(length)] for length in (1, 3, 50)])
    found = evaluate(policy, dataset_of(log, tmp_path, policy))
    assert [values(found)[name] for name in ("is", "wis", "pdis", "wpdis")] == pytest.approx([18] * 4)
    assert found.effective_sample_size == pytest.approx(3)
    assert not found.reliable


CHAIN = [(0, 0, 0, 1.0), (1, 0, 0, 1.0), (2, 0, 1, 1.0)]


def test_without_probabilities_the_fitted_q_stands_alone(tmp_path):
    policy, log = table_policy([[1, 0]] * 3), logged([CHAIN] * 30)
    del log["action_logp"]
    found = evaluate(policy, dataset_of(log, tmp_path, policy), gamma=0.9)
    assert values(found) == pytest.approx({"fqe": 0.81})
    assert (found.reliable, found.headline.name, found.effective_sample_size) == (True, "fqe", None)
    assert "no action probabilities" in found.notes[-1]


def test_logs_that_never_take_the_policys_action_cannot_tell(tmp_path):
    policy = table_policy([[1, 0], [0, 1], [1, 0]])
    found = evaluate(policy, dataset_of(logged([CHAIN] * 200), tmp_path, policy), explore=False, gamma=0.9)
    assert (found.reliable, found.mean_return, found.effective_sample_size) == (False, None, 0)
    assert found.coverage == pytest.approx(0.1)
    assert found.headline.high > 1


def test_an_unfinished_episode_is_completed_rather_than_ended(tmp_path):
    policy, log = table_policy([[1, 0]] * 3), logged([CHAIN] * 30 + [CHAIN[:2]] * 30, unfinished=range(30, 60))
    log["next_obs"] = np.minimum(log["obs"] + 1, 2)
    found = evaluate(policy, dataset_of(log, tmp_path, policy), gamma=0.9)
    assert values(found) == pytest.approx(dict.fromkeys(EVERY, 0.81))


@pytest.mark.parametrize("flag", ["truncated", "terminated", None])
def test_a_time_limit_bounds_the_value_however_it_is_flagged(tmp_path, flag):
    policy, log = table_policy([[1.0]]), logged([[(0, 0, 1, 1.0)] * 10] * 30, unfinished=range(30))
    if flag:
        log[flag] = log["step"] == 9
    dataset = dataset_of(log, tmp_path, policy)
    assert values(evaluate(policy, dataset)) == pytest.approx(dict.fromkeys(EVERY, 10))
    assert values(evaluate(policy, dataset, horizon=4)) == pytest.approx(dict.fromkeys(EVERY, 4))


def test_an_episode_too_long_to_value_is_refused_until_it_is_discounted(tmp_path):
    policy = table_policy([[1.0]])
    dataset = dataset_of(logged([[(0, 0, 1, 1.0)] * 10_001]), tmp_path, policy)
    with pytest.raises(InputError, match=r"evaluation\.horizon"):
        evaluate(policy, dataset)
    assert values(evaluate(policy, dataset, gamma=0.5))["is"] == pytest.approx(2, abs=1e-5)


def scattered(log, folder):
    """The same rows under other ids, shuffled over seven plain files."""
    folder.mkdir()
    table = pa.table(log | {"episode_id": 7919 * log["episode_id"] % 10_007})
    for number, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(table)), 7)):
        pq.write_table(table.take(rows), folder / f"{number}.parquet")
    return str(folder)


@pytest.mark.parametrize(
    "settings",
    [{}, *(pytest.param({"engine": "ray", "evaluators": count}, marks=pytest.mark.slow) for count in (1, 2))],
)
def test_results_do_not_depend_on_order_files_partitions_chunks_or_engine(tmp_path, monkeypatch, settings):
    mdp = Mdp.random(horizon=8, stop=0.3)
    policy, log = table_policy(mdp.favouring([0, 1, 0, 1, 1], 0.5)), mdp.log(mdp.uniform(), 300, seed=0)
    expected = evaluate(policy, dataset_of(log, tmp_path / "sorted", policy))
    monkeypatch.setattr(datasets, "PARTITION_BYTES", 20_000)
    monkeypatch.setattr(episodes_module, "CHUNK_ROWS", 100)
    config = DataConfig(path=scattered(log, tmp_path / "scattered"), **settings)
    dataset = open_dataset(config, policy.observation_space, policy.action_space)
    assert dataset.partitions > 2
    assert numbers(evaluate(policy, dataset)) == pytest.approx(numbers(expected), rel=1e-6)


@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_log_larger_than_the_fitted_sample_is_still_counted_in_full(tmp_path, monkeypatch, engine):
    mdp = Mdp.random(horizon=5, stop=0.3)
    table, log = mdp.favouring([0, 1, 0, 1, 1], 0.5), mdp.log(mdp.uniform(), 4000, seed=0)
    policy = table_policy(table)
    whole = evaluate(policy, dataset_of(log, tmp_path, policy))
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr(datasets, "PARTITION_BYTES", 200_000)
    found = evaluate(policy, dataset_of(log, tmp_path, policy, engine=engine))
    for name in ("is", "pdis", "wis", "wpdis"):
        assert values(found)[name] == pytest.approx(values(whole)[name])
    assert found.headline.name == "dr"
    assert found.headline.low < mdp.value(table, 1.0) < found.headline.high


def test_a_sample_of_one_episode_leaves_the_weighted_estimates_their_intervals(tmp_path, monkeypatch):
    mdp = Mdp.random(horizon=5, stop=0.3)
    table = mdp.favouring([0, 1, 0, 1, 1], 0.5)
    policy = table_policy(table)
    dataset = dataset_of(mdp.log(mdp.uniform(), 400, seed=0), tmp_path, policy)
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 0)
    found = evaluate(policy, dataset)
    assert found.estimates["fqe"].low is None
    assert found.estimates["wis"].low < mdp.value(table, 1.0) < found.estimates["wis"].high
    assert found.headline.low is not None or not found.reliable


def untrained(observations, actions, **network):
    return Blueprint(parse_algorithm("ppo"), NetworkConfig(**network), observations, actions).build().policy


def steering_log(policy, episodes=300, length=4, seed=0):
    """The policy explores random states, and earns more for a larger action in larger states."""
    rng, rows = np.random.default_rng(seed), episodes * length
    obs = rng.random((episodes, length + 1, 1), np.float32)
    step = np.tile(np.arange(length), episodes)
    log = {"obs": obs[:, :-1].reshape(rows, 1), "next_obs": obs[:, 1:].reshape(rows, 1), "step": step}
    parameters = policy.parameters_of({"obs": torch.tensor(log["obs"]), "first": torch.tensor(step == 0)})
    with torch.no_grad():
        action = policy.choose(parameters, torch.tensor(policy.draw_noise(rng, rows)))
        log |= {"action": action["action"].numpy(), "action_logp": policy.log_prob(parameters, action).numpy()}
    low, high = policy.action_leaves[0].bounds
    unit = ((log["action"] - low) / (high - low)).reshape(rows, -1).mean(axis=1)
    flags = {"terminated": np.zeros(rows, bool), "truncated": step == length - 1}
    return log | flags | {"episode_id": np.arange(rows) // length, "reward": (unit * log["obs"][:, 0]).round(3)}


STATES = spaces.Box(0, 1, (1,))


@pytest.mark.parametrize("memory", [None, "lstm"])
@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3), spaces.MultiDiscrete([9, 9], start=[5, -2]), spaces.Box(0, 0.1, (2,))], ids=str
)
def test_a_policy_has_ratios_of_one_on_its_own_logs(tmp_path, actions, memory):
    policy = untrained(STATES, actions, memory=memory)
    for weights in policy.parameters():
        weights.data += 0.1 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    log = steering_log(policy)
    found = evaluate(policy, dataset_of(log, tmp_path, policy))
    mean = log["reward"].sum() / 300
    assert found.effective_sample_size == pytest.approx(300)
    assert (values(found)["is"], values(found)["wpdis"]) == pytest.approx((mean, mean), rel=1e-4)
    assert (found.reliable, found.headline.name) == (True, "dr")
    assert found.headline.value == pytest.approx(mean, rel=0.15)


def test_results_do_not_depend_on_the_units_of_actions(tmp_path):
    found = []
    for name, actions in {"unit": spaces.Box(-1, 1, (1,)), "percent": spaces.Box(0, 100, (1,))}.items():
        behaviour, policy = untrained(STATES, actions), untrained(STATES, actions)
        policy.head[-1].bias.data += 0.3
        log = steering_log(behaviour)
        assert np.isin([actions.low, actions.high], log["action"]).all()
        found.append(evaluate(policy, dataset_of(log, tmp_path / name, policy)))
    assert set(found[0].estimates) == EVERY
    assert numbers(found[1]) == pytest.approx(numbers(found[0]), rel=1e-3)


def test_a_greedy_continuous_policy_is_judged_by_the_fitted_q_alone(tmp_path):
    actions = spaces.Box(-1, 1, (1,))
    policy = untrained(STATES, actions)
    policy.head[-1].bias.data += 0.5
    log = steering_log(uniform_policy(STATES, actions), episodes=1000)
    found = evaluate(policy, dataset_of(log, tmp_path / "all", policy), explore=False)
    assert values(found) == pytest.approx({"fqe": 4 * 0.75 * 0.5}, rel=0.05)
    assert found.reliable

    log["action"] = -np.abs(log["action"])
    assert not evaluate(policy, dataset_of(log, tmp_path / "half", policy), explore=False).reliable


def test_states_too_varied_for_the_logs_make_the_fitted_q_unreliable(tmp_path):
    policy = untrained(spaces.Box(0, 1, (20,)), spaces.Discrete(2))
    log = steering_log(untrained(STATES, spaces.Discrete(2)))
    log["obs"], log["next_obs"] = np.random.default_rng(0).random((2, 1200, 20))
    del log["action_logp"]
    found = evaluate(policy, dataset_of(log, tmp_path, policy))
    assert not found.reliable
    assert "too varied" in found.doubts[-1]


def test_logged_probabilities_that_cannot_be_right_make_the_result_unreliable(tmp_path):
    policy = table_policy([[0.5, 0.5]])
    log = logged([[(0, arm, arm, 0.1)] for arm in (0, 1)] * 50)
    found = evaluate(policy, dataset_of(log, tmp_path, policy))
    assert not found.reliable
    assert "logged probabilities are wrong" in found.doubts[0]


def test_actions_clipped_to_a_bound_count_for_nothing_against_a_policy_that_never_reaches_it(tmp_path):
    actions = spaces.Box(-1, 1, (1,))
    policy, log = uniform_policy(STATES, actions), steering_log(untrained(STATES, actions), 4000, length=1)
    found = evaluate(policy, dataset_of(log, tmp_path, policy))
    assert values(found) == pytest.approx(dict.fromkeys(EVERY, 0.25), rel=0.06)
    assert found.reliable


def test_an_algorithm_that_does_not_look_ahead_is_valued_by_its_first_reward(tmp_path):
    policy = table_policy([[0.5, 0.5]])
    sides = policy.observation_space, policy.action_space
    algorithm = Blueprint(parse_algorithm({"kind": "cql", "gamma": 0}), NetworkConfig(hidden=(4,)), *sides).build()
    log = logged([[(0, arm, 2, 0.5), (0, arm, 7, 0.5)] for arm in (0, 1)] * 30)
    found = evaluate(algorithm, dataset_of(log, tmp_path, policy), gamma=None)
    assert (found.discount, found.horizon) == (0, 1)
    assert found.headline.value == pytest.approx(2, abs=1e-4)
