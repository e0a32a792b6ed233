"""What MLflow records about training runs: their settings, and how they relate to Prefect's runs."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow.entities import Param, Run

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking.address import ui_url
from policyline.tasks.tracking.spool import mlflow_key
from policyline.tasks.tracking.store import client, download, experiment_id, if_present

FLOW_RUN_TAG = "policyline.flow_run"
CHANGED_TAG = "policyline.changed."
MAX_VALUE_LENGTH = 6000  # MLflow's limit.


def find_run(run_id: str) -> Run:
    run = if_present(client().get_run, run_id) if re.fullmatch(r"[0-9a-f]{32}", run_id) else None
    if run is None:
        raise InputError(f"there is no run {run_id!r} in MLflow")
    if FLOW_RUN_TAG not in run.data.tags or run.info.lifecycle_stage == "deleted":
        raise InputError(f"run {run_id} is deleted, or is not a training run")
    return run


def name_of(run: Run) -> str:
    return client().get_experiment(run.info.experiment_id).name


def run_of_flow(name: str, flow_run_id: str) -> Run | None:
    """The run that an earlier attempt of this Prefect run worked on."""
    runs = client().search_runs([experiment_id(name)], f"tags.`{FLOW_RUN_TAG}` = '{flow_run_id}'")
    return runs[0] if runs else None


def last_finished_run(name: str) -> Run | None:
    finished = f"attributes.status = 'FINISHED' and tags.`{FLOW_RUN_TAG}` LIKE '%'"
    runs = client().search_runs([experiment_id(name)], finished, max_results=1)
    return runs[0] if runs else None


def open_run(name: str, run_id: str | None, run_name: str, tags: Mapping[str, str]) -> str:
    """Creates a run with these tags, or sets them on the run being resumed. Returns its id."""
    if run_id is None:
        return client().create_run(experiment_id(name), tags=dict(tags), run_name=run_name).info.run_id
    for key, value in tags.items():
        client().set_tag(run_id, key, value)
    return run_id


def mark_failed(run: Run) -> None:
    client().set_terminated(run.info.run_id, "FAILED")


def run_url(name: str, run_id: str) -> str | None:
    base = ui_url()
    return base and f"{base}/#/experiments/{experiment_id(name)}/runs/{run_id}"


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield mlflow_key(f"{prefix}{key}"), text[:MAX_VALUE_LENGTH]


def record_settings(run_id: str, spec: Mapping[str, Any], overrides: Sequence[str]) -> None:
    """Logs the whole spec as `spec.json`, and its values as parameters.

    A parameter can never be rewritten, so a value that a resume changes is recorded in a tag.
    """
    store = client()
    store.log_dict(run_id, {"format_version": 1, "overrides": list(overrides)}, "overrides.json")
    store.log_dict(run_id, dict(spec), "spec.json")
    recorded = store.get_run(run_id).data
    values = dict(_flatten(spec))
    store.log_batch(run_id, params=[Param(*item) for item in values.items() if item[0] not in recorded.params])
    for key, first in recorded.params.items():
        if key in values and (values[key] != first or CHANGED_TAG + key in recorded.tags):
            store.set_tag(run_id, CHANGED_TAG + key, values[key])


def recorded_settings(run: Run) -> tuple[dict[str, Any], list[str]] | None:
    """The spec that a run last used, and the overrides among it. None if it died before recording them."""
    if not run.data.params:
        return None
    with tempfile.TemporaryDirectory() as folder:
        spec, overrides = (
            json.loads(download(f"runs:/{run.info.run_id}/{name}", Path(folder)).read_text())
            for name in ("spec.json", "overrides.json")
        )
    return spec, overrides["overrides"]
