import numpy as np
import pytest

from policyline.rllib_core.evaluation.intervals import Resampled, Uncertain, resample_counts


def test_symmetric_samples_get_students_interval():
    estimate = Uncertain.mean_of(np.array([1.0, 2, 3, 4, 5])).estimate("mean")
    half = 2.776445 * np.sqrt(2.5 / 5)
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx((3 - half, 3, 3 + half))


def test_one_sample_has_no_interval():
    estimate = Uncertain.mean_of(np.array([4.0])).estimate("mean")
    assert (estimate.low, estimate.value, estimate.high) == (None, 4, None)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_reaches_further_on_the_side_of_a_long_tail(sign):
    mean = Uncertain.mean_of(sign * np.random.default_rng(0).lognormal(size=100))
    low, high = mean.bounds(0.95)
    assert sign * ((high - mean.value) - (mean.value - low)) > 0.2 * mean.error


def test_a_bootstrap_of_a_mean_gives_its_standard_error():
    samples = np.random.default_rng(0).normal(size=50)
    means = resample_counts(50) @ samples / 50
    assert means[0] == pytest.approx(samples.mean())
    error = Resampled(means[0], means[1:], 50).uncertain().error
    assert error == pytest.approx(Uncertain.mean_of(samples).error, rel=0.05)


def test_shared_noise_cancels_in_a_difference_and_slack_adds_up():
    noise = np.random.default_rng(0).normal(size=100)
    difference = Resampled(3, 3 + noise, 50, slack=0.25) - Resampled(1, 1 + noise, 50, slack=0.5)
    assert difference.uncertain().bounds(0.95) == pytest.approx((1.25, 2.75))
