"""Made-up logs of CartPole's shape, in each format that policyline reads."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium.spaces import Box, Discrete

from policyline.rllib_core.offline.writer import write_episodes

LENGTH = 100
SPACES = Box(-np.inf, np.inf, (4,)), Discrete(2)


def columns(rows, seed=0, continuous=False):
    rng, index = np.random.default_rng(seed), np.arange(rows)
    obs = rng.uniform(-0.2, 0.2, (rows + 1, 4)).astype(np.float32)
    return {
        "episode_id": (seed * rows + index) // LENGTH,
        "step": index % LENGTH,
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "action": rng.uniform(-1, 1, rows) if continuous else rng.integers(2, size=rows),
        "action_logp": np.full(rows, np.log(0.5), np.float32),
        "reward": rng.random(rows, np.float32),
        "terminated": index % LENGTH == LENGTH - 1,
        "truncated": index < 0,
    }


def _frame(log):
    flat = {f"{name}_{k}": log[name][:, k] for name in ("obs", "next_obs") for k in range(4)}
    return pd.DataFrame({name: column for name, column in log.items() if column.ndim == 1} | flat)


def _rllib(log, path):
    names = {"eps_id": "episode_id", "actions": "action", "rewards": "reward"}
    names |= {"terminateds": "terminated", "truncateds": "truncated"}
    vectors = {"obs": log["obs"], "new_obs": log["next_obs"]}
    lists = {name: pa.FixedSizeListArray.from_arrays(column.ravel(), 4) for name, column in vectors.items()}
    table = pa.table({theirs: log[ours] for theirs, ours in names.items()} | lists)
    pq.write_table(table, path.with_suffix(".parquet"), row_group_size=100_000)


def _minari(log, path):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    names = {"actions": "action", "rewards": "reward", "terminations": "terminated", "truncations": "truncated"}
    storage = MinariStorage.new(path.parent / "data", *SPACES, data_format="hdf5")
    storage.update_episodes(
        EpisodeBuffer(
            observations=np.concatenate(
                [log["obs"][start : start + LENGTH], log["next_obs"][start + LENGTH - 1, None]]
            ),
            **{theirs: log[ours][start : start + LENGTH] for theirs, ours in names.items()},
        )
        for start in range(0, len(log["step"]), LENGTH)
    )


WRITERS = {
    "Parquet": lambda log, path: write_episodes(log, path.parent, *SPACES),
    "CSV": lambda log, path: _frame(log).to_csv(path.with_suffix(".csv"), index=False),
    "JSON Lines": lambda log, path: _frame(log).to_json(path.with_suffix(".jsonl"), orient="records", lines=True),
    "RLlib": _rllib,
    "Minari": _minari,
}


def written(scratch, kind, rows, files=1, continuous=False):
    """The folder of such a log, which is written once."""
    folder = scratch / f"{kind}-{rows}-{files}-{continuous}".replace(" ", "")
    if not folder.exists():
        folder.mkdir()
        for number in range(files):
            WRITERS[kind](columns(rows, number, continuous), folder / str(number))
    return folder
