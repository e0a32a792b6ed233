"""A policy's loss and value on logs, beside RLlib's offline evaluator and its estimators."""

import numpy as np
from launch import command_seconds, run_peer
from logs import SPACES, columns, written
from samples import OURS, comparison, in_turns, timed

from policyline.rllib_core import TrainablePolicy
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.loss import mean_loss
from policyline.rllib_core.evaluation.off_policy import value_on_logs
from policyline.rllib_core.evaluation.survey import survey
from policyline.rllib_core.evaluation.target import Target
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset

SIZES, LOSS_ROWS = (10_000, 100_000), 200_000
FROM_FILES, AGAIN = f"Loss on {LOSS_ROWS:,} rows, from the files", "The same again, from memory"


def _estimates(rows):
    return f"IS, WIS, FQE and DR on {rows:,} rows"


def measure(scratch, passes):
    policy = TrainablePolicy(*SPACES, "bc", {"hidden": [64, 64]})
    policy.save(scratch / "policy")
    for rows in SIZES:
        np.savez(scratch / f"{rows}.npz", **columns(rows))

    def opened(*log):
        return open_dataset(DataConfig(path=written(scratch, *log)), *SPACES)

    def loss(dataset):
        return mean_loss(policy.algorithm, dataset, EvaluationConfig())

    def ours():
        held = opened("RLlib", LOSS_ROWS)
        times = {FROM_FILES: timed(lambda: loss(opened("RLlib", LOSS_ROWS))), AGAIN: timed(lambda: loss(held))}
        written(scratch, "RLlib", 1_000_000, 5)
        times["Loss on 5,000,000 rows, from the files"] = timed(lambda: loss(opened("RLlib", 1_000_000, 5)))
        for rows in SIZES:
            held, target = opened("Parquet", rows), Target.of(policy.algorithm, explore=True)
            times[_estimates(rows)] = timed(
                lambda held=held, target=target: value_on_logs(target, held, survey(held), 0.99)
            )
        logs = written(scratch, "Parquet", SIZES[-1])
        wall = command_seconds(scratch / "home", "evaluate", scratch / "policy", "--data", logs)
        return times | {f"`policyline evaluate` on {SIZES[-1]:,} rows": wall}

    def rllib():
        losses = run_peer("rllib_loss", written(scratch, "RLlib", LOSS_ROWS), LOSS_ROWS)
        found = run_peer("rllib_estimators", *(scratch / f"{rows}.npz" for rows in SIZES))
        return {FROM_FILES: losses["first"], AGAIN: losses["second"]} | {
            _estimates(rows): found[str(rows)] for rows in SIZES
        }

    return in_turns(passes, {OURS: ours, "RLlib": rllib})


render = comparison
