from math import inf, nan

import pytest
import torch

from policyline.rllib_core.ops.losses import (
    expectile,
    explained_variance,
    huber,
    l2,
    mean_ignoring_inf,
    softmax_cross_entropy,
    standardize,
)


def floats(values):
    return torch.tensor(values, dtype=torch.float32)


def assert_is(found, expected):
    torch.testing.assert_close(found, floats(expected), rtol=1e-6, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("targets", "predictions", "expected"),
    [
        ([1, 2, 3, 4], [1, 2, 3, 5], 0.85),
        ([1, 2, 3], [3, 2, 1], -1),
        ([1, 2, 3], [11, 12, 13], 1),
        ([1e-4, 2e-4, 3e-4], [0, 0, 0], 0),
        ([[1, 1], [2, 2], [3, 3]], [[1, 3], [2, 2], [3, 1]], [1, -1]),
        ([2, 2, 2], [5, 5, 5], nan),
        ([1, 2, 3], [[1], [2], [3]], 1),
    ],
)
def test_explained_variance(targets, predictions, expected):
    assert_is(explained_variance(floats(targets), floats(predictions)), expected)


def test_element_wise_losses():
    assert_is(huber(floats([-3, -1, 0.5, 0, 2])), [2.5, 0.5, 0.125, 0, 1.5])
    assert_is(huber(floats([1, 3]), 2), [0.5, 4])
    assert_is(l2(floats([1, 2, 3])), 7)
    assert_is(expectile(floats([-2, 2]), 0.75), [1, 3])


def test_the_slope_of_huber_is_the_clamped_error():
    errors = floats([-3, -1, 0.5, 0, 2]).requires_grad_()
    huber(errors).sum().backward()
    assert_is(errors.grad, [-1, -1, 0.5, 0, 1])


@pytest.mark.parametrize(
    ("logits", "labels", "expected"),
    [
        ([1, 2, 3], [0, 0, 1], 0.407606),
        ([[0, 0, 0], [1000, 0, 0]], [[0.5, 0.5, 0], [0, 1, 0]], [1.098612, 1000]),
        ([0, 0, -inf], [1, 0, 0], 0.693147),
    ],
)
def test_cross_entropy_takes_soft_labels_and_masked_logits(logits, labels, expected):
    logits = floats(logits).requires_grad_()
    loss = softmax_cross_entropy(logits, floats(labels))
    assert_is(loss.detach(), expected)
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()


def test_the_mean_leaves_out_only_minus_infinity():
    assert_is(mean_ignoring_inf(floats([1, -inf, 3])), 2)
    assert_is(mean_ignoring_inf(floats([[1, -inf, 3], [-inf] * 3]), 1), [2, nan])
    assert_is(mean_ignoring_inf(floats([1, inf])), inf)


def test_standardizing_ignores_padding_and_survives_equal_entries():
    valid = torch.tensor([[True, True, False], [True, True, True], [True, False, False]])
    found = standardize(floats([[1, 3, 500], [0.1] * 3, [7, 7, 7]]), valid)
    assert_is(found[valid], [-1, 1, 0, 0, 0, 0])
