"""What more samplers and policy lag gain, and whether memory stays flat. It needs two idle cores."""

import argparse
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.training.spec import RoundConfig
from policyline.rllib_core.training.spec_file import load_spec, parse_spec
from policyline.rllib_core.training.trainer import Trainer

HERE = Path(__file__).resolve().parent


class Costly(gymnasium.Wrapper):
    """CartPole, with a wait and some arithmetic in each step."""

    def __init__(self, wait=0.0, work=0):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.wait, self.numbers = wait, np.linspace(0, 1, work)

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        np.cos(self.numbers, out=self.numbers)
        return self.env.step(action)


def measure(env, algorithm, samplers, iterations):
    """Steps a second and each stage's seconds an iteration, over the round after a warm-up."""
    settings = {
        "name": "scaling",
        "folder": str(HERE),
        "total_steps": 10**9,
        "env": {"id": "scaling:Costly", "num_envs": 8, "kwargs": env},
        "algorithm": {"kind": "appo", "rollout_length": 64, **algorithm},
        "resources": {"device": "cpu", "samplers": samplers, "threads": 1, "mode": "traced"},
        "round": {"iterations": 1},
        "evaluation": {"validations": 0},
    }
    with Trainer(parse_spec(settings)) as trainer:
        trainer.start()
        trainer.run_round()
        steps, seconds, began = trainer.steps, trainer.seconds, time.perf_counter()
        trainer.spec = trainer.spec.model_copy(update={"round": RoundConfig(iterations=iterations, seconds=3600)})
        trainer.run_round()
        rate = (trainer.steps - steps) / (time.perf_counter() - began)
        return rate, {stage: (trainer.seconds[stage] - seconds[stage]) / iterations for stage in ("sample", "learn")}


def samplers(scale):
    one, eight = (
        measure({"wait": 0.005}, {"lag": 0, "epochs": 1}, count, max(round(iterations * scale), 1))[0]
        for count, iterations in ((1, 3), (8, 20))
    )
    print(f"An env that waits 5 ms: 1 sampler {one:,.0f} steps/s, 8 samplers {eight:,.0f}: {eight / one:.2f}x")


def lag(scale):
    env, epochs, iterations = {"work": 30_000}, 40, max(round(40 * scale), 2)
    for _ in range(2):
        seconds = measure(env, {"lag": 0, "epochs": epochs}, 1, max(iterations // 5, 1))[1]
        epochs = max(round(epochs * seconds["sample"] / seconds["learn"]), 1)
    (serial, seconds), (overlapped, _) = (measure(env, {"lag": k, "epochs": epochs}, 1, iterations) for k in (0, 1))
    print(
        f"Sampling for {1000 * seconds['sample']:.0f} ms and learning for {1000 * seconds['learn']:.0f} ms: "
        f"lag 0 {serial:,.0f} steps/s, lag 1 {overlapped:,.0f}: {overlapped / serial:.2f}x"
    )


def megabytes():
    """Of this process and Ray's, counting shared pages once where the system can tell."""
    usage = [one.memory_full_info() for one in (psutil.Process(), *psutil.Process().children(recursive=True))]
    return sum(getattr(one, "pss", one.uss) for one in usage) / 1e6


def memory(scale):
    path = HERE.parent / "examples" / "cartpole_appo.yaml"
    usual = round(load_spec(path, []).total_steps * scale)
    spec = load_spec(path, [f"total_steps={10 * usual}", "round.iterations=20"])
    with Trainer(spec) as trainer:
        trainer.start()
        used = []
        for tenth in range(1, 11):
            while trainer.steps < tenth * usual:
                trainer.run_round()
            used.append(megabytes())
    print(
        f"Memory of all processes: {used[0]:,.0f} MB after {usual:,} steps, {used[-1]:,.0f} MB after ten times that: "
        f"{used[-1] / used[0]:.3f}x (by tenths: {' '.join(f'{one:.0f}' for one in used)})"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (samplers, lag, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of each run")
    arguments = parser.parse_args()
    with connected([Path(__file__)]):
        for name in arguments.only:
            parts[name](arguments.scale)
