"""The MLflow store: the server at `MLFLOW_TRACKING_URI`, or a SQLite file in the home folder."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from policyline.tasks.home import home, migrating
from policyline.tasks.tracking.address import embedded_uri, tracking_uri

T = TypeVar("T")


def client() -> MlflowClient:
    """A client of the store. After this call `runs:/` and `models:/` URIs also refer to that store."""
    uri = tracking_uri()
    if not mlflow.is_tracking_uri_set() or mlflow.get_tracking_uri() != uri:
        mlflow.set_tracking_uri(uri)
        if uri == embedded_uri():
            # MLflow exports the URI, which would tie child processes with another home to this store.
            del os.environ["MLFLOW_TRACKING_URI"]
    return _open(uri)


@cache
def _open(uri: str) -> MlflowClient:
    with migrating(home() / "mlflow.db") if uri == embedded_uri() else nullcontext():
        return MlflowClient(uri)


def experiment_id(name: str) -> str:
    """The id of the experiment with this name, which is created or restored if need be."""
    store = client()
    experiment = store.get_experiment_by_name(name)
    if experiment is None:
        # A server chooses a location that its other clients can read. A bare database would choose ./mlruns.
        served = tracking_uri().startswith(("http", "databricks"))
        location = None if served else (home("artifacts") / quote(name, safe="")).as_uri()
        try:
            return store.create_experiment(name, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return experiment_id(name)
    if experiment.lifecycle_stage == "deleted":
        store.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def upload(run_id: str, folder: Path, path: str) -> str:
    """Copies the contents of `folder` to `path` among a run's artifacts, and returns their URI."""
    client().log_artifacts(run_id, str(folder), path)
    return f"runs:/{run_id}/{path}"


def download(uri: str, folder: Path) -> Path:
    """Copies the file or folder at an MLflow URI into `folder`, and returns where it is."""
    client()
    return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))


def if_present(lookup: Callable[..., T], *keys: str) -> T | None:
    """What `lookup` finds, or None if the store answers that it does not exist."""
    try:
        return lookup(*keys)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
