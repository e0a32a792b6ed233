"""A tiny environment that misbehaves on request, and specs that train on it in a moment."""

import json
import shutil
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

ITERATION_STEPS = 32
ROUND_STEPS = 2 * ITERATION_STEPS


class Troubled(gym.Env):
    """Pays 1 for naming the sign of its observation. Files in `folder` switch its faults on."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, folder=".", fault_at=None):
        self.folder, self.fault_at, self.steps = Path(folder), fault_at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self._draw(), {}

    def step(self, action):
        self.steps += 1
        self.left -= 1
        reward = float(action == (self.observation[0] > 0))
        if (self.folder / "slow").exists():
            time.sleep(0.01)
        if self.fault_at is not None and self.steps >= self.fault_at:
            if (self.folder / "nan").exists():
                reward = float("nan")
            if (self.folder / "raise-once").exists():
                (self.folder / "raise-once").unlink()
                raise ConnectionError("the simulator hung up")
            if (self.folder / "raise").exists():
                raise ConnectionError("the simulator hung up")
        return self._draw(), reward, self.left == 0, False, {}

    def _draw(self):
        self.observation = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.observation


if "Troubled-v0" not in gym.registry:
    gym.register("Troubled-v0", Troubled)


def online_spec(folder, name, rounds=2, fault_at=None, **settings):
    """Writes a spec into `folder`, with this module beside it as a user's own would be."""
    shutil.copy(__file__, folder)
    kwargs = {"folder": str(folder), "fault_at": fault_at}
    spec = {
        "total_steps": rounds * ROUND_STEPS,
        "env": {"id": "troubled:Troubled-v0", "num_envs": 2, "kwargs": kwargs},
        "algorithm": {
            "kind": "ppo",
            "rollout_length": 16,
            "minibatch_size": 32,
            "epochs": 4,
            "learning_rate": 0.03,
        },
        "round": {"iterations": 2},
    }
    return _write(folder, name, spec | settings)


def offline_spec(folder, name, **settings):
    (folder / "logs").mkdir()
    write_log(folder / "logs" / "first.csv", seed=0)
    spec = {
        "total_steps": 200,
        "data": {"path": "logs", "one_step": True},
        "algorithm": {"kind": "bc"},
        "round": {"iterations": 2},
    }
    return _write(folder, name, spec | settings)


def write_log(path, seed):
    rng = np.random.default_rng(seed)
    rows = zip(rng.uniform(-1, 1, 200), rng.integers(2, size=200), strict=True)
    lines = [f"{obs},{action},{float(action == (obs > 0))},{np.log(0.5)}" for obs, action in rows]
    path.write_text("\n".join(["obs,action,reward,action_logp", *lines]))


def _write(folder, name, spec):
    path = folder / "spec.yaml"
    path.write_text(json.dumps({"name": name, "network": {"hidden": [8]}, "evaluation": {"episodes": 50}} | spec))
    return path
