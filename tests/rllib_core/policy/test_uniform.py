import numpy as np
import pytest
import torch
from gymnasium import spaces

from policyline.rllib_core.policy.uniform import uniform_policy


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, 0)])
def test_a_lone_bound_is_logged_with_the_share_of_actions_that_land_on_it(bounds):
    policy, rows = uniform_policy(spaces.Discrete(1), spaces.Box(*bounds, (1,))), 20_000
    noise = torch.from_numpy(policy.draw_noise(np.random.default_rng(0), rows))
    acted = policy({"obs": torch.zeros(rows, dtype=torch.int64)}, None, noise)
    on_bound = acted["action"][:, 0] == 0
    assert acted["action_logp"][on_bound].exp().tolist() == pytest.approx([0.1587] * int(on_bound.sum()), abs=1e-3)
    assert float(on_bound.float().mean()) == pytest.approx(0.1587, abs=0.01)
