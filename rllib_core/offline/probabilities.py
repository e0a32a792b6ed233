"""Whether a log's action probabilities can be believed. A constant one is often a placeholder."""

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.offline.inference import Extent
from policyline.rllib_core.policy.spaces import leaves


def why_placeholder(logp: float, space: spaces.Space, extents: dict[str, Extent], rows: int, rllib: bool) -> str | None:
    """Why no policy can have given `logp` to every logged action, if none can."""
    if logp == 0:
        return "all are 1, which RLlib also records for epsilon-greedy actions" if rllib else None
    if all(leaf.continuous for leaf in leaves(space, "action")) and not is_uniform(logp, space, extents, rows):
        return f"every density is {np.exp(logp):.4g}, which no policy with these actions has"
    return None


def is_uniform(logp: float, space: spaces.Space, extents: dict[str, Extent], rows: int) -> bool:
    """Whether a constant density is that of a uniform draw from a box round the logged actions."""
    parts = leaves(space, "action")
    widths = np.concatenate([extents[leaf.name].high - extents[leaf.name].low for leaf in parts])
    if not all(leaf.continuous for leaf in parts) or widths.min() <= 0:
        return False
    # The range of n uniform draws falls short of the box's side by about 2 / n.
    log_mass = logp + np.log(widths).sum()
    return bool(-0.05 - (4 * len(widths) + 12) / rows <= log_mass <= 0.05)
