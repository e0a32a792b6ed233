"""One training run for each model at a time, and what happens to runs that died holding that slot.

Within a home folder the slot is a file lock, which the system frees the moment its holder dies. Runs from
other homes are known by the heartbeat on their MLflow run.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout
from mlflow.entities import Run

from policyline.tasks.home import home
from policyline.tasks.tracking.run import HEARTBEAT_TAG, TrainingRun
from policyline.tasks.tracking.store import client, experiment_id

SLOT_TAG = "policyline.slot"
SILENT_SECONDS = 90.0
POLL_SECONDS = 2.0

logger = logging.getLogger(__name__)


def _lock(name: str) -> FileLock:
    return FileLock(home("locks") / f"{quote(name, safe='')}.lock")


def _slot_id(lock: FileLock) -> str:
    """Tells this home's runs from others'. Host names and paths repeat across containers."""
    record = Path(lock.lock_file).with_suffix(".id")
    if not record.exists():
        record.write_text(uuid.uuid4().hex)
    return record.read_text()


def _close_dead_runs(name: str, slot: str) -> list[Run]:
    """With the lock held: marks dead runs as failed, and returns those that are alive elsewhere."""
    alive = []
    for run in client().search_runs([experiment_id(name)], "attributes.status = 'RUNNING'"):
        tags = run.data.tags
        if SLOT_TAG not in tags:
            continue
        heard = float(tags.get(HEARTBEAT_TAG, run.info.start_time / 1000))
        if tags[SLOT_TAG] != slot and time.time() - heard < SILENT_SECONDS:
            alive.append(run)
        else:
            logger.info("Run %s died while it was running, and is now marked as failed", run.info.run_id)
            TrainingRun(run.info.run_id).close("FAILED")
    return alive


@contextmanager
def training_slot(name: str) -> Iterator[str]:
    """Waits until no other run is training this model. Yields the value for the run's `SLOT_TAG`."""
    lock = _lock(name)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        logger.warning("Another run is training %s: waiting for it to finish", name)
        lock.acquire()
    try:
        slot = _slot_id(lock)
        if alive := _close_dead_runs(name, slot):
            logger.warning("Run %s is training %s elsewhere: waiting for it", alive[0].info.run_id, name)
        while alive:
            time.sleep(POLL_SECONDS)
            alive = _close_dead_runs(name, slot)
        yield slot
    finally:
        lock.release()


def close_dead_runs(name: str) -> None:
    """Marks a model's dead runs as failed. A run that holds the slot has done so already."""
    lock = _lock(name)
    try:
        with lock.acquire(timeout=0):
            _close_dead_runs(name, _slot_id(lock))
    except Timeout:
        return
