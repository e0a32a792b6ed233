"""The loader beside plain copies to the GPU, and the PPO update beside LeanRL's recipe.

`--device cpu` only checks that the script runs, on tiny sizes and without compiling.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from peers.leanrl_recipe import PPO

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.learning.host import HostSetup, LearnerHost
from policyline.rllib_core.learning.learner import LearnerSetup
from policyline.rllib_core.learning.loader import Loader
from policyline.rllib_core.learning.rehearsal import example_rollout
from policyline.rllib_core.policy.networks import NetworkConfig

OBSERVATIONS = {"MLP": Box(-10, 10, (17,)), "CNN": Box(0, 255, (4, 84, 84), np.uint8)}
ACTIONS = 6


def seconds(work, device):
    """The median of several runs after a warm-up."""
    times = []
    for _ in range(12 if device == "cuda" else 3):
        began = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:])


def prepare(network, batch, minibatches, epochs, device, precision="bfloat16"):
    """A learner, and a rollout for it as an in-process sampler leaves one: in pinned memory."""
    config = parse_algorithm({"kind": "ppo", "minibatch_size": batch, "epochs": epochs})
    blueprint = Blueprint(config, NetworkConfig(precision=precision), OBSERVATIONS[network], Discrete(ACTIONS))
    length = min(batch * minibatches // 2, 128)
    rollout = example_rollout(blueprint.build().policy, length, batch * minibatches // length)
    rollout = rollout.map(lambda column: column.contiguous())
    if device == "cuda":
        rollout = Rollout(rollout.steps.map(torch.Tensor.pin_memory), rollout.final)
    learner = LearnerSetup(0, 10**9, "compiled" if device == "cuda" else "eager")
    return LearnerHost(HostSetup({"policy": blueprint}, {"policy": rollout}, learner, device, slots=2)), rollout


def loading(device, batch):
    host, rollout = prepare("CNN", batch, 4, 4, device)
    pinned = rollout.steps["obs"]
    pageable, target = (
        torch.empty(pinned.shape, dtype=pinned.dtype).copy_(pinned),
        torch.empty_like(pinned, device=device),
    )
    unpinned = Rollout(SampleBatch(rollout.steps, obs=pageable), rollout.final)
    loader = Loader(torch.device(device), 1, 1 << 62)
    works = {
        "a pinned copy": (pinned.nbytes, lambda: target.copy_(pinned, non_blocking=True)),
        "a pageable copy": (pinned.nbytes, lambda: target.copy_(pageable)),
        "the loader": (rollout.nbytes, lambda: loader.load(0, [rollout])),
        "the loader, from pageable memory": (rollout.nbytes, lambda: loader.load(0, [unpinned])),
    }
    rates = {name: size / seconds(work, device) / 1e9 for name, (size, work) in works.items()}
    print(f"Loading {rollout.nbytes / 1e6:.0f} MB of 84x84x4 uint8")
    for name, rate in rates.items():
        ratios = f"{rate / rates['a pinned copy']:.0%} of pinned, {rate / rates['a pageable copy']:.1f}x pageable"
        print(f"  {name}: {rate:.1f} GB/s ({ratios})")

    def load(iteration):
        host.load(iteration, {"policy": [rollout]})

    def in_turn():
        load(0)
        host.learn(0, 0, 1)

    with ThreadPoolExecutor(1) as thread:

        def overlapped():
            for iteration in (0, 1):
                following = thread.submit(load, 1 - iteration)
                host.learn(iteration, 0, 1)
                following.result()

        serial, alone = seconds(in_turn, device), seconds(lambda: load(0), device)
        together = seconds(overlapped, device) / 2
    print(
        f"  an iteration: {1000 * serial:.1f} ms in turn, of which {1000 * alone:.1f} ms loading; "
        f"{1000 * together:.1f} ms overlapped, which hides {(serial - together) / alone:.0%} of the loading"
    )


def updating(device, network, batch, minibatches, epochs):
    """Both sides gather their minibatches from rows on the device. Neither's time includes advantages."""
    torch.compiler.reset()
    updates, ours = minibatches * epochs, {}
    for precision in ("bfloat16", "float32") if network == "CNN" else ("float32",):
        host, rollout = prepare(network, batch, minibatches, epochs, device, precision)
        learner, loaded = host.learners["policy"], host.loaders["policy"].load(0, [rollout])
        with torch.no_grad():
            plan = learner.feed.plan(loaded, np.random.default_rng(0), 0, 1)
            label = f"{precision}, {learner.step.mode}"
            ours[label] = seconds(lambda learner=learner, plan=plan: learner._run(plan, 0), device) / updates
    torch.set_float32_matmul_precision("high" if network == "CNN" else "highest")
    recipe, rows = PPO(OBSERVATIONS[network].shape, Discrete(ACTIONS), [64, 64], device), rollout.rows().to(device)
    columns = [rows[name] for name in ("obs", "action", "action_logp", "reward", "reward")]
    theirs = seconds(lambda: recipe.learn(columns, batch, epochs), device) / updates
    torch.set_float32_matmul_precision("highest")
    print(
        f"{network}, batch {batch:,}: the recipe ({'TF32' if network == 'CNN' else 'float32'}) {1e6 * theirs:,.0f} us"
    )
    for label, own in ours.items():
        print(f"  policyline ({label}) {1e6 * own:,.0f} us: {theirs / own:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cpu":
        print("A trial on the CPU: these figures mean nothing.")
        batch, cases = 4, [("MLP", 8, 2, 1), ("CNN", 4, 2, 1)]
    elif torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. float32 convolutions use TF32.")
        batch, cases = 2048, [("MLP", 64, 32, 10), ("CNN", 256, 8, 8), ("CNN", 2048, 4, 4)]
    else:
        parser.error("torch finds no GPU; --device cpu checks that the script runs")
    loading(device, batch)
    for case in cases:
        updating(device, *case)
