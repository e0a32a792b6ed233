import numpy as np
import pytest

from policyline.rllib_core.evaluation.importance import Tally
from policyline.rllib_core.evaluation.intervals import resample_counts


def tally(log_ratios, rewards, gamma=1.0, groups=None, shape=None):
    lengths = np.array([len(episode) for episode in rewards])
    reward = np.concatenate(rewards).astype(float)
    return Tally.of(
        lengths=lengths,
        group=np.arange(len(lengths)) if groups is None else np.array(groups),
        start_value=np.zeros(len(lengths)),
        log_ratio=np.concatenate(log_ratios).astype(float),
        reward=reward,
        error=reward,
        gamma=gamma,
        shape=shape or (len(lengths), lengths.max()),
    )


def values(sums):
    return {name: one.value for name, one in sums.estimates(resample_counts(len(sums.episodes))).items()}


def test_each_estimator_gives_its_worked_value():
    # The weights are 2 then 6, and 0.5, which stays after its episode ends. With no Q, dr is wpdis.
    sums = tally([np.log([2, 3]), np.log([0.5])], [[1, 4], [2]], gamma=0.5)
    step_by_step = (2 * 1 + 0.5 * 2) / 2.5 + 6 * 2 / 6.5
    assert values(sums) == pytest.approx(
        {"is": 19 / 2, "wis": 19 / 6.5, "pdis": (2 + 12 + 1) / 2, "wpdis": step_by_step, "dr": step_by_step}
    )
    assert sums.effective_sample_size == pytest.approx(6.5**2 / 36.25)


@pytest.mark.parametrize("log_ratio", [-5.0, 5.0])
def test_weights_beyond_a_floats_range_still_give_the_weighted_estimates(log_ratio):
    sums = tally([np.full(1000, log_ratio)] * 2, [np.ones(1000), np.full(1000, 3)])
    found = values(sums)
    assert [found[name] for name in ("wis", "wpdis", "dr")] == pytest.approx([2000] * 3)
    assert sums.effective_sample_size == pytest.approx(2)
    assert ("is" in found) == (log_ratio < 0)


@pytest.mark.parametrize("impossible", [-np.inf, -1e30])
def test_an_impossible_action_ends_the_weight_of_its_own_episode_alone(impossible):
    found = values(tally([[0, impossible, 0], np.log([2, 1, 1])], [[1, 1, 1], [5, 5, 5]]))
    assert (found["pdis"], found["wis"]) == pytest.approx((15.5, 15))


def test_tallies_of_parts_add_up_to_that_of_the_whole():
    rng = np.random.default_rng(0)
    lengths, groups = rng.integers(1, 9, size=30), np.arange(30) % 7
    ratios, rewards = ([rng.normal(size=length) for length in lengths] for _ in range(2))
    whole, first, second = (
        tally(ratios[part], rewards[part], 0.9, groups[part], (7, 8))
        for part in (slice(None), slice(4), slice(4, None))
    )
    counts = resample_counts(7)
    for name, estimate in (first + second).estimates(counts).items():
        np.testing.assert_allclose(estimate.replicates, whole.estimates(counts)[name].replicates, atol=1e-9)
    assert (first + second).effective_sample_size == pytest.approx(whole.effective_sample_size)
