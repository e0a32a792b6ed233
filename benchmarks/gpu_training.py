"""Whole training on a GPU beside LeanRL's recipe, with LeanRL's settings, and how bfloat16 learns beside float32.

On Pong policyline's CNN runs in bfloat16, its default, and the recipe's in TF32.
`--device cpu` only checks that the script runs, on tiny sizes and without compiling.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from launch import HERE, run_json, train
from quality import SEEDS, final_return
from samples import OURS, comparison, in_turns, number
from workloads import ppo, replay

PEER_SECONDS = 5
SPECS = {
    "PPO, HalfCheetah": ppo("HalfCheetah-v5", 1, 2048, 64, 10, 40_960).spec,
    "SAC, HalfCheetah": replay("sac", "HalfCheetah-v5", 1, 1, 256, 1, 5_000, [256, 256]).spec,
    "PPO, Pong on EnvPool": ppo("Pong-v5", 8, 128, 256, 4, 51_200, network={"hidden": []}).spec,
}
SPECS["PPO, Pong on EnvPool"]["env"]["backend"] = "envpool"


def _on(device, spec):
    if device == "cuda":
        return spec | {"resources": spec["resources"] | {"device": device}}
    tiny = spec["algorithm"] | {"rollout_length": min(spec["algorithm"]["rollout_length"], 4), "minibatch_size": 4}
    return spec | {"algorithm": tiny, "total_steps": 64, "resources": {"device": device}}


def speeds(device, home, passes):
    specs = {f"One step of {name}": _on(device, spec) for name, spec in SPECS.items()}

    def recipe(spec):
        return run_json([sys.executable, HERE / "peers/leanrl_training.py", json.dumps(spec), device, PEER_SECONDS])

    def each(measure):
        return lambda: {case: 1 / measure(spec)["rate"] for case, spec in specs.items()}

    return in_turns(passes, {OURS: each(lambda spec: train(spec, home)), "LeanRL's recipe": each(recipe)})


def returns(device, home, precision):
    overrides = [f"resources.device={device}", f"network.precision={precision}"]
    if device == "cpu":
        return [final_return("catch", 0, home, *overrides, "total_steps=100")]
    return [final_return("catch", seed, home, *overrides) for seed in SEEDS]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        print(comparison(speeds(options.device, Path(home), options.passes)), flush=True)
        for precision in ("bfloat16", "float32"):
            print(f"Catch in {precision}:", "; ".join(map(number, returns(options.device, Path(home), precision))))
