"""Works out spaces from the values in a log, for use without an environment."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.offline.keys import hash_text
from policyline.rllib_core.offline.mapping import under
from policyline.rllib_core.policy.spaces import MASK, Categories

MAX_CHOICES = 10_000
MAX_STATES = 1_000


@dataclass
class Extent:
    """The values that one column takes."""

    low: Any = np.inf
    high: Any = -np.inf
    whole: bool = True
    bytes: bool = True
    labels: set[str] = field(default_factory=set)

    def add(self, name: str, values: np.ndarray) -> None:
        if values.dtype.kind == "S":
            distinct = values[np.unique(hash_text(values), return_index=True)[1]]
            self.labels |= {label.decode() for label in distinct[: MAX_CHOICES + 2] if label}
            if len(self.labels) > MAX_CHOICES:
                raise InputError(f"{name} has more than {MAX_CHOICES:,} different labels; leave it out")
            return
        self.bytes &= values.dtype == np.uint8
        if values.ndim > 1 and "obs" in name.partition(".")[0]:
            return  # Observed vectors get unbounded boxes, so their values need no pass.
        values = values.reshape(len(values), -1).astype(np.float64)
        values[~np.isfinite(values)] = np.nan
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        self.whole = self.whole and not (np.abs(values - np.rint(values)) > 0).any()


def infer_space(root: str, samples: Columns, extents: dict[str, Extent], normalized: bool) -> spaces.Space:
    """The space of the columns under `root`, from one row of each and the values that they take."""
    tree: dict[str, Any] = {}
    for name in sorted(under(root, samples)):
        *path, last = name.split(".")
        node = tree
        for key in path:
            node = node.setdefault(key, {})
            if not isinstance(node, dict):
                raise InputError(f"{name} is inside {key}, which is a column of its own; rename one")
        node[last] = _infer_leaf(name, samples[name], extents[name], normalized)

    def build(node: Any) -> spaces.Space:
        return spaces.Dict({key: build(node[key]) for key in node}) if isinstance(node, dict) else node

    return build(tree[root])


def _infer_leaf(name: str, sample: np.ndarray, extent: Extent, normalized: bool) -> spaces.Space:
    shape = sample.shape[1:]
    if sample.dtype.kind == "S":
        return Categories(sorted(extent.labels) or ["?"])
    if name == MASK:
        return spaces.MultiBinary(sample.size)
    # A column with no finite value gets a stand-in range, and its rows are reported later.
    low, high = (np.nan_to_num(bound, posinf=0, neginf=0) for bound in (extent.low, extent.high))
    count = high - low + 1
    if name.startswith("obs"):
        if name == "obs" and not shape and extent.whole and count[0] <= MAX_STATES:
            return spaces.Discrete(int(count[0]), start=int(low[0]))
        if extent.bytes:
            return spaces.Box(0, 255, shape or (1,), np.uint8)
        return spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)
    if extent.whole:
        if count.max() > MAX_CHOICES:
            raise InputError(
                f"{name} holds whole numbers that span more than {MAX_CHOICES:,} choices; "
                "list it in data.categories, or give data.action_space"
            )
        if sample.size == 1:
            return spaces.Discrete(int(count[0]), start=int(low[0]))
        return spaces.MultiDiscrete(count.reshape(shape), start=low.astype(np.int64).reshape(shape))
    if normalized:
        return spaces.Box(-1, 1, shape or (1,), np.float32)
    # Rounding outwards to two digits lets other logs of the same system fit too.
    grid = 10 ** (np.floor(np.log10(np.where(high > low, high - low, 1))) - 1)
    low, high = np.floor(low / grid + 1e-5) * grid, np.ceil(high / grid - 1e-5) * grid
    high = np.maximum(high, low + grid)
    return spaces.Box(*(bound.astype(np.float32).reshape(shape or (1,)) for bound in (low, high)))
