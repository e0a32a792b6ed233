"""`policyline up`: the Prefect server, the MLflow UI and a runner, on loopback and over the home folder."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, cast
from uuid import UUID

from filelock import FileLock, Timeout

from policyline.flows.embedded import START_SECONDS, STOP_SECONDS, PrefectServer, listen, stack_file
from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home
from policyline.tasks.tracking.address import embedded_uri, tracking_uri, ui_url

if TYPE_CHECKING:
    from policyline.rllib_core.training.spec import Spec

POLL_SECONDS = 2
# `mlflow server` has children of its own. This ends them all once our pipe closes, even if we are killed.
_WHILE_PARENT_LIVES = 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"'


@contextmanager
def servers(prefect_port: int, mlflow_port: int) -> Iterator[dict[str, str]]:
    """Runs whichever of the two servers is not configured elsewhere, and yields the links to their UIs.

    Call this before Prefect is imported: it configures this process and its children by their environment.
    """
    os.environ.setdefault("PREFECT_HOME", str(home("prefect")))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(stack_file().with_suffix(".lock"), timeout=1))
        except Timeout:
            raise InputError(f"`policyline up` is already running over {home()}") from None
        stack_file().unlink(missing_ok=True)
        environment: dict[str, str] = {}
        prefect = None if os.environ.get("PREFECT_API_URL") else PrefectServer(prefect_port, with_ui=True)
        if prefect:
            stack.callback(prefect.stop)
            environment |= prefect.client_settings
        if tracking_uri() == embedded_uri():
            environment["POLICYLINE_MLFLOW_UI_URL"] = stack.enter_context(_mlflow_ui(mlflow_port))
        if prefect:
            prefect.wait_until_ready()
        os.environ.update(environment, POLICYLINE_HOME=str(home()))
        staged = stack_file().with_suffix(".new")
        staged.write_text(json.dumps(environment))
        stack.callback(staged.replace(stack_file()).unlink)
        yield {
            "prefect": prefect.url if prefect else "PREFECT_API_URL",
            "mlflow": ui_url() or "MLFLOW_TRACKING_URI",
        }


@contextmanager
def _mlflow_ui(port: int) -> Iterator[str]:
    from policyline.tasks.tracking.store import client

    with listen(port) as probe:
        port = probe.getsockname()[1]
    client()  # The server would create the store without taking our lock.
    log = home("logs") / "mlflow.log"
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri={embedded_uri()}"]
    command += [f"--artifacts-destination={home('artifacts')}", "--uvicorn-opts=--no-access-log"]
    with log.open("a") as output:
        process = subprocess.Popen(
            ["sh", "-c", _WHILE_PARENT_LIVES, "sh", *command],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            cwd=home(),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(f"the MLflow UI did not start: see {log}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.communicate(timeout=STOP_SECONDS)


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def runner(specs: Sequence["Spec"]) -> Iterator[None]:
    """Creates the specs' deployments, and after the body runs them until Ctrl-C or SIGTERM."""
    import asyncio

    from prefect.runner import Runner

    from policyline.flows import deployments, recovery, ticks

    serving = Runner(
        "policyline",
        query_seconds=POLL_SECONDS,
        prefetch_seconds=0,
        heartbeat_seconds=deployments.HEARTBEAT_SECONDS,
        limit=None,
        pause_on_shutdown=False,
    )
    for spec in specs:
        training_id = cast(UUID, serving.add_deployment(deployments.training_deployment(spec)))
        for deployment in deployments.companion_deployments(spec, training_id):
            serving.add_deployment(deployment)
        ticks.skip_missed_ticks(training_id)
        for run in ticks.runs_in_states(training_id, *recovery.UNFINISHED):
            recovery.crash_if_dead(spec.name, run.id)
            recovery.resume_crashed(spec.name, run.id)
    yield
    # Left to itself the runner answers Ctrl-C by killing its flows, before they have saved.
    signal.signal(signal.SIGINT, serving.handle_sigterm)
    asyncio.run(serving.start())
