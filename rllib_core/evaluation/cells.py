"""A soft partition of logged points into cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

MAX_WIDTH = 64
CHUNK = 4096
SAME = 1e-9  # The squared distance, in standard deviations, within which two points are one.


@dataclass(frozen=True)
class Cells:
    """Cells round `centres` chosen among the logged points.

    Where the points take few values, each value has its own cell and the partition is `exact`. Otherwise a
    point is shared among its nearest cells. Either way its shares add up to 1, or to 0 if it lies further
    from every centre than `reach`: the logs say nothing about such a point.
    """

    shift: np.ndarray
    projection: np.ndarray
    centres: np.ndarray
    reach: float
    blur: float  # The share of the points' variance that lies within cells.
    neighbours: int

    @classmethod
    def fit(cls, points: np.ndarray, most: int, most_exact: int, neighbours: int) -> Self:
        """An exact partition if that needs at most `most_exact` cells, and else `most` soft ones."""
        rng = np.random.default_rng(0)
        shift = points.mean(axis=0, dtype=np.float64)
        spread = points.std(axis=0, dtype=np.float64)
        # A rare category would lie many standard deviations from all others.
        one_hot = ((points == 0) | (points == 1)).all(axis=0)
        scale = 1 / np.where(one_hot | (spread == 0), 1.0, spread)
        width = len(scale)
        mixing = np.eye(width) if width <= MAX_WIDTH else rng.normal(0, MAX_WIDTH**-0.5, (width, MAX_WIDTH))
        projection = scale[:, None] * mixing
        placed = np.concatenate([(part - shift) @ projection for part in _chunks(points)])

        _, distinct = np.unique((placed @ rng.normal(size=placed.shape[1])).round(7), return_index=True)
        if len(distinct) <= most_exact:
            centres, _ = _spread_out(placed[distinct], most_exact, rng)
            return cls(shift, projection, centres, SAME, 0.0, 1)
        centres, distances = _spread_out(placed[rng.permutation(len(placed))[: 40 * most]], most, rng)
        blur = distances.sum() / max(len(distances) - len(centres), 1) / placed.var(axis=0).sum()
        return cls(shift, projection, centres, 4 * float(distances.max()) + SAME, float(blur), neighbours)

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def exact(self) -> bool:
        return self.reach == SAME

    def coarser(self) -> Self:
        """The same points in half as many cells."""
        return replace(self, centres=self.centres[: (len(self) + 1) // 2], reach=2 * self.reach)

    def shares(self, points: np.ndarray) -> sparse.csr_array:
        """Each point's share in each cell, [points, cells]."""
        count = min(self.neighbours, len(self))
        cells, shares = zip(*(self._nearest(part, count) for part in _chunks(points)), strict=True)
        rows = np.arange(len(points) + 1) * count
        arrays = np.concatenate(shares).ravel(), np.concatenate(cells).ravel(), rows
        return sparse.csr_array(arrays, shape=(len(points), len(self)))

    def _nearest(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        placed = (points - self.shift) @ self.projection
        distances = placed @ (-2 * self.centres.T)
        distances += (self.centres**2).sum(axis=1)
        cells = np.argpartition(distances, count - 1, axis=1)[:, :count]
        near = np.take_along_axis(distances, cells, axis=1) + (placed**2).sum(axis=1, keepdims=True)
        closest, furthest = near.min(axis=1, keepdims=True), near.max(axis=1, keepdims=True)
        # The bandwidth follows the spacing of the centres, and a share has faded when its cell drops out.
        shares = np.exp(-4 * (near - closest) / np.maximum(furthest, SAME))
        return cells, shares / shares.sum(axis=1, keepdims=True) * (closest <= self.reach)


def _chunks(points: np.ndarray) -> list[np.ndarray]:
    rows = max(1, min(CHUNK, CHUNK * 1024 // points.shape[1]))
    return [points[start : start + rows] for start in range(0, len(points), rows)]


def _spread_out(points: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centres by k-means++ seeding, and each point's squared distance from the nearest."""
    lengths = (points**2).sum(axis=1)
    chosen: list[int] = []
    distances = np.full(len(points), np.inf)
    index = 0
    while len(chosen) < most:
        chosen.append(index)
        np.minimum(distances, lengths + lengths[index] - 2 * (points @ points[index]), out=distances)
        distances[distances < SAME] = 0
        running = np.cumsum(distances)
        if running[-1] == 0:
            break
        index = int(np.searchsorted(running, rng.random() * running[-1], side="right"))
    return points[chosen], distances
