"""Small logs for the tests of logged data, and ways to save them."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset


def steps(lengths=(3, 1, 5), seed=0):
    """One dict a step. Episode `i` is called `ep<i>`, and every one terminates."""
    rng = np.random.default_rng(seed)
    rows = []
    for episode, length in enumerate(lengths):
        observations = rng.normal(size=(length + 1, 2)).round(4).tolist()
        for step in range(length):
            rows.append(
                {
                    "episode_id": f"ep{episode}",
                    "step": step,
                    "obs": observations[step],
                    "action": len(rows) % 3,
                    "reward": len(rows) / 4,
                    "next_obs": observations[step + 1],
                    "terminated": step == length - 1,
                    "truncated": False,
                    "action_logp": -round(rng.uniform(0.1, 2), 4),
                }
            )
    return rows


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def save(rows, path, **options):
    """Saves rows in the format that the name of `path` calls for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n", **options)
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load(path, observation=None, action=None, **settings):
    return open_dataset(DataConfig(path=str(path), **settings), observation, action)


def episode(dataset, name):
    """The columns of one episode of a small dataset."""
    episodes = dataset.read(0)
    return episodes.select(episodes.ids == name.encode()).columns


def kinds(dataset):
    return {problem.kind for problem in dataset.problems}
