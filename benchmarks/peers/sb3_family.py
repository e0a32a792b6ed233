"""Stable-Baselines3, sb3-contrib or SBX on one workload: `sb3_family.py PEER SPEC_JSON THREADS SECONDS`."""

import json
import os
import sys
import time

peer, spec, threads, seconds = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
if threads == 1 and peer == "sbx":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # XLA sizes its thread pool by the affinity.

import torch  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

library = __import__({"sb3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "sbx": "sbx"}[peer])
torch.set_num_threads(threads)
settings, network = spec["algorithm"], spec["network"]
env = make_vec_env(spec["env"]["id"], spec["env"]["num_envs"], seed=0)
shared = {"batch_size": settings["minibatch_size"], "policy_kwargs": {"net_arch": network["hidden"]}, "seed": 0}
if settings["kind"] == "ppo":
    shared |= {"n_steps": settings["rollout_length"], "n_epochs": settings["epochs"]}
    if network.get("memory"):
        one_lstm = {"lstm_hidden_size": network["memory_size"], "shared_lstm": True, "enable_critic_lstm": False}
        shared["policy_kwargs"] |= one_lstm
        model = library.RecurrentPPO("MlpLstmPolicy", env, **shared)
    else:
        model = library.PPO("MlpPolicy", env, **shared)
else:
    shared |= {"train_freq": settings["rollout_length"], "gradient_steps": settings["updates"]}
    shared |= {"buffer_size": settings["capacity"], "learning_starts": 0}
    if settings["kind"] == "dqn":
        epsilon = settings["exploration"]["amount"]
        shared |= {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}
    model = getattr(library, settings["kind"].upper())("MlpPolicy", env, **shared)


class Clock(BaseCallback):
    """Times whole iterations, after three that absorb compiling."""

    def __init__(self):
        super().__init__()
        self.marks = []

    def _on_rollout_start(self):
        self.marks.append((time.perf_counter(), self.model.num_timesteps))

    def _on_step(self):
        return len(self.marks) < 6 or self.marks[-1][0] - self.marks[3][0] < seconds


clock = Clock()
model.learn(spec["total_steps"] * 10, clock)
(began, first), (ended, last) = clock.marks[3], clock.marks[-1]
print(json.dumps({"steps_per_second": (last - first) / (ended - began)}))
