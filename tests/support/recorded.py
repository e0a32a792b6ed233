"""What MLflow and Prefect have recorded about a model's runs."""

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from policyline.tasks.tracking.history import FLOW_RUN_TAG
from policyline.tasks.tracking.store import client, experiment_id


def runs(name):
    """The model's training runs, oldest first."""
    found = client().search_runs([experiment_id(name)], order_by=["start_time"])
    return [run for run in found if FLOW_RUN_TAG in run.data.tags]


def checkpointed(name):
    """The model's newest run, once it has a checkpoint in MLflow."""
    return next((run for run in runs(name)[-1:] if "policyline.checkpoint" in run.data.tags), None)


def versions(name):
    return sorted(int(version.version) for version in client().search_model_versions(f"name = '{name}'"))


def flow_run(flow_run_id):
    with get_client(sync_client=True) as prefect:
        return prefect.read_flow_run(flow_run_id)


def flow_run_of(run):
    return flow_run(run.data.tags[FLOW_RUN_TAG])


def task_runs(run):
    wanted = FlowRunFilter(id={"any_": [run.data.tags[FLOW_RUN_TAG]]})
    with get_client(sync_client=True) as prefect:
        return prefect.read_task_runs(flow_run_filter=wanted)


def events(event, resource_name):
    wanted = {"event": {"name": [event]}, "resource": {"labels": {"prefect.resource.name": resource_name}}}
    with get_client(sync_client=True) as prefect:
        return prefect.request("POST", "/events/filter", json={"filter": wanted}).json()["events"]
