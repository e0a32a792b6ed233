"""Logged data: loss evaluation beside RLlib's, its cost at ten times the rows, and updates beside d3rlpy's."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peer_venvs import run_json, run_peer
from training import train

from policyline.rllib_core import TrainablePolicy
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.loss import mean_loss
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset

MILLION, LENGTH = 1_000_000, 100
NETWORK = {"hidden": [64, 64]}


def write_logs(folder, rows, files=1, continuous=False):
    """Random CartPole-shaped episodes in RLlib's columnar Parquet, which both sides read."""
    folder.mkdir(exist_ok=True)
    for number in range(files):
        rng = np.random.default_rng(number)
        obs = rng.uniform(-0.2, 0.2, (rows + 1, 4)).astype(np.float32)
        index = np.arange(rows)
        columns = {
            "eps_id": (number * rows + index) // LENGTH,
            "obs": pa.FixedSizeListArray.from_arrays(obs[:-1].ravel(), 4),
            "new_obs": pa.FixedSizeListArray.from_arrays(obs[1:].ravel(), 4),
            "actions": rng.uniform(-1, 1, rows) if continuous else rng.integers(2, size=rows),
            "rewards": rng.random(rows),
            "terminateds": index % LENGTH == LENGTH - 1,
            "truncateds": index < 0,
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", row_group_size=100_000)
    return folder


def evaluate_loss(folder):
    """From the files to the loss: reading, checking and sorting included."""
    env = gymnasium.make("CartPole-v1")
    policy = TrainablePolicy(env.observation_space, env.action_space, "bc", NETWORK)
    began = time.perf_counter()
    dataset = open_dataset(DataConfig(path=folder), env.observation_space, env.action_space)
    mean_loss(policy.algorithm, dataset, EvaluationConfig())
    print(json.dumps({"rows_per_second": dataset.rows / (time.perf_counter() - began)}))


def compare_loss(scratch):
    folder = write_logs(scratch / "large", MILLION)
    small = run_json([sys.executable, __file__, "--loss-of", folder])
    peer = run_peer("rllib", "rllib_offline.py", folder, MILLION)
    peer, again = peer["rows_per_second"], peer["from_memory"]
    large = run_json([sys.executable, __file__, "--loss-of", write_logs(folder, MILLION, files=10)])
    rate = small["rows_per_second"]
    print(f"Loss on 1M rows: {rate:,.0f} rows/s; RLlib {peer:,.0f}; {rate / peer:.0f}×")
    print(f"RLlib's second pass, from memory: {again:,.0f} rows/s")
    ratio = rate / large["rows_per_second"]
    print(f"Loss on 10M rows: {ratio:.2f}× the time a row; peak memory {large['peak_megabytes']:,.0f} MB", flush=True)


def compare_updates(scratch):
    for kind in ("bc", "cql", "iql"):
        data = {"path": str(write_logs(scratch / kind, 100_000, continuous=kind == "iql")), "held_out": 0}
        spec = {"name": kind, "data": data, "algorithm": kind, "network": NETWORK, "total_steps": 5000}
        own = train(spec, scratch)["steps_per_second"]
        peer = max(run_peer("d3rlpy", "d3rlpy_updates.py", kind, n)["updates_per_second"] for n in {1, os.cpu_count()})
        print(f"{kind}: {own:,.0f} updates/s; d3rlpy {peer:,.0f}; {own / peer:.1f}×", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["loss", "updates"])
    parser.add_argument("--loss-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.loss_of:
        sys.exit(evaluate_loss(options.loss_of))
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            {"loss": compare_loss, "updates": compare_updates}[part](Path(scratch))
