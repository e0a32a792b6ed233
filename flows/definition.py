"""What every flow has in common: its Prefect server, its refusal of credentials, and how it fails or stops."""

import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import prefect.settings
from prefect import Flow, State, get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.exceptions import CancelledRun
from prefect.states import Cancelled

from policyline.flows import embedded
from policyline.flows.credentials import refuse_in_parameters
from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home

P = ParamSpec("P")
R = TypeVar("R")

CODE_VARIABLE = "POLICYLINE_CODE"
"""Set by `policyline deploy` to the MLflow URI of the user's modules."""

INTERRUPTED = "Interrupted from the keyboard"


def _is_no_interruption(record: logging.LogRecord) -> bool:
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, CancelledRun) and str(error) == INTERRUPTED)


# Under a runner, Prefect logs a run that has cancelled itself as an unexpected exception, with a traceback.
for _logger in ("prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_logger).addFilter(_is_no_interruption)


@contextmanager
def prefect_server() -> Iterator[None]:
    """Within this, Prefect's clients reach the configured server or else the one in the home folder."""
    if prefect.settings.get_current_settings().api.url:
        yield
        return
    environment = embedded.running_stack() or {}
    if "PREFECT_API_URL" not in environment:
        server = embedded.private_server(home())
        server.wait_until_ready()
        environment = server.client_settings
    updates = {
        getattr(prefect.settings, name): value for name, value in environment.items() if name.startswith("PREFECT_")
    }
    with prefect.settings.temporary_settings(updates):
        yield


class PipelineFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_in_parameters(dict(zip(inspect.signature(self.fn).parameters, args, strict=False)) | kwargs)
        with prefect_server():
            try:
                return super().__call__(*args, **kwargs)
            except CancelledRun as error:
                raise KeyboardInterrupt from error


def current_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    return context.flow_run


def announce(event: str, flow_run: FlowRun, message: str | None) -> None:
    """Emits `policyline.run.<event>`, which an automation can turn into a notification."""
    emit_event(
        f"policyline.run.{event}",
        {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}", "prefect.resource.name": flow_run.name},
        payload={"message": message},
    )


def _announce_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    announce("failed", flow_run, state.message)


def _erase_credentials(flow_run: FlowRun) -> None:
    """A run made through Prefect's form or API has had its parameters stored before any code of ours runs."""
    try:
        refuse_in_parameters(flow_run.parameters)
    except InputError:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, parameters={})
        raise


def pipeline(function: Callable[P, R]) -> Flow[P, R]:
    """Makes a Prefect flow, named after the function."""

    @functools.wraps(function)
    def body(*args: P.args, **kwargs: P.kwargs) -> Any:
        _erase_credentials(current_flow_run())
        if CODE_VARIABLE in os.environ:
            from policyline.tasks.tracking.code import fetch_code

            sys.path.insert(0, str(fetch_code(os.environ[CODE_VARIABLE])))
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            # Prefect would call this a crash, and a crashed run is resumed.
            return Cancelled(message=INTERRUPTED)

    return PipelineFlow(body, name=function.__name__, persist_result=False, on_failure=[_announce_failure])
