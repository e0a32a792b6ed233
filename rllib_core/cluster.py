"""The connection to Ray: the cluster at `RAY_ADDRESS`, or a local one that stays on loopback."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}


class AbortedError(Exception):
    """A wait for Ray actors was given up, because another stage failed or the run was cancelled."""


@contextmanager
def connected(modules: Sequence[Path] = ()) -> Iterator[Any]:
    """Yields the `ray` module, connected. Whoever made the connection ends it.

    `modules` are files and packages that a cluster's workers must be able to import.
    """
    address = os.environ.get("RAY_ADDRESS")
    os.environ.update(QUIET_ENVIRONMENT if address else QUIET_ENVIRONMENT | LOOPBACK_ENVIRONMENT)
    import ray

    if ray.is_initialized():
        yield ray
        return
    if address:
        ray.init(address=address, log_to_driver=False, runtime_env={"py_modules": list(map(str, modules))})
    else:
        _start_local(ray)
    try:
        yield ray
    finally:
        ray.shutdown()


def _start_local(ray: Any) -> None:
    from ray._private.node import Node

    # Even without a dashboard Ray starts an API server, which asks the cloud metadata addresses who hosts it.
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        resources={"TPU": 0},
        runtime_env={"env_vars": {"PYTHONPATH": os.pathsep.join(str(Path(p).resolve()) for p in sys.path)}},
    )
