"""The training loop as Prefect sees it: rounds of three tasks, each ending in a checkpoint."""

import concurrent.futures
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect.exceptions import TerminationSignal

from policyline.flows.progress import Progress
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.learning.group import LearnerLostError
from policyline.rllib_core.training.trainer import Trainer
from policyline.tasks.checkpoint import checkpoint
from policyline.tasks.learn import learn
from policyline.tasks.load import load
from policyline.tasks.sample import sample
from policyline.tasks.tracking.run import TrainingRun

RETRIES = 2
REDRAW_SECONDS = 0.5
STOP_REQUESTS = (KeyboardInterrupt, TerminationSignal)

logger = logging.getLogger(__name__)


def train_in_rounds(trainer: Trainer, run: TrainingRun, progress: Progress) -> None:
    """Trains to the end. A round that fails starts again from the checkpoint, `RETRIES` times in a row."""
    failures = 0
    while not trainer.finished:
        error = _run_round(trainer, run, progress)
        if error is None:
            try:
                _save(trainer, run)
            except LearnerLostError as lost:
                error = lost
            else:
                failures = 0
                continue
        failures += 1
        latest = run.checkpoints.latest()
        if latest is None or failures > RETRIES or isinstance(error, InputError | TrainingError):
            raise error
        logger.warning("A round failed (%r). Trying again from step %s", error, latest.name)
        trainer.restore(latest)


def _run_round(trainer: Trainer, run: TrainingRun, progress: Progress) -> BaseException | None:
    round_ = trainer.next_round()
    stages: list[Any] = []
    try:
        stages += (stage.submit(round_) for stage in (sample, load, learn))
        while not _wait(stages, REDRAW_SECONDS):
            progress.update(trainer.steps, run.latest_metrics)
    except STOP_REQUESTS:
        if len(stages) == 3:
            logger.warning("Stopping after the batches in flight. Interrupt again to stop without saving")
            round_.stop()
            # Ctrl-C on a runner reaches its flows twice: from the terminal, then as the runner's SIGTERM.
            with suppress(TerminationSignal):
                _wait(stages)
            if _first_error(stages) is None:
                _save(trainer, run)
        raise
    finally:
        if len(stages) < 3 or not _wait(stages, 0):
            round_.abort()
            _wait(stages)
    progress.update(trainer.steps, run.latest_metrics)
    return _first_error(stages)


def _save(trainer: Trainer, run: TrainingRun) -> None:
    # Signals arrive on the main thread, so one cannot break off a write that is made on another.
    saving = checkpoint.submit(trainer, run)
    try:
        saving.result()
    finally:
        _wait([saving])


def _wait(futures: Sequence[Any], seconds: float | None = None) -> bool:
    """Whether all have ended. Prefect's own `wait` times out by an alarm signal or a thread of its own."""
    return not concurrent.futures.wait([future.wrapped_future for future in futures], seconds).not_done


def _first_error(stages: Sequence[Any]) -> BaseException | None:
    results = [stage.result(raise_on_failure=False) for stage in stages]
    return next((result for result in results if isinstance(result, BaseException)), None)
