import math

import pytest
import torch
from torch import nn

from policyline.rllib_core.ops.gradients import clip_gradients, global_norm, update_target


def named(*gradients):
    return {str(n): None if g is None else torch.tensor(g, dtype=torch.float32) for n, g in enumerate(gradients)}


@pytest.mark.parametrize(
    ("mode", "threshold", "given", "expected", "norm"),
    [
        ("value", 1, ([-3, 0.5, 2], None), ([-1, 0.5, 1], None), 13.25**0.5),
        ("norm", 1, ([3, 4], [0.3, 0.4]), ([0.6, 0.8], [0.3, 0.4]), 25.25**0.5),
        ("global_norm", 6.5, ([3, 4], [12]), ([1.5, 2], [6]), 13),
        ("global_norm", 20, ([3, 4], [12]), ([3, 4], [12]), 13),
        ("global_norm", None, ([3, 4], [12]), ([3, 4], [12]), 13),
        ("global_norm", 1, ([3e20, 4e20],), ([0.6, 0.8],), 5e20),
        ("global_norm", 1, (None,), (None,), 0),
        ("norm", 1, ([0, 0],), ([0, 0],), 0),
    ],
)
def test_clipping_gives_new_gradients_and_the_norm_before(mode, threshold, given, expected, norm):
    gradients = named(*given)
    clipped, found = clip_gradients(gradients, threshold, mode)
    torch.testing.assert_close(clipped, named(*expected), rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(gradients, named(*given))
    assert float(found) == pytest.approx(norm, rel=1e-6)


def test_a_nan_gradient_makes_the_norm_nan():
    assert clip_gradients(named([math.nan, 100], [3, 4]), 10)[1].isnan()


@pytest.mark.parametrize(("threshold", "mode"), [(None, "l1"), (-1, "norm"), (math.nan, "value")])
def test_a_bad_mode_or_threshold_is_refused(threshold, mode):
    with pytest.raises(ValueError, match="must be"):
        clip_gradients(named([1]), threshold, mode)


def test_groups_add_in_quadrature_without_overflow():
    assert global_norm([torch.tensor([3.0]), torch.tensor([4.0])]) == 5
    assert global_norm([torch.tensor([300, 400], dtype=torch.float16)]) == 500
    assert global_norm([]) == 0


def test_the_norm_has_a_finite_gradient_at_zero():
    zero, other = torch.zeros(2, requires_grad=True), torch.tensor([3.0, 4.0], requires_grad=True)
    global_norm([zero, other]).backward()
    assert zero.grad.tolist() == [0, 0]
    assert other.grad.tolist() == pytest.approx([0.6, 0.8])


def holding(weights, count=0):
    module = nn.Module()
    module.weights = nn.Parameter(torch.tensor(weights))
    module.register_buffer("count", torch.tensor(count))
    return module


@pytest.mark.parametrize(
    ("old", "tau", "weights", "count"),
    [([3.0, 6.0], 0.25, [2.5, 5], 100), ([3.0, 6.0], 0.0, [3, 6], 0), ([math.nan, 6.0], 1.0, [1, 2], 100)],
)
def test_a_target_moves_by_tau(old, tau, weights, count):
    target = holding(old)
    update_target(target, holding([1.0, 2.0], 100), tau)
    assert (target.weights.tolist(), target.count) == (weights, count)


def test_small_steps_copy_integer_buffers():
    target, source = holding([0.0]), holding([1.0], 100)
    for _ in range(50):
        update_target(target, source, 0.005)
    assert target.count == 100
    assert target.weights.item() == pytest.approx(1 - 0.995**50, abs=1e-6)
