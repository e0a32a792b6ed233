"""One training run in MLflow, from its start or resumption to its final status."""

import logging
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import Self

from mlflow.exceptions import MlflowException

from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home
from policyline.tasks.tracking.checkpoints import Checkpoints
from policyline.tasks.tracking.spool import MetricSpool
from policyline.tasks.tracking.store import client

HEARTBEAT_TAG = "policyline.heartbeat"
SEND_SECONDS = 10.0
OUTAGE_SECONDS = 1800.0
UNREACHABLE = (MlflowException, OSError)

logger = logging.getLogger(__name__)


class TrainingRun:
    """A context manager. Metrics and checkpoints go to disk, and a thread carries them on to MLflow."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._folder = home("runs", run_id)
        self.checkpoints = Checkpoints(run_id, self._folder)
        self.latest_metrics: dict[str, float] = {}
        self._spool = MetricSpool(run_id, self._folder)
        self._sending = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        self._ended = threading.Event()
        self._behind = False

    def __enter__(self) -> Self:
        self._status_before = client().get_run(self.id).info.status
        self._beat()
        client().update_run(self.id, "RUNNING")
        threading.Thread(target=self._send_until_closed, name="mlflow-sender", daemon=True).start()
        threading.Thread(target=self._beat_until_ended, name="mlflow-heartbeat", daemon=True).start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close("FINISHED")
        elif isinstance(error, InputError) and self._status_before != "RUNNING":
            self.close(self._status_before)  # A resume that was refused has changed nothing.
        elif isinstance(error, Exception):
            self.close("FAILED")
        else:  # Ctrl-C, or Prefect's cancellation.
            self.close("KILLED")

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """Never waits for MLflow."""
        self.latest_metrics.update(values)
        self._spool.append(values, step)

    def send_soon(self) -> None:
        self._wake.set()

    def flush(self) -> str:
        """Waits until MLflow has every metric and the last checkpoint, and returns that checkpoint's URI."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while not self._try_to_send():
            if time.monotonic() > deadline:
                raise OSError(
                    f"MLflow has taken nothing for {OUTAGE_SECONDS:g} s. The work is kept in {self._folder}: "
                    f"once it is back, run `policyline train --resume {self.id}`"
                )
            time.sleep(SEND_SECONDS / 5)
        assert self.checkpoints.uri is not None
        return self.checkpoints.uri

    def close(self, status: str) -> None:
        """Hands over what is left and marks the run. If MLflow is away, the model's next run does both."""
        self._closed = True
        self._wake.set()
        try:
            delivered = self._try_to_send()
        finally:
            self._ended.set()
        try:
            client().set_terminated(self.id, status)
        except UNREACHABLE as error:
            logger.warning("Could not mark run %s as %s: %s", self.id, status, error)
        if delivered:
            with self._sending:
                shutil.rmtree(self._folder)

    def _beat(self) -> None:
        client().set_tag(self.id, HEARTBEAT_TAG, int(time.time()))

    def _beat_until_ended(self) -> None:
        """Apart from the sender, which may spend minutes on one checkpoint."""
        while not self._ended.wait(SEND_SECONDS):
            with suppress(*UNREACHABLE):
                self._beat()

    def _send_until_closed(self) -> None:
        while True:
            self._wake.wait(SEND_SECONDS)
            self._wake.clear()
            if self._closed:
                return
            self._try_to_send()

    def _try_to_send(self) -> bool:
        with self._sending:
            if not self._folder.exists():
                return True
            try:
                self._spool.send()
                self.checkpoints.send()
            except UNREACHABLE as error:
                if not self._behind:
                    logger.warning(
                        "Cannot write to MLflow (%s). Metrics and checkpoints wait in %s",
                        error,
                        self._folder,
                    )
                self._behind = True
            else:
                self._behind = False
            return not self._behind
