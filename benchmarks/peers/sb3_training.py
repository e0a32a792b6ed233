"""Stable-Baselines3, sb3-contrib or SBX on a workload: `sb3_training.py PEER SPEC_JSON [THREADS SECONDS]`.

With the last two it gives the steady rate. Without, it trains to the end on one thread, and gives the
learning curve.
"""

import json
import os
import sys
import time

peer, spec, steady = sys.argv[1], json.loads(sys.argv[2]), len(sys.argv) > 3
threads, seconds = (int(sys.argv[3]), float(sys.argv[4])) if steady else (1, None)
if steady and threads == 1 and peer == "SBX":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # XLA sizes its thread pool by the affinity.

import numpy as np  # noqa: E402
import torch  # noqa: E402
from gymnasium.spaces import Dict  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

library = __import__({"SB3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "SBX": "sbx"}[peer])
torch.set_num_threads(threads)
settings, network, seed = spec["algorithm"], spec["network"], spec.get("seed", 0)
env = make_vec_env(spec["env"]["id"], spec["env"]["num_envs"], seed=seed)
space, layers = env.observation_space, {"net_arch": network["hidden"]}
policy = "MultiInputPolicy" if isinstance(space, Dict) else "CnnPolicy" if len(space.shape) == 3 else "MlpPolicy"
options = {name: settings[name] for name in ("gamma", "gae_lambda", "learning_rate") if name in settings}
options |= {"batch_size": settings["minibatch_size"], "policy_kwargs": layers, "seed": seed}
kind = settings["kind"].upper()
if kind == "PPO":
    options |= {"n_steps": settings["rollout_length"], "n_epochs": settings["epochs"]}
else:
    options |= {"train_freq": settings["rollout_length"], "gradient_steps": settings["updates"]}
    options |= {"buffer_size": settings["capacity"], "learning_starts": 0}
if kind == "DQN":
    options |= dict.fromkeys(("exploration_initial_eps", "exploration_final_eps"), settings["exploration"]["amount"])
if policy == "CnnPolicy":
    layers["share_features_extractor"] = True
if "memory" in network:
    kind, policy = "RecurrentPPO", "MlpLstmPolicy"
    layers |= {"lstm_hidden_size": network["memory_size"], "shared_lstm": True, "enable_critic_lstm": False}
model = getattr(library, kind)(policy, env, **options)


class Clock(BaseCallback):
    """Times whole iterations, after two that absorb compiling."""

    def __init__(self):
        super().__init__()
        self.marks = []

    def _on_rollout_start(self):
        self.marks.append((time.perf_counter(), self.model.num_timesteps))

    def _on_step(self):
        return len(self.marks) < 5 or self.marks[-1][0] - self.marks[2][0] < seconds


class Curve(BaseCallback):
    """The mean return of the episodes that end in each half second, as policyline logs it."""

    def __init__(self):
        super().__init__()
        self.points, self.returns, self.due = [], [], 0

    def _on_step(self):
        self.returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        if self.returns and (now := time.time()) >= self.due:
            self.points.append((now, float(np.mean(self.returns))))
            self.returns, self.due = [], now + 0.5
        return True


if steady:
    model.learn(10**9, clock := Clock())
    (began, first), (ended, last) = clock.marks[2], clock.marks[-1]
    print(json.dumps({"rate": (last - first) / (ended - began)}))
else:
    model.learn(spec["total_steps"], curve := Curve())
    print(json.dumps({"curve": curve.points}))
