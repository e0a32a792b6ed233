import itertools

import pytest
import torch

from policyline.rllib_core.learning.rewrites import REWRITES

SIZES = (1, 3, 7, 40, 130)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("transposed", list(itertools.product([False, True], repeat=2)))
def test_every_rewritten_product_is_the_product(batch, transposed):
    torch.manual_seed(0)
    rewritten = 0
    for rows, inner, columns in itertools.product(SIZES, repeat=3):
        left, right = torch.randn(*batch, rows, inner), torch.randn(*batch, inner, columns)
        sides = zip((left, right), transposed, strict=True)
        left, right = (side.mT.contiguous().mT if flip else side for side, flip in sides)
        found = REWRITES[torch.ops.aten.mm.default](left, right)
        if found is not NotImplemented:
            rewritten += 1
            torch.testing.assert_close(found, left @ right, rtol=1e-4, atol=1e-4)
    assert rewritten >= 15


def test_the_quick_tanh_is_within_its_stated_error():
    x = torch.linspace(-30, 30, 100_001)
    assert (REWRITES[torch.ops.aten.tanh.default](x) - x.double().tanh()).abs().max() < 3e-7
