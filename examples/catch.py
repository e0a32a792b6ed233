"""A small image task: move the paddle under the falling ball. Random play catches one in eight."""

import gymnasium
import numpy as np

SIZE = 8


class Catch(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, self.np_random.integers(SIZE), SIZE // 2
        return self.picture(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + action, 0), SIZE - 1)
        self.row += 1
        landed = self.row == SIZE - 1
        return self.picture(), float(landed and self.paddle == self.column), landed, False, {}

    def picture(self):
        image = np.zeros((SIZE, SIZE, 3), np.uint8)
        image[self.row, self.column, 0] = image[-1, self.paddle, 1] = 255
        return image
