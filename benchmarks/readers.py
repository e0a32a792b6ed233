"""Reading, checking and ordering logs, beside the usual way of only parsing the same files."""

import pandas as pd
from launch import command_seconds
from logs import WRITERS, written
from minari.dataset.minari_storage import MinariStorage
from samples import OURS, comparison, in_turns, timed

from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset

SIZES = (10_000, 500_000)
PANDAS = {
    "Parquet": pd.read_parquet,
    "CSV": pd.read_csv,
    "JSON Lines": lambda file: pd.read_json(file, lines=True),
    "RLlib": pd.read_parquet,
}


def _with_minari(folder):
    storage = MinariStorage.read(folder / "data")
    return list(storage.get_episodes(range(storage.total_episodes)))


def measure(scratch, passes):
    logs = {f"{kind}, {rows:,} rows": (kind, written(scratch, kind, rows)) for kind in WRITERS for rows in SIZES}

    def each(read, kinds):
        return {case: timed(lambda log=log: read(*log), 0.1) for case, log in logs.items() if log[0] in kinds}

    def ours():
        times = each(lambda _, folder: open_dataset(DataConfig(path=folder)).read(0), WRITERS)
        for rows in SIZES:
            wall = command_seconds(scratch / "home", "inspect", written(scratch, "CSV", rows))
            times[f"`policyline inspect`, CSV, {rows:,} rows"] = wall
        return times

    contenders = {
        OURS: ours,
        "pandas": lambda: each(lambda kind, folder: PANDAS[kind](next(folder.iterdir())), PANDAS),
        "Minari": lambda: each(lambda _, folder: _with_minari(folder), ["Minari"]),
    }
    return in_turns(passes, contenders)


render = comparison
