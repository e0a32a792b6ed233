import numpy as np

from policyline.rllib_core.evaluation.cells import Cells


def test_few_values_get_a_cell_each_and_a_new_value_gets_none():
    points = np.eye(100)[np.random.default_rng(0).integers(90, size=5000)]
    cells = Cells.fit(points, most=10, most_exact=100, neighbours=4)
    shares = cells.shares(np.eye(100)).toarray()
    assert cells.exact
    np.testing.assert_array_equal(shares[:90] @ shares[:90].T, np.eye(90))
    assert not shares[90:].any()


def test_shares_add_up_to_one_near_the_logs_whatever_the_units():
    points = np.random.default_rng(0).normal(size=(2000, 2))
    rescaled = points * [1000, 0.001] + [5, 300]
    cells, other = (Cells.fit(each, 50, 50, 4) for each in (points, rescaled))
    shares = cells.shares(points).toarray()
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(other.shares(rescaled).toarray(), shares, atol=1e-6)
    assert cells.shares(np.array([[20.0, 0]])).sum() == 0


def test_blur_grows_with_dimensions_that_the_cells_cannot_resolve():
    rng = np.random.default_rng(0)
    narrow, wide = (Cells.fit(rng.normal(size=(4000, width)), 100, 100, 4).blur for width in (2, 17))
    assert narrow < 0.05 < 0.5 < wide
