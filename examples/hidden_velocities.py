"""CartPole with only its position and angle in view, so that a policy has to remember."""

import gymnasium


class HideVelocities(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation):
        return observation[::2]
