import numpy as np
import pytest

from policyline.rllib_core.evaluation.config import PromotionConfig
from policyline.rllib_core.evaluation.intervals import Uncertain
from policyline.rllib_core.evaluation.promotion import decide, out_of_reach, paired

TRIALS = 500
# 5%, and two standard errors of a share of that many trials.
FALSE_PROMOTIONS = 0.05 + 2 * (0.05 * 0.95 / TRIALS) ** 0.5

RETURNS = {
    "normal": lambda rng, n: rng.normal(100, 10, n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "capped": lambda rng, n: np.minimum(rng.normal(520, 30, n), 500).round(),
    "win or lose": lambda rng, n: (rng.random(n) < 0.5).astype(float),
}


def verdict(challenger, champion, **settings):
    challenger, champion = np.asarray(challenger, float), np.asarray(champion, float)
    config = PromotionConfig(**settings)
    return decide(config, Uncertain.mean_of(challenger), paired(challenger, champion), "the champion")[0]


def promoted_share(challenger, champion, episodes=1000):
    rng = np.random.default_rng(0)
    pairs = ((challenger(rng, episodes), champion(rng, episodes)) for _ in range(TRIALS))
    stopped = lambda ours, theirs: out_of_reach(PromotionConfig(), ours[:100], theirs[:100])  # noqa: E731
    return np.mean([not stopped(*pair) and verdict(*pair) == "promoted" for pair in pairs])


@pytest.mark.parametrize("episodes", [2, 5, 1000])
@pytest.mark.parametrize("kind", RETURNS)
def test_an_equal_challenger_is_seldom_promoted(kind, episodes):
    assert promoted_share(RETURNS[kind], RETURNS[kind], episodes) <= FALSE_PROMOTIONS


@pytest.mark.parametrize("kind", RETURNS)
def test_a_challenger_better_by_a_standard_deviation_is_promoted(kind):
    spread = RETURNS[kind](np.random.default_rng(1), 100_000).std()
    assert promoted_share(lambda rng, n: RETURNS[kind](rng, n) + spread, RETURNS[kind]) >= 0.95


@pytest.mark.parametrize("champion", [490.0, 495.0])
def test_a_challenger_that_fails_badly_in_one_episode_of_fifty_is_seldom_promoted(champion):
    def failing(rng, n):
        return 500.0 * (rng.random(n) >= 0.02)

    assert promoted_share(failing, lambda rng, n: rng.normal(champion, 2, n)) <= FALSE_PROMOTIONS


def test_a_tie_is_inconclusive_unless_there_is_a_margin():
    tie = np.full(100, 500)
    verdicts = [verdict(tie, tie, margin=margin) for margin in (0, 1, -1)]
    assert verdicts == ["inconclusive", "promoted", "rejected"]


def test_a_better_challenger_must_still_reach_the_minimum_return():
    returns = np.arange(100)
    assert [verdict(returns, returns - 10, min_return=bar) for bar in (49.5, 50)] == ["promoted", "rejected"]


def test_doubtful_evidence_decides_nothing():
    certain = Uncertain(10, 0, 0, 100)
    found, reason = decide(PromotionConfig(min_return=20), certain, certain, "the champion", "too few")
    assert found == "inconclusive"
    assert "too few" in reason


def test_play_stops_early_only_when_the_challenger_cannot_win():
    returns = np.random.default_rng(0).normal(size=(2, 100))
    assert out_of_reach(PromotionConfig(), returns[0] - 2, returns[1])
    assert out_of_reach(PromotionConfig(min_return=5), returns[0] + 2, returns[1])
    assert not out_of_reach(PromotionConfig(), returns[0] - 0.2, returns[1])
    assert not out_of_reach(PromotionConfig(), returns[0], returns[0])
