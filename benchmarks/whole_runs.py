"""Short runs from the command to its exit, with the same settings for all: does the speed reach a return sooner?"""

import json
import math
import shutil
from statistics import median

from launch import run_peer, train
from mlflow import MlflowClient
from plots import learning_curves
from samples import OURS, duration, number, table
from workloads import ppo, replay

_CARTPOLE = {"gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3, "normalize_rewards": False}
TASKS = {
    "PPO, CartPole": (ppo("CartPole-v1", 8, 32, 256, 20, 51_200, **_CARTPOLE), 450),
    "SAC, Pendulum": (replay("sac", "Pendulum-v1", 1, 8, 128, 8, 6_400, [64, 64], learning_rate=1e-3), -300),
}


def _ours(spec, home):
    result = train(spec, home)
    history = MlflowClient(f"sqlite:///{home}/mlflow.db").get_metric_history(result["run_id"], "episode/return")
    return result | {"curve": sorted((point.timestamp / 1000, point.value) for point in history)}


def measure(scratch, passes, *names):
    results = {}
    for index, name in enumerate(names or TASKS):
        workload, home = TASKS[name][0], scratch / f"whole-{index}"
        shutil.rmtree(home, ignore_errors=True)
        spec = workload.spec | {"resources": {}}
        results[name] = {"cold": train(spec, home)["wall"], "runs": {who: [] for who in (OURS, *workload.peers)}}
        for seed in range(passes):
            seeded = spec | {"seed": seed}
            for who, runs in results[name]["runs"].items():
                run = _ours(seeded, home) if who == OURS else run_peer("sb3_training", who, json.dumps(seeded))
                runs.append({"wall": run["wall"], "curve": [(at - run["began"], mean) for at, mean in run["curve"]]})
    return results


def render(results):
    rows = []
    for name, result in results.items():
        workload, target = TASKS[name]
        for who, runs in result["runs"].items():
            times = [next((at for at, mean in run["curve"] if mean >= target), math.inf) for run in runs]
            reached = duration(times).replace("inf", "never") if median(times) < math.inf else "never"
            task = f"{name}, {workload.spec['total_steps']:,} steps; target {target}" if who == OURS else ""
            cold = f"{number(result['cold'])} s" if who == OURS else ""
            rows.append([task, who, reached, duration([run["wall"] for run in runs]), cold])
    return table(["Task", "", "To the target", "Whole command", "In an empty home"], rows)


def plot(results):
    def curves(name):
        return {who: [run["curve"] for run in runs] for who, runs in results[name]["runs"].items()}

    return learning_curves({name: (TASKS[name][1], curves(name)) for name in results})
