"""Metrics on their way to MLflow. They are written to disk first, so that no outage or crash loses one."""

import json
import math
import re
import time
from collections.abc import Mapping
from pathlib import Path

from mlflow.entities import Metric

from policyline.tasks.tracking.store import client

BATCH_SIZE = 1000  # MLflow's limit.


def mlflow_key(name: str) -> str:
    """`name` without the characters, path forms and length that MLflow refuses in a key."""
    parts = (re.sub(r"[^\w.\- ]|^\.+", "_", part) or "_" for part in name[:200].split("/"))
    return "/".join(parts)


class MetricSpool:
    """One thread appends, and another sends."""

    def __init__(self, run_id: str, folder: Path) -> None:
        self._run_id = run_id
        self._path = folder / "metrics-v1.jsonl"
        # A new process sends the whole file again, which is safe: MLflow drops identical points.
        self._sent = 0
        with self._path.open("ab+") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)  # A killed writer may have left half a line.

    def append(self, values: Mapping[str, float], step: int) -> None:
        """Values that are not finite, such as the mean of no episodes, are left out."""
        finite = {key: float(value) for key, value in values.items() if math.isfinite(value)}
        with self._path.open("a") as file:
            file.write(json.dumps([int(time.time() * 1000), int(step), finite]) + "\n")

    def send(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._sent)
            lines = [line for line in file if line.endswith(b"\n")]
        batch: list[Metric] = []
        size = 0
        for number, line in enumerate(lines, 1):
            timestamp, step, values = json.loads(line)
            batch += [Metric(mlflow_key(key), value, timestamp, step) for key, value in values.items()]
            size += len(line)
            if len(batch) >= BATCH_SIZE or number == len(lines):
                client().log_batch(self._run_id, metrics=batch)
                self._sent += size
                batch, size = [], 0
