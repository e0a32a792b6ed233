"""RLlib's PPO or APPO on a workload, all in one process: `rllib_training.py RLlib SPEC_JSON THREADS SECONDS`.

It is timed at one thread and at `THREADS`, and gives the better.
"""

import json
import sys
import time

from loopback_ray import start_ray

start_ray()

import torch  # noqa: E402
from ray.rllib.algorithms.appo import APPOConfig  # noqa: E402
from ray.rllib.algorithms.ppo import PPOConfig  # noqa: E402
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv  # noqa: E402
from ray.tune import register_env  # noqa: E402

spec, threads, seconds = json.loads(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
settings, envs = spec["algorithm"], spec["env"]["num_envs"]
if settings["kind"] == "appo":
    config = APPOConfig().training(circular_buffer_iterations_per_batch=1).reporting(min_time_s_per_iteration=0.5)
else:
    config = PPOConfig().training(minibatch_size=settings["minibatch_size"], num_epochs=settings["epochs"])
if "policies" in spec:
    from signals import Signals

    register_env(spec["env"]["id"], lambda _: ParallelPettingZooEnv(Signals()))
    from ray.rllib.connectors.env_to_module import FlattenObservations

    config.multi_agent(policies=set(spec["policies"]), policy_mapping_fn=lambda agent, *_, **__: agent)
    config.env_runners(env_to_module_connector=lambda *_: FlattenObservations(multi_agent=True))
algorithm = (
    config.environment(spec["env"]["id"])
    .env_runners(num_env_runners=0, num_envs_per_env_runner=envs, rollout_fragment_length=settings["rollout_length"])
    .learners(num_learners=0)
    .training(train_batch_size_per_learner=envs * settings["rollout_length"], use_kl_loss=False, grad_clip=0.5)
    .rl_module(model_config={"fcnet_hiddens": spec["network"]["hidden"], "vf_share_layers": False})
    .build_algo()
)
rates, last = [], algorithm.train()["num_env_steps_sampled_lifetime"]
for count in {1, threads}:
    torch.set_num_threads(count)
    first, began = last, time.perf_counter()
    while time.perf_counter() - began < seconds:
        last = algorithm.train()["num_env_steps_sampled_lifetime"]
    rates.append((last - first) / (time.perf_counter() - began))
print(json.dumps({"rate": max(rates)}))
algorithm.stop()
