"""Seconds for SB3's `predict` and for its ONNX export, at the better of one thread and all."""

import json
import os
import tempfile
import warnings

import numpy as np
import torch
from samples import timed
from stable_baselines3 import PPO


class Greedy(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, obs):
        return self.policy(obs, deterministic=True)[0]


def best(call):
    call()
    return min(torch.set_num_threads(threads) or timed(call, 0.3) for threads in {1, os.cpu_count()})


warnings.simplefilter("ignore")
seconds = {}
for name, policy, env, rows in (("MLP", "MlpPolicy", "CartPole-v1", 1000), ("CNN", "CnnPolicy", "envs:Frames-v0", 64)):
    model = PPO(policy, env, n_steps=64)
    obs = np.zeros((rows, *model.observation_space.shape), model.observation_space.dtype)
    for batch in (obs[:1], obs):
        seconds[f"{name} {len(batch)}"] = best(
            lambda model=model, batch=batch: model.predict(batch, deterministic=True)
        )
    with tempfile.NamedTemporaryFile() as file:
        graph, inputs = Greedy(model.policy), (torch.from_numpy(obs[:2]),)
        seconds[f"{name} export"] = best(lambda g=graph, i=inputs: torch.onnx.export(g, i, file.name, dynamo=False))
print(json.dumps(seconds))
