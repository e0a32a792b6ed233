"""Environments whose observations count their steps."""

import gymnasium
import numpy as np


class Counter(gymnasium.Env):
    """Observes 0, 1, ... `length` and pays 1 a step. `spoil` is NaN at its step `at`, over all episodes."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, truncate=False, spoil=None, at=None):
        self.length, self.truncate, self.spoil, self.at, self.steps = length, truncate, spoil, at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        self.steps += 1
        values = {"obs": self.count, "reward": 1.0} | ({self.spoil: np.nan} if self.steps == self.at else {})
        done = self.count == self.length
        return np.float32([values["obs"]]), values["reward"], done and not self.truncate, done and self.truncate, {}


class Drifting(gymnasium.Env):
    """Pays for naming the side of its centre that an observation is on."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.centre = 0.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.normal()
        return np.float32([self.centre + self.offset]), {}

    def step(self, action):
        self.centre += 0.1
        return np.float32([self.centre]), float(action == (self.offset > 0)), True, False, {}


class Doubled(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


class Wordy(Counter):
    observation_space = gymnasium.spaces.Dict(note=gymnasium.spaces.Text(5))
