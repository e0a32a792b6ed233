"""A schedule's ticks: of those that are due, only the newest runs."""

import hashlib
from datetime import UTC, datetime
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelled

SUPERSEDED = "a later tick of the schedule is already due"


def runs_in_states(deployment_id: UUID, *states: StateType) -> list[FlowRun]:
    """A deployment's runs in these states that should have started by now, oldest first."""
    wanted = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment_id]},
            "state": {"type": {"any_": states}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(runs)):
            runs += page
    return sorted(runs, key=due_time)


def due_time(run: FlowRun) -> datetime:
    assert run.expected_start_time is not None
    return run.expected_start_time


def skip_missed_ticks(deployment_id: UUID) -> FlowRun | None:
    """Cancels every waiting tick but the newest, and returns that one."""
    waiting = runs_in_states(deployment_id, StateType.SCHEDULED)
    ticks = [run for run in waiting if run.auto_scheduled and run.run_count == 0]
    with get_client(sync_client=True) as client:
        for missed in ticks[:-1]:
            client.set_flow_run_state(missed.id, Cancelled(name="Skipped", message=SUPERSEDED), force=True)
    return ticks[-1] if ticks else None


def is_superseded(tick: FlowRun) -> bool:
    """Whether a later tick is waiting. The ones between are cancelled, which spares starting each."""
    newest = skip_missed_ticks(tick.deployment_id) if tick.deployment_id else None
    return newest is not None and due_time(newest) > due_time(tick)


def tick_seed(seed: int, tick: FlowRun) -> int:
    """Differs from tick to tick, and is the same however late a tick starts."""
    digest = hashlib.sha256(f"{seed} {due_time(tick).timestamp():.0f}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
