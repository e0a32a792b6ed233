"""Microseconds for SB3's `predict` on one CartPole observation, with a 64 × 64 policy."""

import json
import timeit

import numpy as np
import torch
from stable_baselines3 import PPO

torch.set_num_threads(1)
model, obs = PPO("MlpPolicy", "CartPole-v1"), np.zeros(4, np.float32)
seconds = np.median(timeit.repeat(lambda: model.predict(obs, deterministic=True), number=1000, repeat=9))
print(json.dumps({"microseconds": seconds * 1000}))
