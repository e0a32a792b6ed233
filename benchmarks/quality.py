"""Greedy returns of example specs over seeds 0 to 2, which tuning did not use: `quality.py acrobot hopper …`."""

import statistics
import sys
from pathlib import Path

from policyline.rllib_core import Trainer, load_spec
from policyline.rllib_core.sampling.episodes import play

ROOT = Path(__file__).resolve().parents[1]
EPISODES, EVALUATION_SEED = 100, 1234


def final_return(example, seed, overrides=()):
    """What the run would ship, on episodes that neither training nor validation saw."""
    spec = load_spec(ROOT / f"examples/{example}.yaml", [f"seed={seed}", *overrides])
    with Trainer(spec, ROOT / ".policyline/cache") as trainer:
        policy = trainer.run()["default"].policy
    return play({"default": policy}, spec.env, EPISODES, EVALUATION_SEED + seed)["default"].returns().mean()


if __name__ == "__main__":
    overrides = [argument for argument in sys.argv[1:] if "=" in argument]
    for example in (argument for argument in sys.argv[1:] if "=" not in argument):
        returns = [final_return(example, seed, overrides) for seed in range(3)]
        print(
            f"| {example} | {statistics.median(returns):,.2f} | {', '.join(f'{one:,.2f}' for one in returns)} |",
            flush=True,
        )
