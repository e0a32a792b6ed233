import pytest
import torch
from torch import tensor

from policyline.rllib_core.ops.returns import gae, n_step, vtrace


def steps(length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    rewards, values, last, log_ratios = torch.randn(4, length, 3, generator=generator, dtype=torch.float64)
    draws = torch.rand(length, 3, generator=generator)
    terminated, end = draws < 0.1, draws < 0.2
    end[-1] = True
    return log_ratios, (rewards, values, torch.where(end, last, values.roll(-1, 0)), terminated, end)


@pytest.mark.parametrize("length", [1, 2, 7, 64, 65])
def test_gae_matches_the_backward_recursion(length):
    rewards, values, next_values, terminated, end = inputs = steps(length)[1]
    expected, following = torch.zeros_like(rewards), 0
    for t in reversed(range(length)):
        delta = rewards[t] + 0.9 * torch.where(terminated[t], 0, next_values[t]) - values[t]
        expected[t] = following = delta + 0.9 * 0.8 * ~end[t] * torch.as_tensor(following).double()
    torch.testing.assert_close(gae(*inputs, 0.9, 0.8), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("length", [1, 5, 33])
def test_vtrace_matches_the_sum_in_its_paper(length):
    log_ratios, inputs = steps(length)
    rewards, values, next_values, terminated, end = inputs
    ratios, discounts = log_ratios.exp().clamp(max=1), 0.9 * (~terminated).double()
    expected = values.clone()
    for column in range(3):
        for start in range(length):
            trace = 1.0
            for t in range(start, length):
                at = t, column
                expected[start, column] += trace * ratios[at] * (rewards + discounts * next_values - values)[at]
                trace = trace * 0.9 * ratios[at]
                if end[at]:
                    break
    targets, advantages = vtrace(log_ratios, *inputs, 0.9)
    torch.testing.assert_close(targets, expected)
    following = torch.where(end, next_values, expected.roll(-1, 0))
    torch.testing.assert_close(advantages, rewards + discounts * following - values)


def test_on_policy_vtrace_is_gae():
    log_ratios, inputs = steps(20)
    targets, advantages = vtrace(0 * log_ratios, *inputs, 0.9, 0.7)
    torch.testing.assert_close(advantages, gae(*inputs, 0.9, 0.7))
    torch.testing.assert_close(targets, advantages + inputs[1])


def test_n_step_stops_at_the_first_end():
    rewards = tensor([[1.0] * 3, [2.0] * 3, [4.0] * 3])
    end = tensor([[0, 0, 1], [0, 1, 0], [0, 1, 1]]).bool()
    terminated = tensor([[0, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()
    found = [part.tolist() for part in n_step(rewards, terminated, end, 0.5)]
    assert found == [[3, 2, 1], [0.125, 0.25, 0], [3, 2, 1]]
