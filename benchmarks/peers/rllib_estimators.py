"""Seconds for RLlib's four estimators on logs in memory: `rllib_estimators.py LOG.npz …`.

They need a policy of its old stack. The Q-model makes one pass over the rows, its default, and serves both estimators
that use one.
"""

import json
import sys
import time

import loopback_ray  # noqa: F401 (its settings must precede Ray's import)
import numpy as np
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.ppo import PPOConfig, PPOTorchPolicy
from ray.rllib.offline import estimators
from ray.rllib.policy.sample_batch import SampleBatch

NAMES = {"eps_id": "episode_id", "obs": "obs", "new_obs": "next_obs", "actions": "action", "rewards": "reward"}
NAMES |= {"terminateds": "terminated", "truncateds": "truncated"}

config = PPOConfig().api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
config = config.training(model={"fcnet_hiddens": [64, 64]})
policy = PPOTorchPolicy(Box(-np.inf, np.inf, (4,)), Discrete(2), config.to_dict())
seconds = {}
for path in sys.argv[1:]:
    log = np.load(path)
    batch = SampleBatch({theirs: log[ours] for theirs, ours in NAMES.items()}, action_prob=np.exp(log["action_logp"]))
    began = time.perf_counter()
    direct, robust = estimators.DirectMethod(policy, 0.99), estimators.DoublyRobust(policy, 0.99)
    direct.train(batch)
    robust.model = direct.model
    sampling = estimators.ImportanceSampling(policy, 0.99), estimators.WeightedImportanceSampling(policy, 0.99)
    for estimator in (*sampling, direct, robust):
        estimator.estimate(batch)
    seconds[len(batch)] = time.perf_counter() - began
print(json.dumps(seconds))
