"""A PettingZoo environment that follows a script, with agents that join and leave."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv

STAYS = {"red_0": (0, 6), "red_1": (0, 2), "blue": (3, 5)}
"""The steps in which each agent acts. `red_1` terminates, `blue` just vanishes, and `red_0` runs out of time."""


class Arena(ParallelEnv):
    """An agent observes the clock, and earns what the clock showed plus 1."""

    def __init__(self, stays=None, possible=tuple(STAYS)):
        self.stays, self.possible_agents = stays or STAYS, list(possible)

    def observation_space(self, agent):
        clock = Box(0, 100, (1,))
        return clock if agent.startswith("red") else Dict(clock=clock, action_mask=MultiBinary(3))

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if agent.startswith("red") else Discrete(3)

    def reset(self, seed=None, options=None):
        self.clock = 0
        self._admit()
        return self._observe(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert actions.get("blue") != 1, "a masked action was taken"
        self.clock += 1
        self._admit()
        gone = set(actions) - set(self.agents)
        rewards = dict.fromkeys(actions, float(self.clock))
        flags = ({agent: agent in gone and agent == name for agent in actions} for name in ("red_1", "red_0"))
        return self._observe({*actions, *self.agents}), rewards, *flags, {}

    def _admit(self):
        self.agents = [agent for agent, (start, stop) in self.stays.items() if start <= self.clock < stop]

    def _observe(self, agents):
        clock = np.float32([self.clock])
        masked = {"clock": clock, "action_mask": np.int8([1, 0, 1])}
        return {agent: clock if agent.startswith("red") else masked for agent in agents}
