"""The steady rate of whole training by LeanRL's recipe: `leanrl_training.py SPEC_JSON DEVICE SECONDS`."""

import json
import sys
import time
from itertools import count, islice

import gymnasium
import numpy as np
import torch
from leanrl_recipe import PPO, SAC

spec, device, seconds = json.loads(sys.argv[1]), sys.argv[2], float(sys.argv[3])
settings, width = spec["algorithm"], spec["env"]["num_envs"]
torch.set_float32_matmul_precision("high")
if spec["env"].get("backend") == "envpool":
    import envpool

    envs = envpool.make_gymnasium(spec["env"]["id"], num_envs=width)
    spaces = envs.observation_space.shape, envs.action_space
else:
    envs = gymnasium.make_vec(spec["env"]["id"], width, "sync")
    spaces = envs.single_observation_space.shape, envs.single_action_space


def tensor(array):
    return torch.as_tensor(array if array.dtype == np.uint8 else array.astype(np.float32), device=device)


def step(action):
    obs, reward, terminated, truncated, _ = envs.step(action.cpu().numpy())
    return tensor(obs), *tensor(np.stack([reward, terminated, terminated | truncated]))


def advantages(*columns):
    """On the host, since a loop this long would take minutes to compile."""
    (reward, done, value, last), running, found = (column.cpu().numpy() for column in columns), 0, []
    for t in reversed(range(len(reward))):
        running = reward[t] - value[t] + 0.99 * (1 - done[t]) * (last + 0.95 * running)
        last = value[t]
        found.append(running)
    return tensor(np.stack(found[::-1]))


def ppo(obs):
    agent = PPO(*spaces, spec["network"]["hidden"], device)
    while True:
        rows = []
        for _ in range(settings["rollout_length"]):
            action, logp, _, value = agent.act(obs)
            following, reward, _, done = step(action)
            rows.append((obs, action.clone(), logp.clone(), value.clone(), reward, done))
            obs = following
        *columns, value, reward, done = map(torch.stack, zip(*rows, strict=True))
        advantage = advantages(reward, done, value, agent.act(obs)[-1])
        columns = [column.flatten(0, 1) for column in (*columns, advantage, advantage + value)]
        agent.learn(columns, settings["minibatch_size"], settings["epochs"])
        yield settings["rollout_length"] * width


def sac(obs):
    """One environment, and one update for each of its steps."""
    agent, replay = SAC(*spaces, spec["network"]["hidden"], device), None
    for number in count():
        action = agent.act(obs)
        following, reward, terminated, _ = step(action)
        row = obs, action, reward, terminated, following
        replay = replay or [part.new_zeros(settings["capacity"], *part.shape[1:]) for part in row]
        for column, part in zip(replay, row, strict=True):
            column[number % len(column)] = part[0]
        index = torch.randint(min(number + 1, settings["capacity"]), (settings["minibatch_size"],), device=device)
        agent.update.on_rows(replay, index)
        obs = following
        yield 1


iterations = {"ppo": ppo, "sac": sac}[settings["kind"]](tensor(envs.reset()[0]))
list(islice(iterations, 5))  # These compile, and record the graphs.
began, steps = time.perf_counter(), 0
while time.perf_counter() - began < seconds:
    steps += next(iterations)
torch.get_device_module(device).synchronize()
print(json.dumps({"rate": steps / (time.perf_counter() - began)}))
