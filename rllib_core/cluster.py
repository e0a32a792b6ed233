"""The connection to Ray: the cluster at `RAY_ADDRESS`, or a local one that stays on loopback."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from policyline.rllib_core.errors import InputError

QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # We raise the first worker's error. Ray would print each of the others' as well.
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
_QUIET_DRIVER: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.WARNING}
_CONNECT_SECONDS = 10
_SWEEPER = """
import contextlib, psutil, sys
left = psutil.Process(int(sys.argv[1])).children()
sys.stdin.read()
for process in left:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
"""


class AbortedError(Exception):
    """A wait for Ray actors was given up, because another stage failed or the run was cancelled."""


@contextmanager
def connected(modules: Sequence[Path] = ()) -> Iterator[Any]:
    """Yields the `ray` module, connected. Whoever made the connection ends it.

    `modules` are files and packages that a cluster's workers must be able to import.
    """
    os.environ.update(QUIET_ENVIRONMENT)
    import ray

    if ray.is_initialized():
        yield ray
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        try:
            with _keeping_sigterm():
                if address == "local":
                    _start_local(ray)
                    stack.enter_context(_start_sweeper(ray))
                else:
                    _check_reachable(address)
                    ray.init(address=address, runtime_env={"py_modules": list(map(str, modules))}, **_QUIET_DRIVER)
            yield ray
        finally:
            ray.shutdown()


def call_nobody() -> None:
    """Nodes that this process starts from now on send no usage report and ask no cloud metadata address."""
    os.environ.update(QUIET_ENVIRONMENT)
    from ray._private import node

    # Even without a dashboard Ray starts an API server, which asks the cloud metadata addresses who hosts it.
    node.Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]


def stay_on_loopback() -> None:
    """Nodes that this process starts from now on listen on loopback alone, and call nobody."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    call_nobody()
    from ray._private import ray_constants

    # Ray read that variable when it was imported.
    ray_constants.ENABLE_RAY_CLUSTER = False


def _start_local(ray: Any) -> None:
    stay_on_loopback()
    # Ray would give its workers a low priority, and any other busy process would then starve the run.
    os.environ.setdefault("RAY_worker_niceness", "0")
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    ray.init(
        address="local",
        include_dashboard=False,
        resources={"TPU": 0},
        runtime_env={"env_vars": {"PYTHONPATH": path}},
        **_QUIET_DRIVER,
    )


def _start_sweeper(ray: Any) -> subprocess.Popen[bytes]:
    """A process that ends the node's agents when this one ends. If we are killed they linger, to report it."""
    raylet = ray._private.worker._global_node.all_processes["raylet"][0].process
    command = [sys.executable, "-P", "-c", _SWEEPER, str(raylet.pid)]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it must be HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Ray cluster at RAY_ADDRESS {address}: {error}") from error


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray replaces the handler with one that exits, which would turn a cancelled run into a crashed one."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
