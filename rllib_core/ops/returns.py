"""Returns and advantages.

Inputs are [T, ...]. Row t holds the reward for the action taken at t, `next_values[t]` is the value of the
observation that followed it, and `end[t]` says that row t + 1 does not continue it. Termination zeroes the
next value; any other end bootstraps from it.
"""

import torch
from torch import Tensor

from policyline.rllib_core.ops.conversion import light


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """x[t] = terms[t] + discounts[t] · x[t + 1], by doubling: log2(T) steps rather than T."""
    result = terms.clone()
    sums, factors = light(result), light(discounts.clone())
    span = 1
    while span < len(terms):
        sums[:-span] += factors[:-span] * sums[span:]
        factors[:-span] = factors[:-span] * factors[span:]
        span *= 2
    return result


def _deltas(rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    return rewards + gamma * next_values * ~terminated - values


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    end: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantages (Schulman et al., 2016): A[t] = δ[t] + γλ A[t + 1]."""
    return discounted_sums(
        _deltas(rewards, values, next_values, terminated, gamma), (~end).to(values.dtype) * (gamma * lam)
    )


def vtrace(
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    end: Tensor,
    gamma: float,
    lam: float = 1.0,
    max_ratio: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace value targets and advantages (Espeholt et al., 2018).

    v[t] − V[t] = ρ[t] δ[t] + γλ ρ[t] (v[t + 1] − V[t + 1]), with ρ = min(max_ratio, π / μ). The advantage,
    δ[t] + γλ (v[t + 1] − V[t + 1]), leaves the ratio of its own step to the caller. On-policy it is GAE.
    """
    ratios = log_ratios.exp().clamp(max=max_ratio)
    deltas = _deltas(rewards, values, next_values, terminated, gamma)
    traces = (~end).to(deltas.dtype) * (gamma * lam)
    corrections = discounted_sums(ratios * deltas, ratios * traces)
    following = torch.cat([corrections[1:], torch.zeros_like(corrections[:1])])
    return values + corrections, deltas + traces * following


def n_step(rewards: Tensor, terminated: Tensor, end: Tensor, gamma: float) -> tuple[Tensor, Tensor, Tensor]:
    """Folds [n, ...] windows of steps into one transition each, stopping at the first end.

    Gives Σ γ^k r[k], the discount of the value that follows (0 after termination), and the steps taken.
    """
    reward, ended, last = light(rewards), light(terminated), light(end)
    total, discount = reward[0] * 1, (reward[0] * 0 + gamma) * ~ended[0]
    going, steps = ~last[0], last[0] * 0 + 1
    for step in range(1, len(reward)):
        total = total + discount * reward[step] * going
        discount = discount * ~going + discount * gamma * (going & ~ended[step])
        going, steps = going & ~last[step], steps + going
    return torch.as_tensor(total), torch.as_tensor(discount), torch.as_tensor(steps)
