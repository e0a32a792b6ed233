"""What more samplers and policy lag gain, and whether memory stays flat. It needs two idle cores."""

import time

import psutil
from launch import HERE
from samples import number, ratio, table

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.training.spec import RoundConfig
from policyline.rllib_core.training.spec_file import load_spec, parse_spec
from policyline.rllib_core.training.trainer import Trainer


def _rate(env, algorithm, samplers, iterations):
    """Steps a second and each stage's seconds an iteration, over the round after a warm-up."""
    settings = {
        "name": "scaling",
        "folder": str(HERE),
        "total_steps": 10**9,
        "env": {"id": "envs:Costly", "num_envs": 8, "kwargs": env},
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


def _samplers():
    one, eight = (_rate({"wait": 0.005}, {"lag": 0, "epochs": 1}, *run)[0] for run in ((1, 2), (8, 12)))
    return [eight, one]


def _lag():
    """The epochs are chosen so that sampling and learning take equally long."""
    env, epochs = {"work": 30_000}, 40
    for _ in range(2):
        seconds = _rate(env, {"lag": 0, "epochs": epochs}, 1, 5)[1]
        epochs = max(round(epochs * seconds["sample"] / seconds["learn"]), 1)
    return [_rate(env, {"lag": lag, "epochs": epochs}, 1, 25)[0] for lag in (1, 0)]


def _megabytes():
    """Of this process and Ray's, counting shared pages once where the system can tell."""
    usage = [one.memory_full_info() for one in (psutil.Process(), *psutil.Process().children(recursive=True))]
    return sum(getattr(one, "pss", one.uss) for one in usage) / 1e6


def _memory():
    with Trainer(
        load_spec(HERE.parent / "examples/cartpole_appo.yaml", ["total_steps=1e6", "round.iterations=20"])
    ) as trainer:
        trainer.start()
        while trainer.steps < 100_000:
            trainer.run_round()
        early = _megabytes()
        trainer.run()
        return [_megabytes(), early]


CASES = {
    "Steps/s of 8 samplers against 1, on an environment that waits 5 ms a step": _samplers,
    "Steps/s at lag 1 against lag 0, when sampling and learning take equally long": _lag,
    "MB of all processes after 1,000,000 steps against 100,000 (APPO, 2 samplers)": _memory,
}


def measure(scratch, passes):
    with connected([HERE / "envs.py"]):
        return {name: case() for name, case in CASES.items()}


def render(results):
    rows = [[name, f"{number(new)} against {number(old)}", ratio(new / old)] for name, (new, old) in results.items()]
    return table(["Case", "One run each", "Ratio"], rows)
