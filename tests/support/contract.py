"""The spaces and algorithms that every part of the product must handle, and an environment for any of them."""

import copy

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.policy.networks import NetworkConfig

VECTOR = Box(-np.inf, np.inf, (3,))
SPACES = {
    "discrete": (VECTOR, Discrete(3)),
    "box": (Box(900, 1100, (2, 2), np.float64), Box(np.float32([300, -1]), np.float32([500, 0]))),
    "offset": (MultiDiscrete([2, 3], start=[5, -2]), Discrete(3, start=-1)),
    "multi_discrete": (Discrete(3, start=-1), MultiDiscrete([2, 3], start=[5, -2])),
    "binary": (MultiBinary((2, 2)), MultiBinary(3)),
    "integers": (Box(-5, 5, (), np.int32), Box(2, 6, (2,), np.uint8)),
    "unbounded": (Box(0, 1, (2,), bool), Box(-np.inf, np.inf, (2, 1))),
    "masked": (Dict(x=VECTOR, action_mask=MultiBinary(5)), Discrete(5)),
    "image": (Dict(img=Box(0, 255, (8, 8, 3), np.uint8), a=VECTOR, b=VECTOR, mode=Discrete(4)), Discrete(2)),
    "frames": (Box(0, 255, (2, 38, 38), np.uint8), Box(-2, 2, (1,))),
    "floats": (Tuple([VECTOR, Discrete(2)]), Dict(b=Box(0, 1, ()), a=Tuple([Box(-1, 3, (2,), np.float64)]))),
    "mixed": (Dict(t=Tuple([VECTOR, MultiBinary(2)])), Tuple([Box(-1, 1, (2,)), Dict(k=Discrete(3, start=1))])),
}
ONE_CHOICE = ["discrete", "offset", "masked", "image"]
BOUNDED = ["box", "frames", "floats"]
SUPPORTED = {
    **{kind: list(SPACES) for kind in ("ppo", "appo", "bc", "iql")},
    **{"dqn": ONE_CHOICE, "cql": ONE_CHOICE, "sac": BOUNDED},
}
RECURRENT = [("ppo", "masked", "lstm"), ("appo", "box", "gru"), ("bc", "mixed", "lstm")]
CASES = [(kind, space, None) for kind, names in SUPPORTED.items() for space in names] + RECURRENT
"""(algorithm, key of SPACES, memory)"""


def build(kind, space, memory=None, seed=0, **settings):
    network = NetworkConfig(hidden=(8,), memory=memory, memory_size=4, sequence_length=4)
    return Blueprint(parse_algorithm({"kind": kind, **settings}), network, *SPACES[space]).build(seed)


class SpaceEnv(gymnasium.Env):
    """Random observations, and episodes that end both ways. It fails on an action that is not allowed."""

    def __init__(self, space):
        self.observation_space, self.action_space = (copy.deepcopy(side) for side in SPACES[space])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(_as_declared(self.action_space, action)), action
        if isinstance(self.obs, dict) and "action_mask" in self.obs:
            assert self.obs["action_mask"][action], "a masked action was taken"
        self.steps += 1
        return self._observe(), self.np_random.normal(), bool(self.np_random.random() < 0.1), self.steps == 7, {}

    def _observe(self):
        self.obs = self.observation_space.sample()
        if isinstance(self.obs, dict) and "action_mask" in self.obs:
            self.obs["action_mask"][self.np_random.integers(5)] = 1
        return self.obs


def _as_declared(space, action):
    # Gymnasium warns about, but accepts, a NumPy scalar for a Box of shape ().
    if isinstance(space, Dict):
        return {key: _as_declared(space[key], value) for key, value in action.items()}
    return np.asarray(action) if isinstance(space, Box) else action
