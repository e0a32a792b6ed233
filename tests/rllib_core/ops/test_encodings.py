import math

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from torch import tensor

from policyline.rllib_core.ops.encodings import (
    flatten_inputs,
    inverse_symlog,
    log_normal_cdf,
    one_hot,
    sequence_mask,
    symlog,
    two_hot,
)


@pytest.mark.parametrize(
    ("space", "values", "expected"),
    [
        (Discrete(3), [0, 2], [[1, 0, 0], [0, 0, 1]]),
        (MultiDiscrete([2, 3]), [[1, 2]], [[0, 1, 0, 0, 1]]),
        (Discrete(3, start=1), [1, 2], [[1, 0, 0], [0, 1, 0]]),
        (MultiDiscrete([[2], [3]], start=[[5], [-2]]), [[[5], [-1]]], [[1, 0, 0, 1, 0]]),
    ],
)
def test_one_hot(space, values, expected):
    torch.testing.assert_close(one_hot(tensor(values), space), tensor(expected))


def test_flattening_sorts_keys_and_keeps_the_time_axis():
    inputs = {"b": tensor([[0.5, -1], [2, 3]]), "a": tensor([2, 0])}
    space = Dict(b=Box(-9, 9, (2,)), a=Discrete(3))
    assert flatten_inputs(inputs, space).tolist() == [[0, 0, 1, 0.5, -1], [1, 0, 0, 2, 3]]
    assert flatten_inputs(inputs).tolist() == [[2, 0.5, -1], [0, 2, 3]]
    timed = tensor([[1, 0]]), tensor([[[5.0], [6.0]]])
    assert flatten_inputs(timed, Tuple([Discrete(2), Box(0, 9, (1,))]), True).tolist() == [[[0, 1, 5], [1, 0, 6]]]


def test_spaces_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="2 inputs"):
        flatten_inputs((tensor([0]), tensor([1])), Tuple([Discrete(2)]))
    with pytest.raises(ValueError, match="Box"):
        one_hot(tensor([0]), Box(0, 1, ()))


def test_sequence_masks():
    assert sequence_mask(tensor([1, 3, 0])).tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert sequence_mask(tensor([1, 5]), 3, time_major=True).tolist() == [[1, 1], [0, 1], [0, 1]]
    assert sequence_mask(tensor([1, 2]), dtype=torch.float32).dtype == torch.float32
    assert sequence_mask(tensor([[1], [2]])).tolist() == [[[1, 0]], [[1, 1]]]


def test_symlog_and_its_inverse():
    assert symlog(tensor([-9, 0, math.e - 1])).tolist() == pytest.approx([-2.302585, 0, 1], abs=1e-6)
    assert inverse_symlog(tensor([-1.0, 0, 2])).tolist() == pytest.approx([-1.718282, 0, 6.389056], abs=1e-6)


@pytest.mark.parametrize("function", [symlog, inverse_symlog])
def test_symlog_is_the_identity_near_zero(function):
    assert function(tensor(1e-8)).item() == pytest.approx(1e-8, rel=1e-6, abs=0)
    assert torch.func.grad(function)(tensor(0.0)) == 1


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 1e-6), (torch.bfloat16, 1e-2)])
def test_two_hot_shares_a_value_between_its_neighbours(dtype, error):
    found = two_hot(tensor([[0.1, 0.5, -7, 1, 7]], dtype=dtype), 5, -1, 1)
    expected = [[0, 0, 0.8, 0.2, 0], [0, 0, 0, 1, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1]]
    torch.testing.assert_close(found, tensor([expected], dtype=dtype), rtol=0, atol=error)


def test_two_hot_weights_are_a_distribution_whose_mean_is_the_value():
    assert two_hot(tensor(2.5), 11, -5, 5).tolist() == [0] * 7 + [0.5, 0.5, 0, 0]
    assert two_hot(tensor([3.0]), 1).tolist() == [[1]]
    centres = torch.linspace(-20, 20, 255)
    weights = two_hot(centres)
    assert weights.min() >= 0
    torch.testing.assert_close(weights.sum(1), torch.ones(255))
    torch.testing.assert_close(weights @ centres, centres)


def test_the_normal_tail_and_its_slope_match_torch():
    z = torch.cat([torch.linspace(-40, 8, 4801), tensor([-1e4, -3.0])]).requires_grad_()
    found, expected = log_normal_cdf(z), torch.special.log_ndtr(z.double())
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-5)
    slopes = [torch.autograd.grad(values.sum(), z)[0] for values in (found, expected)]
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-5)
