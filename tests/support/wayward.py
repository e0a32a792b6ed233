"""An environment that stalls, hangs, raises or kills its process when a file in `folder` says so."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

from policyline.rllib_core.training.spec_file import parse_spec


class Wayward(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, folder, jitter=0.0):
        self.folder, self.jitter = Path(folder), jitter

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        time.sleep(random.uniform(0, self.jitter))
        if self._told("stall"):
            time.sleep(1)
        if self._told("hang"):
            time.sleep(3600)
        if self._told("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._told("raise"):
            raise ConnectionError("the simulator hung up")
        reward = float("nan") if self._told("nan") else float(action == (self.obs[0] > 0))
        return self._draw(), reward, bool(self.np_random.random() < 0.2), False, {}

    def close(self):
        (self.folder / f"closed-{os.getpid()}").touch()

    def _draw(self):
        self.obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.obs

    def _told(self, fault):
        """A file named after a fault sets it off once, and one named `<fault>-always` every time."""
        with suppress(FileNotFoundError):
            (self.folder / fault).unlink()
            return True
        return (self.folder / f"{fault}-always").exists()


ITERATION_STEPS = 24


def wayward_spec(folder, *overrides):
    """Three rounds of two iterations."""
    settings = {
        "name": "wayward",
        "total_steps": 6 * ITERATION_STEPS,
        "env": {"id": "wayward:Wayward", "kwargs": {"folder": str(folder)}, "num_envs": 6},
        "algorithm": {"kind": "ppo", "rollout_length": 4, "minibatch_size": 12, "epochs": 2},
        "network": {"hidden": [8]},
        "resources": {"device": "cpu"},
        "round": {"iterations": 2},
        "evaluation": {"validations": 0},
    }
    return parse_spec(settings, overrides)
