import numpy as np
import pytest
from linear_cartpole import CARTPOLE, EXPERT, FAIR, POOR, linear

from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.evaluation.rollouts import compare_in_env, evaluate_in_env


def compare(challenger, champion, episodes=200, seed=0, gamma=None, **promotion):
    rival = champion and linear(champion).policy
    config, rule = EvaluationConfig(episodes=episodes, gamma=gamma), PromotionConfig(**promotion)
    return compare_in_env({"default": linear(challenger).policy}, "default", rival, CARTPOLE, config, rule, seed)


def test_the_headline_is_discounted_and_the_mean_return_is_not():
    (found,) = evaluate_in_env({"default": linear(EXPERT).policy}, CARTPOLE, 10, seed=0, gamma=0.99).values()
    assert (found.mean_return, found.rows, found.episodes, found.reliable) == (500, 5000, 10, True)
    assert found.headline.value == pytest.approx(np.sum(0.99 ** np.arange(500)))


def test_a_better_challenger_plays_every_episode_and_is_promoted():
    comparison = compare(EXPERT, FAIR, episodes=250)
    assert (comparison.verdict, comparison.episodes, comparison.discount) == ("promoted", 250, 1)
    assert comparison.difference.value == pytest.approx(comparison.challenger.value - comparison.rival.value)


def test_a_hopeless_challenger_is_rejected_early():
    comparison = compare(POOR, FAIR, episodes=1000)
    assert (comparison.verdict, comparison.episodes) == ("rejected", 100)


def test_both_start_from_the_same_states_so_a_policy_ties_with_itself():
    first, second = (compare(FAIR, FAIR, seed=seed) for seed in (0, 1))
    assert (first.verdict, first.difference.value) == ("inconclusive", 0)
    assert first.challenger.value != second.challenger.value


@pytest.mark.parametrize(("challenger", "verdict"), [(FAIR, "promoted"), (POOR, "rejected")])
def test_with_no_champion_the_rival_is_the_uniform_policy(challenger, verdict):
    comparison = compare(challenger, None)
    assert (comparison.verdict, comparison.rival_name) == (verdict, "the uniform policy")
    assert comparison.rival.value == pytest.approx(22, abs=3)


def test_the_minimum_return_is_under_the_comparisons_discount():
    assert compare(FAIR, POOR, min_return=20).verdict == "promoted"
    assert compare(FAIR, POOR, min_return=20, gamma=0.9).verdict == "rejected"
