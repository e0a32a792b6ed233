"""Puts a trainer in its starting state, and saves it after each round."""

import logging
from pathlib import Path

from policyline.rllib_core.training.spec import Spec
from policyline.rllib_core.training.trainer import Trainer
from policyline.tasks.stage import stage
from policyline.tasks.tracking.registry import fetch_policy
from policyline.tasks.tracking.run import TrainingRun

logger = logging.getLogger(__name__)


@stage
def prepare(trainer: Trainer, run: TrainingRun, parents: dict[str, str]) -> None:
    """Loads the run's last checkpoint, or else `start_from`, then traces and compiles the update."""
    if latest := run.checkpoints.latest():
        trainer.restore(latest)
        logger.info("Resuming run %s from step %d", run.id, trainer.steps)
    elif parents:
        trainer.warm_start({name: _saved_policy(trainer.spec, name, uri) for name, uri in parents.items()})
        logger.info("Starting from %s", ", ".join(parents.values()))
    trainer.start()
    # The first round needs something to be retried from too.
    run.checkpoints.save(trainer.save, trainer.steps)


@stage
def checkpoint(trainer: Trainer, run: TrainingRun) -> None:
    """Saves to disk. The copy to MLflow happens in the background, so an outage holds nothing up."""
    run.checkpoints.save(trainer.save, trainer.steps)
    run.send_soon()


def _saved_policy(spec: Spec, name: str, uri: str) -> Path:
    fetched = fetch_policy(uri, name, any_id=True)
    # A version also carries the policies it played with. One named for a single policy means its own.
    if name in spec.policies and spec.policies[name].start_from:
        return fetched.folder
    return fetched.partners.get(name, fetched.folder)
