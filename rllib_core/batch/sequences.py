"""Which rows go into which minibatch. Indices are NumPy arrays in which −1 stands for padding."""

import numpy as np


def sequences(valid: np.ndarray, length: int) -> np.ndarray:
    """Cuts the columns of a [T, N] mask into [S, length] row numbers, leaving out sequences with no valid row.

    An episode may start inside a sequence: memory is cleared at `first` rows, so only the tail needs padding.
    """
    steps, width = valid.shape
    rows = np.full((-(-steps // length) * length, width), -1)
    rows[:steps] = np.arange(valid.size).reshape(valid.shape)
    cut = rows.reshape(-1, length, width).transpose(0, 2, 1).reshape(-1, length)
    return cut[((cut >= 0) & valid.ravel()[cut]).any(1)]


def shuffled_minibatches(cut: np.ndarray, size: int, epochs: int, rng: np.random.Generator) -> np.ndarray:
    """Deals [S, L] sequences into [updates, L, size] minibatches, each sequence once an epoch.

    Dealing in turn spreads a remainder evenly, so no minibatch is left with a few rows of great weight.
    """
    count = -(-len(cut) // size)
    order = np.full((epochs, size * count), len(cut))
    order[:, : len(cut)] = np.arange(len(cut))
    if count > 1:
        rng.permuted(order[:, : len(cut)], axis=1, out=order[:, : len(cut)])
    padded = np.concatenate([cut, np.full_like(cut[:1], -1)])
    dealt = order.reshape(epochs, size, count).transpose(0, 2, 1).reshape(epochs * count, size)
    return padded[dealt].transpose(0, 2, 1)
