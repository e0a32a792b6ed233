"""A binary tree of sums, for drawing many indices at once in proportion to their weights."""

import numpy as np


class SumTree:
    """Node i has children 2i and 2i + 1; the weights are the leaves."""

    def __init__(self, size: int) -> None:
        self.levels = max(size - 1, 1).bit_length()
        self.first_leaf = 1 << self.levels
        self.nodes = np.zeros(2 * self.first_leaf)

    def get(self, index: np.ndarray) -> np.ndarray:
        return self.nodes[index + self.first_leaf]

    def set(self, index: np.ndarray, weights: np.ndarray) -> None:
        node = index + self.first_leaf
        self.nodes[node] = weights
        for _ in range(self.levels):
            node = node >> 1
            self.nodes[node] = self.nodes[2 * node] + self.nodes[2 * node + 1]

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The index at each quantile of the weights. Rounding never leads to a weight of zero."""
        remaining = quantiles * self.nodes[1]
        node = np.ones(quantiles.shape, np.int64)
        for _ in range(self.levels):
            left = self.nodes[2 * node]
            go_right = (remaining >= left) & (self.nodes[2 * node + 1] > 0)
            remaining = remaining - left * go_right
            node = 2 * node + go_right
        return node - self.first_leaf
