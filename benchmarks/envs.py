"""Plain Python environments with no vector form, for policyline and the peers alike."""

import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Stock(gymnasium.Env):
    """Order for a shop whose demand follows the week. The observation is a Dict."""

    observation_space = Dict(shelf=Box(0, np.inf, (1,)), on_order=Box(0, np.inf, (3,)), weekday=Discrete(7))
    action_space = Discrete(6)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.shelf, self.on_order = 0, 10, [0, 0, 0]
        return self.observe(), {}

    def step(self, action):
        self.on_order.append(2 * int(action))
        self.shelf += self.on_order.pop(0)
        sold = min(self.shelf, self.np_random.poisson(3 + self.day % 7))
        self.shelf -= sold
        self.day += 1
        return self.observe(), sold - 0.1 * self.shelf, False, self.day == 100, {}

    def observe(self):
        return {"shelf": np.float32([self.shelf]), "on_order": np.float32(self.on_order), "weekday": self.day % 7}


class Drift(gymnasium.Env):
    """Steer a point to a goal against the wind."""

    observation_space, action_space = Box(-np.inf, np.inf, (6,)), Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.speed = 0, np.zeros(2)
        self.gap, self.wind = self.np_random.uniform(-1, 1, (2, 2))
        return self.observe(), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.02 * action + 0.005 * self.wind
        self.gap = self.gap - self.speed
        self.steps += 1
        distance = float(np.linalg.norm(self.gap))
        return self.observe(), -distance, distance < 0.05, self.steps == 150, {}

    def observe(self):
        return np.concatenate([self.gap, self.speed, self.wind], dtype=np.float32)


class Frames(gymnasium.Env):
    """Observations of Atari's size at almost no cost. Name the half that holds the bright square."""

    observation_space, action_space = Box(0, 255, (4, 84, 84), np.uint8), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward = float(action == (self.column >= 38))
        self.steps += 1
        return self.draw(), reward, False, self.steps == 200, {}

    def draw(self):
        row, self.column = self.np_random.integers(76, size=2)
        frames = np.zeros((4, 84, 84), np.uint8)
        frames[:, row : row + 8, self.column : self.column + 8] = 255
        return frames


class Costly(gymnasium.Wrapper):
    """CartPole, with a wait and some arithmetic in each step."""

    def __init__(self, wait=0.0, work=0):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.wait, self.numbers = wait, np.linspace(0, 1, work)

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        np.cos(self.numbers, out=self.numbers)
        return self.env.step(action)


for kind in (Stock, Drift, Frames):
    gymnasium.register(f"{kind.__name__}-v0", kind)
