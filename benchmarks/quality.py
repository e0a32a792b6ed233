"""Greedy returns of the example specs over seeds 0 to 2, which tuning did not use."""

import os
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from launch import HERE, train_file
from samples import number, table

from policyline.rllib_core import load_spec

EPISODES, SEEDS = 100, range(3)
EXAMPLES = {
    "acrobot": -73.5,
    "lunar_lander": 242,
    "pendulum": -172,
    "half_cheetah": 5819,
    "hopper": 2410,
    "acrobot_dqn": -76.6,
    "pendulum_sac": -157,
    "defaults/inverted_pendulum": None,
    "defaults/inverted_pendulum_sac": None,
    "defaults/lunar_lander_dqn": None,
}
"""Each with the return that the RL Baselines3 Zoo publishes for one run of that algorithm at that budget."""


def _path(example):
    return HERE.parent / f"examples/{example}.yaml"


def final_return(example, seed, home, *overrides):
    """What `policyline train` reports of the policy that it ships, on episodes that no training or validation saw."""
    own = [f"name={example.replace('/', '-')}-{seed}", f"seed={seed}", f"evaluation.episodes={EPISODES}"]
    one_core = ["resources.threads=1", "resources.env_processes=0"]
    return train_file(_path(example), home, *own, *one_core, *overrides)["mean_return"]


def measure(scratch, passes, *names):
    """Nothing is timed, so each core trains one seed."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {
            name: [pool.submit(final_return, name, seed, scratch / "home") for seed in SEEDS]
            for name in names or EXAMPLES
        }
        return {name: [job.result() for job in own] for name, own in jobs.items()}


def render(results):
    rows = []
    for name, zoo in ((name, zoo) for name, zoo in EXAMPLES.items() if name in results):
        spec, returns = load_spec(_path(name)), results[name]
        task = [f"`{name}`", spec.algorithm.kind.upper(), f"{spec.total_steps:,}"]
        rows.append([*task, number(median(returns)), "; ".join(map(number, returns)), number(zoo) if zoo else ""])
    return table(["Example", "Algorithm", "Steps", "Median", "Seeds 0, 1, 2", "SB3 Zoo"], rows)
