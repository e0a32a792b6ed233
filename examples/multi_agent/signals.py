"""A signalling game as a PettingZoo parallel environment. Two agents must agree on what their words mean."""

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

CARDS, WORDS, TURNS = 3, 5, 10


class Signals(ParallelEnv):
    """The speaker sees a card and says a word. A step later the listener hears it and guesses the card.

    Both earn 1 for a right guess, so random play returns 10 / 3 and perfect play 10.
    """

    def __init__(self, render_mode=None):
        self.metadata, self.render_mode = {"name": "signals", "render_modes": []}, render_mode
        self.possible_agents = ["speaker", "listener"]
        self.observation_spaces = {"speaker": Discrete(CARDS), "listener": Discrete(WORDS + 1)}
        self.action_spaces = {"speaker": Discrete(WORDS), "listener": Discrete(CARDS)}
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.turn = list(self.possible_agents), 0
        self.cards = self.rng.integers(CARDS, size=TURNS + 2)
        silence = WORDS
        return {"speaker": self.cards[0], "listener": silence}, self._for_both({})

    def step(self, actions):
        right = self.turn > 0 and actions["listener"] == self.cards[self.turn - 1]
        self.turn += 1
        over = self.turn > TURNS
        if over:
            self.agents = []
        observations = {"speaker": self.cards[self.turn], "listener": actions["speaker"]}
        return observations, *map(self._for_both, (float(right), over, False, {}))

    def _for_both(self, value):
        return dict.fromkeys(self.possible_agents, value)
