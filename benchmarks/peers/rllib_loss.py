"""Seconds for RLlib's offline loss evaluation of a BC policy: `rllib_loss.py PARQUET ROWS`.

RLlib reads and converts the files while it builds, so the first pass is timed from there. The second is from memory.
"""

import json
import sys
import time

from loopback_ray import start_ray

start_ray(num_cpus=4)  # Its readers and mappers reserve whole CPUs, and wait for ever if there are too few.

import gymnasium  # noqa: E402
from ray.rllib.algorithms.bc import BCConfig  # noqa: E402

BATCH = 4096
BATCHES = int(sys.argv[2]) // BATCH
env = gymnasium.make("CartPole-v1")
began = time.perf_counter()
algorithm = (
    BCConfig()
    .environment(observation_space=env.observation_space, action_space=env.action_space)
    .offline_data(input_=[sys.argv[1]], input_compress_columns=[], map_batches_kwargs={"concurrency": 2})
    .offline_data(dataset_num_iters_per_learner=1)
    .evaluation(offline_evaluation_interval=1, offline_eval_batch_size_per_runner=BATCH)
    .evaluation(dataset_num_iters_per_offline_eval_runner=BATCHES)
    .rl_module(model_config={"fcnet_hiddens": [64, 64]})
    .build_algo()
)
seconds = {}
for name in ("first", "second"):
    algorithm.evaluate_offline()
    seconds[name], began = time.perf_counter() - began, time.perf_counter()
print(json.dumps(seconds))
