"""Whether the intervals and verdicts on logs are as sure as they claim, over many simulated logs."""

import numpy as np
import pytest
from tabular import Mdp, dataset_of, table_policy

from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.evaluation.logs import compare_on_logs, evaluate_on_logs

CONFIG = EvaluationConfig(gamma=0.95)
CHOICES = [0, 1, 0, 1, 1]

# The MDP, how strongly the policy favours its choices, and the episodes in a log.
COVERED = {
    "bandit": (Mdp.random(horizon=1, actions=4), 1.0, 500),
    "short and exploring": (Mdp.random(horizon=5), 0.5, 300),
    "short and greedy": (Mdp.random(horizon=3), 1.0, 500),
    "ending at random": (Mdp.random(horizon=30, stop=0.4), 1.0, 200),
    "horizon 50 and exploring": (Mdp.random(horizon=50), 0.3, 100),
    "horizon 50 and greedy": (Mdp.random(horizon=50), 1.0, 100),
}


def quick_and_full(quick, full):
    return pytest.mark.parametrize("trials", [quick, pytest.param(full, marks=pytest.mark.slow)])


@quick_and_full(20, 200)
@pytest.mark.parametrize("case", COVERED)
def test_covered_policies_get_reliable_tight_intervals_that_hold_the_truth(tmp_path, case, trials):
    mdp, share, episodes = COVERED[case]
    table = mdp.favouring(CHOICES, share)
    policy, truth = table_policy(table), mdp.value(table, CONFIG.gamma)
    logs = (mdp.log(mdp.uniform(), episodes, seed) for seed in range(trials))
    datasets = (dataset_of(log, tmp_path / str(number), policy) for number, log in enumerate(logs))
    found = [evaluate_on_logs(policy, dataset, CONFIG, explore=share < 1) for dataset in datasets]
    low, value, high = np.array([(one.headline.low, one.headline.value, one.headline.high) for one in found]).T
    assert np.mean((low <= truth) & (truth <= high)) >= (0.9 if trials >= 200 else 0.8)
    assert np.mean([one.reliable for one in found]) >= 0.9
    assert np.mean(high - low) <= 2 * (2 * 1.96 * value.std())


@pytest.mark.parametrize("share", [1.0, 0.5])
@pytest.mark.parametrize("horizon", [1, 5, 50])
def test_logs_that_miss_the_policys_action_in_one_state_are_unreliable(tmp_path, horizon, share):
    mdp = Mdp.random(horizon)
    policy, behaviour = table_policy(mdp.favouring(CHOICES, share)), mdp.uniform()
    behaviour[1] = [1, 0]
    for seed in range(5):
        dataset = dataset_of(mdp.log(behaviour, 200, seed), tmp_path / str(seed), policy)
        assert not evaluate_on_logs(policy, dataset, CONFIG, explore=share < 1).reliable


def promoted_share(mdp, challenger, champion, behaviour, trials, folder, episodes=300):
    ours, theirs = (None if one is None else table_policy(mdp.favouring(one)) for one in (challenger, champion))
    datasets = (dataset_of(mdp.log(behaviour, episodes, seed), folder / str(seed), ours) for seed in range(trials))
    verdicts = [compare_on_logs(ours, theirs, one, CONFIG, PromotionConfig()).verdict for one in datasets]
    return verdicts.count("promoted") / trials


@quick_and_full(20, 500)
@pytest.mark.parametrize("champion", [[1] * 5, None], ids=["champion", "logged return"])
@pytest.mark.parametrize("horizon", [1, 10])
def test_on_logs_an_equal_challenger_is_seldom_promoted(tmp_path, horizon, champion, trials):
    mdp = Mdp.random(horizon)
    mdp.transitions[:, 1], mdp.rewards[:, 1] = mdp.transitions[:, 0], mdp.rewards[:, 0]
    share = promoted_share(mdp, [0] * 5, champion, mdp.uniform(), trials, tmp_path)
    assert share <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5


@quick_and_full(10, 500)
@pytest.mark.parametrize("horizon", [1, 10])
def test_on_logs_a_challenger_better_by_a_standard_deviation_is_promoted(tmp_path, horizon, trials):
    mdp = Mdp.random(horizon)
    mdp.transitions[:, 1], mdp.rewards[:, 1] = mdp.transitions[:, 0], mdp.rewards[:, 0]
    log = mdp.log(mdp.uniform(), 5000, seed=0)
    spread = np.bincount(log["episode_id"], log["reward"] * CONFIG.gamma ** log["step"]).std()
    mdp.rewards[:, 0] += spread / np.sum(CONFIG.gamma ** np.arange(horizon))
    assert promoted_share(mdp, [0] * 5, [1] * 5, mdp.uniform(), trials, tmp_path) >= 0.95


def test_on_logs_a_challenger_whose_actions_were_never_logged_is_not_promoted(tmp_path):
    mdp = Mdp.random(horizon=3)
    mdp.rewards[:, 1] += 10
    challenger = table_policy(mdp.favouring([1] * 5))
    dataset = dataset_of(mdp.log(mdp.favouring([0] * 5), 300, seed=0), tmp_path, challenger)
    comparison = compare_on_logs(challenger, None, dataset, CONFIG, PromotionConfig(margin=100))
    assert comparison.verdict == "inconclusive"
    assert "the logs cover only 0%" in comparison.reason


def test_on_logs_a_policy_ties_with_itself(tmp_path):
    mdp = Mdp.random(horizon=3)
    policy = table_policy(mdp.favouring(CHOICES))
    dataset = dataset_of(mdp.log(mdp.uniform(), 300, seed=0), tmp_path, policy)
    comparison = compare_on_logs(policy, policy, dataset, CONFIG, PromotionConfig())
    assert (comparison.verdict, comparison.difference.value) == ("inconclusive", 0)


@quick_and_full(10, 500)
def test_on_logs_a_challenger_that_fails_badly_in_one_episode_of_fifty_is_seldom_promoted(tmp_path, trials):
    mdp = Mdp.random(horizon=1)
    challenger, champion = (table_policy(mdp.favouring([action] * 5)) for action in (0, 1))
    promoted = 0
    for seed in range(trials):
        log = mdp.log(mdp.uniform(), 2000, seed)
        fails = np.random.default_rng([seed, 1]).random(2000) < 0.02
        log["reward"] = np.where(log["action"] == 0, 500.0 * ~fails, 490.0)
        dataset = dataset_of(log, tmp_path / str(seed), challenger)
        promoted += compare_on_logs(challenger, champion, dataset, CONFIG, PromotionConfig()).verdict == "promoted"
    assert promoted / trials <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5
