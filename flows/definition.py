"""What every flow has in common: called with no Prefect server configured, it uses the embedded one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from policyline.flows import embedded
from policyline.tasks.home import home

# isort: split
# Prefect reads its settings on import, so it comes after the defaults that policyline.tasks sets.
import prefect.settings
from prefect import Flow

P = ParamSpec("P")
R = TypeVar("R")

# Prefect copies this logger's records to the run's log in its UI.
logging.getLogger("policyline").setLevel(logging.INFO)


@contextmanager
def prefect_server() -> Iterator[None]:
    """Within this, Prefect's clients reach the configured server or else the one in the home folder."""
    if prefect.settings.get_current_settings().api.url:
        yield
        return
    environment = embedded.running_stack()
    if environment is None:
        server = embedded.private_server(home())
        server.wait_until_ready()
        environment = server.client_settings
    updates = {
        getattr(prefect.settings, name): value
        for name, value in environment.items()
        if name.startswith("PREFECT_")
    }
    with prefect.settings.temporary_settings(updates):
        yield


class PipelineFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with prefect_server():
            return super().__call__(*args, **kwargs)


def pipeline(function: Callable[P, R]) -> Flow[P, R]:
    """Makes a Prefect flow, named after the function."""
    return PipelineFlow(function, name=function.__name__, persist_result=False)
