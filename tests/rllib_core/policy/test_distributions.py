import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import tensor

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.distributions import ClippedGaussian, SquashedGaussian
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import leaves

DRAWS = 40_000


def fixed(action_space, outputs, continuous=ClippedGaussian, mask=None, **exploration):
    """A policy whose network always gives `outputs`: its parameters, and many actions drawn from it."""
    masked = {} if mask is None else {"action_mask": MultiBinary(len(mask))}
    space = Dict(x=Box(0, 1, (1,)), **masked)
    policy = Policy(space, action_space, NetworkConfig(), ExplorationConfig(**exploration), torch.nn.Linear, continuous)
    policy.requires_grad_(False).head.weight.zero_()
    policy.head.bias.copy_(tensor(outputs))
    obs = {"obs.x": torch.zeros(DRAWS, 1), "obs.action_mask": tensor(mask or [0]).expand(DRAWS, -1)}
    drawn = policy(obs, None, torch.from_numpy(policy.draw_noise(np.random.default_rng(0), DRAWS)))
    parameters = policy.parameters_of(obs)[:1]
    return policy, parameters, drawn


def chances(policy, parameters, actions):
    return policy.log_prob(parameters.expand(len(actions), -1), {"action": actions}).exp()


@pytest.mark.parametrize("exploration", [{}, {"kind": "epsilon_greedy", "amount": 0.3}])
@pytest.mark.parametrize(
    ("space", "outputs", "mask"),
    [
        (Discrete(3, start=-1), [0.5, -1, 1], None),
        (Discrete(5), [0, 1, 9, 0.5, 0], [1, 1, 0, 1, 0]),
        (MultiDiscrete([2, 3], start=[5, -2]), [0, 1, 9, 1, 0, 2], None),
        (MultiDiscrete([2, 3]), [0, 1, 9, 1, 0, 2], [0, 0, 1, 1, 0]),
        (MultiBinary(2), [0, 1, 1, -1], None),
        (Box(2, 4, (1,), np.uint8), [0, 1, 0.5], None),
    ],
)
def test_masses_sum_to_one_and_match_frequencies(space, outputs, mask, exploration):
    policy, parameters, drawn = fixed(space, outputs, mask=mask, **exploration)
    bounds = zip(*(bound.ravel() for bound in policy.action_leaves[0].bounds), strict=True)
    every = tensor(list(itertools.product(*(range(low, high + 1) for low, high in bounds))))
    masses = chances(policy, parameters, every)
    counts = (drawn["action"].reshape(DRAWS, 1, -1) == every).all(-1).sum(0)
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert counts.sum() == DRAWS and not counts[masses == 0].any()
    torch.testing.assert_close(counts / DRAWS, masses, rtol=0, atol=0.01)
    if not exploration:
        torch.testing.assert_close(policy.distribution.entropy(parameters)[0], torch.special.entr(masses).sum())


@pytest.mark.parametrize(
    ("mask", "expected", "best"), [([1, 0, 1], [0.15, 0, 0.85], 2), ([0, 0, 0], [0.1, 0.8, 0.1], 1)]
)
def test_epsilon_is_shared_among_allowed_actions_and_an_empty_mask_allows_all(mask, expected, best):
    policy, parameters, drawn = fixed(Discrete(3), [0.0, 2, 1], mask=mask, kind="epsilon_greedy", amount=0.3)
    torch.testing.assert_close(drawn["action_logp"].exp(), tensor(expected)[drawn["action"]])
    assert policy.choose(parameters)["action"] == best


@pytest.mark.parametrize(
    ("continuous", "outputs", "exploration", "clipped"),
    [
        (ClippedGaussian, [0.4], {}, True),
        (SquashedGaussian, [0.4, -0.7], {}, False),
        (SquashedGaussian, [0.4, -0.7], {"kind": "gaussian", "amount": 0.6}, True),
    ],
)
def test_density_and_mass_at_the_bounds_sum_to_one_and_match_frequencies(continuous, outputs, exploration, clipped):
    policy, parameters, drawn = fixed(Box(300, 500, (1,)), outputs, continuous, **exploration)
    action = drawn["action"][:, 0]
    inside = chances(policy, parameters, torch.arange(300.05, 500, 0.1)[:, None]).view(10, -1).sum(1) * 0.1
    at_bounds = chances(policy, parameters, tensor([[300.0], [500.0]])) * clipped
    assert inside.sum() + at_bounds.sum() == pytest.approx(1, abs=1e-3)
    counts = action[(action > 300) & (action < 500)].histc(10, 300, 500)
    torch.testing.assert_close(counts / DRAWS, inside, rtol=0, atol=0.01)
    torch.testing.assert_close((action[:, None] == tensor([300, 500])).sum(0) / DRAWS, at_bounds, rtol=0, atol=0.01)


def test_an_unbounded_action_is_a_plain_gaussian():
    drawn = fixed(Box(-np.inf, np.inf, (2,)), [3.0, -50.0])[2]
    expected = torch.distributions.Normal(tensor([3.0, -50.0]), 1).log_prob(drawn["action"]).sum(1)
    torch.testing.assert_close(drawn["action_logp"], expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(drawn["action"].std(0), torch.ones(2), rtol=0.02, atol=0)


@pytest.mark.parametrize("mean", [-1e4, 0.0, 1e4])
def test_awkward_bounds_are_kept_with_finite_probabilities(mean):
    space = Box(np.array([0.1, 2, 0, -np.inf]), np.array([0.3, 2, np.inf, -5]), dtype=np.float64)
    drawn = fixed(space, [mean] * 4)[2]
    action = drawn["action"].double().numpy()
    assert (action >= space.low).all() and (action <= space.high).all()
    assert drawn["action_logp"].isfinite().all()


def test_a_reparameterized_sample_has_the_same_density_in_unit_terms():
    squashed = SquashedGaussian(*leaves(Box(0, 10, (2,)), "action"))
    parameters, noise = tensor([[0.3, -0.5, -1, -0.2]]), tensor([[0.7, -1.1]])
    unit, density = squashed.reparameterized(parameters, noise)
    torch.testing.assert_close(5 + 5 * unit, squashed.sample(parameters, noise))
    torch.testing.assert_close(density - 2 * np.log(5), squashed.log_prob(parameters, 5 + 5 * unit))


def test_each_leaf_takes_its_own_kind_of_noise():
    drawn = fixed(Tuple([Box(-np.inf, np.inf, ()), Discrete(2), Box(-np.inf, np.inf, ())]), [0, 0, np.log(3), 0])[2]
    columns = torch.stack([drawn[f"action.{index}"].float() for index in range(3)])
    torch.testing.assert_close(columns.mean(1), tensor([0, 0.75, 0]), rtol=0, atol=0.02)
    torch.testing.assert_close(columns.corrcoef(), torch.eye(3), rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (Box(0, 1, (1,)), {"kind": "epsilon_greedy"}, "does not suit action"),
        (Discrete(2), {"kind": "gaussian"}, "does not suit action"),
        (Discrete(2), {"kind": "epsilon_greedy", "amount": 1.5}, "at most 1"),
        (Discrete(2), {"kind": "boltzmann"}, "must be one of"),
        (Discrete(2), {"mask": [1, 1, 1]}, "action_mask has 3 entries"),
        (Box(0, 10**6, (1,), np.int64), {}, "choices"),
    ],
)
def test_what_cannot_be_sampled_is_refused(space, options, message):
    with pytest.raises(InputError, match=message):
        fixed(space, [0.0], **options)
