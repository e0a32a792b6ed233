"""Made-up experience of the right shape, for the dry run that precedes any real batch."""

import numpy as np
import torch

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.ops.conversion import to_tensors
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import Leaf

_DISTINCT_ROWS = 61


def _random(leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
    shape = (_DISTINCT_ROWS, *leaf.shape)
    low, high = (np.clip(bound.astype(float), -1e9, 1e9) for bound in leaf.bounds)
    values = rng.standard_normal(shape) if leaf.continuous else rng.uniform(low, high + 1, shape) // 1
    return np.clip(values, low, high).astype(leaf.dtype)


@torch.no_grad()
def example_rollout(policy: Policy, length: int, width: int) -> Rollout:
    """What a sampler would give, with random observations so that every weight gets a gradient."""
    rng = stream(0, "example")
    rows = SampleBatch(to_tensors({leaf.name: _random(leaf, rng) for leaf in policy.obs_leaves}))
    state = torch.zeros(_DISTINCT_ROWS, policy.state_size) if policy.memory else None
    rows.update(policy(rows, state, to_tensors(policy.draw_noise(rng, _DISTINCT_ROWS))))
    rows["reward"] = to_tensors(rng.standard_normal(_DISTINCT_ROWS, np.float32))
    steps = rows.take(torch.arange(length * width).view(length, width) % _DISTINCT_ROWS)
    time = torch.arange(length).unsqueeze(1).expand(length, width)
    steps.update(first=time == 0, end=time == length - 1, valid=time >= 0, terminated=time < 0, truncated=time < 0)
    return Rollout(steps, steps.under("obs").map(lambda column: column[0]))
