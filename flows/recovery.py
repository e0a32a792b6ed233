"""Notices a deployment's dead training runs, and resumes its crashed ones."""

import logging
from typing import Literal
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import StateType
from prefect.states import AwaitingRetry, Cancelled, Crashed

from policyline.flows.definition import announce, pipeline
from policyline.tasks.tracking.history import mark_failed, run_of_flow
from policyline.tasks.tracking.slot import close_dead_runs

MAX_RESUMES = 3
UNFINISHED = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)

logger = logging.getLogger(__name__)


@pipeline
def recover(name: str, flow_run: str, symptom: Literal["silent", "crashed"]) -> None:
    """Started by Prefect when a training run stops sending heartbeats or crashes.

    Args:
        name: The spec's name.
        flow_run: The id of the Prefect run.
        symptom: A silent run is marked as crashed if it is dead. A crashed run is resumed.
    """
    flow_run_id = UUID(flow_run.removeprefix("prefect.flow-run."))
    if symptom == "silent":
        crash_if_dead(name, flow_run_id)
    else:
        resume_crashed(name, flow_run_id)


def crash_if_dead(name: str, flow_run_id: UUID) -> None:
    """Ends a silent run in both Prefect and MLflow, which frees its slot, unless it is still training."""
    close_dead_runs(name)
    tracked = run_of_flow(name, str(flow_run_id))
    if tracked and tracked.info.status == "RUNNING":
        logger.info("Run %s is still training", tracked.info.run_id)
        return
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(flow_run_id).state_type
        if state in UNFINISHED:
            ended = Cancelled if state == StateType.CANCELLING else Crashed
            client.set_flow_run_state(flow_run_id, ended(message="Its process is gone"), force=True)


def resume_crashed(name: str, flow_run_id: UUID) -> None:
    """Schedules the same Prefect run again. It finds its MLflow run, and goes on from the checkpoint."""
    close_dead_runs(name)
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(flow_run_id)
        if run.state_type != StateType.CRASHED:
            return
        crashes = sum(state.is_crashed() for state in client.read_flow_run_states(flow_run_id))
        if crashes <= MAX_RESUMES:
            message = f"Resuming after crash {crashes}, of at most {MAX_RESUMES}"
            client.set_flow_run_state(flow_run_id, AwaitingRetry(message=message))
            announce("resumed", run, message)
            return
    if tracked := run_of_flow(name, str(flow_run_id)):
        mark_failed(tracked)
    announce("failed", run, f"Crashed {crashes} times, and will not be resumed again")
