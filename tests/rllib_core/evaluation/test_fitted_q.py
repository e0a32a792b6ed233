from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from policyline.rllib_core.evaluation.fitted_q import FittedQ, Transitions, strays


def chain(episodes):
    """Three states in a row, with a reward of 1 for the last."""
    here = sparse.csr_array(np.tile(np.eye(3), (episodes, 1)))
    after = sparse.csr_array(np.tile(np.eye(3, k=1), (episodes, 1)))
    step = np.tile(np.arange(3), episodes)
    return Transitions(here, here, after, (step == 2).astype(float), step < 2, step)


def test_a_chain_is_worth_its_discounted_reward_if_the_horizon_reaches_it():
    steps = chain(2)
    values = [FittedQ.fit(steps, 0.9, horizon).value(steps) for horizon in (2, 3, 100)]
    assert values == pytest.approx([0, 0.81, 0.81])


def test_influence_is_what_a_refit_with_more_weight_on_the_row_would_change():
    rng = np.random.default_rng(0)
    taken, here, after = (sparse.csr_array(rng.dirichlet(np.full(6, 0.3), 200)) for _ in range(3))
    steps = Transitions(taken, here, after, rng.normal(size=200), np.ones(200, bool), np.arange(200) % 10)
    fit = FittedQ.fit(steps, 0.9, 10)
    influence, leverage = fit.influence(steps)
    nudge = 1e-6 * np.eye(200)[17]
    emphasised = FittedQ.fit(steps, 0.9, 10, 1 + nudge).value(steps)
    rewarded = FittedQ.fit(replace(steps, reward=steps.reward + nudge), 0.9, 10).value(steps)
    assert (emphasised - fit.value(steps)) * 1e6 == pytest.approx(influence[17], rel=1e-4)
    assert (rewarded - fit.value(steps)) * 1e6 == pytest.approx(leverage[17], rel=1e-4)


def test_values_stay_possible_where_least_squares_would_diverge():
    taken = sparse.csr_array(np.tile([[0.6, 0.4], [0.4, 0.6]], (10, 1)))
    after = sparse.csr_array(np.tile(np.eye(2), (10, 1)))
    steps = Transitions(taken, after, after, np.tile([1.0, 0], 10), np.ones(20, bool), np.zeros(20, int))
    fit = FittedQ.fit(steps, 0.99, 500)
    assert -10 <= fit.weights.min() <= fit.weights.max() <= 110


def test_a_policy_strays_where_the_logs_are_thin_or_absent():
    steps = chain(2)
    assert strays(steps, 0.9, 3) == (0, 0)
    assert strays(chain(1), 0.9, 3) == pytest.approx((1, 2.71))
    # Half of the policy's second actions have no cell.
    halved = sparse.csr_array(steps.after.multiply([1, 0.5, 1]))
    assert strays(replace(steps, after=halved), 0.9, 3) == pytest.approx((0.45, 0.45 * 1.9))
