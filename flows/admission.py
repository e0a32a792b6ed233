"""Decides whether a planned run goes ahead, and opens its MLflow run if so."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.entities import Run
from prefect.artifacts import create_link_artifact
from prefect.client.schemas import FlowRun
from prefect.utilities.urls import url_for

from policyline.flows import ticks
from policyline.flows.plan import Plan, starting_points
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.tracking import history
from policyline.tasks.tracking.address import without_credentials
from policyline.tasks.tracking.checkpoints import prune_old_runs
from policyline.tasks.tracking.lineage import DATA_TAG
from policyline.tasks.tracking.run import TrainingRun
from policyline.tasks.tracking.slot import SLOT_TAG, training_slot

PARENTS_TAG = "policyline.parents"
SETTINGS_TAG = "policyline.settings_hash"

logger = logging.getLogger(__name__)


class Skipped(Exception):
    """The run has no reason to happen. The message says why."""


def _input_tags(spec: Spec) -> dict[str, str]:
    """What an offline result depends on, apart from the seed and the starting point."""
    if spec.data is None:
        return {}
    from policyline.rllib_core.offline.dataset import fingerprint

    settings = spec.model_dump_json(exclude={"seed", "start_from", "schedule", "folder"})
    settings += fingerprint(spec.evaluation.data) if spec.evaluation.data else ""
    return {
        DATA_TAG: fingerprint(spec.data),
        SETTINGS_TAG: hashlib.sha256(settings.encode()).hexdigest(),
    }


def _with_earlier(inputs: dict[str, str], earlier: Run | None) -> dict[str, str]:
    """A run that resumes on other data or settings has learned from both, and is the last word on neither."""
    before = earlier.data.tags if earlier else {}
    return {key: "+".join(dict.fromkeys([*before.get(key, now).split("+"), now])) for key, now in inputs.items()}


def _skip_if_pointless(plan: Plan, flow_run: FlowRun, inputs: dict[str, str]) -> None:
    if plan.is_tick and ticks.is_superseded(flow_run):
        raise Skipped(ticks.SUPERSEDED)
    if not flow_run.auto_scheduled or not (last := history.last_finished_run(plan.spec.name)):
        return
    if plan.resumes and last.info.start_time > plan.resumes.info.start_time:
        raise Skipped(f"run {last.info.run_id} began after this one and has finished")
    if plan.is_tick and inputs and inputs.items() <= last.data.tags.items():
        raise Skipped(f"no new data since run {last.info.run_id}")


@contextmanager
def admitted(plan: Plan, flow_run: FlowRun) -> Iterator[tuple[TrainingRun, dict[str, str]]]:
    """Holds the model's slot, and yields its MLflow run and the URI that each policy starts from."""
    spec, earlier = plan.spec, plan.resumes
    with training_slot(spec.name) as slot:
        inputs = _input_tags(spec)
        _skip_if_pointless(plan, flow_run, inputs)
        parents = json.loads(earlier.data.tags[PARENTS_TAG]) if earlier else starting_points(spec)
        tags = _with_earlier(inputs, earlier) | {
            SLOT_TAG: slot,
            history.FLOW_RUN_TAG: str(flow_run.id),
            PARENTS_TAG: json.dumps(parents),
        }
        if prefect_url := url_for(flow_run):
            tags["mlflow.note.content"] = f"[This run in Prefect]({without_credentials(prefect_url)})"
        run_id = history.open_run(spec.name, earlier.info.run_id if earlier else None, flow_run.name, tags)
        with TrainingRun(run_id) as run:
            logger.info("Training %s with seed %d in MLflow run %s", spec.name, spec.seed, run_id)
            if mlflow_url := history.run_url(spec.name, run_id):
                create_link_artifact(mlflow_url, "This run in MLflow", description="Metrics and checkpoints")
            if not (earlier and earlier.data.params):
                history.record_settings(run_id, spec.model_dump(mode="json"), plan.overrides)
            prune_old_runs(spec.name, run_id)
            yield run, parents
