"""RLlib's PPO on one workload, all in one process: `rllib_ppo.py PEER SPEC_JSON THREADS SECONDS`."""

import json
import sys
import time

from loopback_ray import start_ray

start_ray()

import torch  # noqa: E402
from ray.rllib.algorithms.ppo import PPOConfig  # noqa: E402

spec, threads, seconds = json.loads(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
settings, envs = spec["algorithm"], spec["env"]["num_envs"]
batch = envs * settings["rollout_length"]
algorithm = (
    PPOConfig()
    .environment(spec["env"]["id"])
    .env_runners(num_env_runners=0, num_envs_per_env_runner=envs, rollout_fragment_length=settings["rollout_length"])
    .training(train_batch_size_per_learner=batch, minibatch_size=settings["minibatch_size"])
    .training(num_epochs=settings["epochs"], use_kl_loss=False, grad_clip=0.5)
    .rl_module(model_config={"fcnet_hiddens": spec["network"]["hidden"], "vf_share_layers": False})
    .build_algo()
)
torch.set_num_threads(threads)
first = last = algorithm.train()["num_env_steps_sampled_lifetime"]
began = time.perf_counter()
while time.perf_counter() - began < seconds:
    last = algorithm.train()["num_env_steps_sampled_lifetime"]
print(json.dumps({"steps_per_second": (last - first) / (time.perf_counter() - began)}))
