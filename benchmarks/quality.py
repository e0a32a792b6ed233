"""Greedy returns of the example specs over seeds 0 to 2, which tuning did not use."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

from launch import HERE
from samples import number, table

from policyline.rllib_core import Trainer, load_spec
from policyline.rllib_core.sampling.episodes import play

EPISODES, EVALUATION_SEED, SEEDS = 100, 1234, range(3)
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


def _spec(example, overrides=()):
    return load_spec(HERE.parent / f"examples/{example}.yaml", overrides)


def final_return(example, seed, overrides=(), cache=None):
    """What the run would ship, on episodes that neither training nor validation saw."""
    spec = _spec(example, [f"seed={seed}", "resources.threads=1", "resources.env_processes=0", *overrides])
    with Trainer(spec, cache) as trainer:
        policy = trainer.run()["default"].policy
    return float(play({"default": policy}, spec.env, EPISODES, EVALUATION_SEED + seed)["default"].returns().mean())


def measure(scratch, passes, *names):
    """Nothing is timed, so each core trains one seed."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = {
            name: [pool.submit(final_return, name, seed, (), scratch / "home/cache") for seed in SEEDS]
            for name in names or EXAMPLES
        }
        return {name: [job.result() for job in own] for name, own in jobs.items()}


def render(results):
    rows = []
    for name, zoo in ((name, zoo) for name, zoo in EXAMPLES.items() if name in results):
        spec, returns = _spec(name), results[name]
        task = [f"`{name}`", spec.algorithm.kind.upper(), f"{spec.total_steps:,}"]
        rows.append([*task, number(median(returns)), "; ".join(map(number, returns)), number(zoo) if zoo else ""])
    return table(["Example", "Algorithm", "Steps", "Median", "Seeds 0, 1, 2", "SB3 Zoo"], rows)
