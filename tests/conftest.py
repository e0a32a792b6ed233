"""One home folder and one Prefect server for the whole test session."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

# Set before any test imports Prefect or MLflow, so that none reaches the developer's own servers or files.
for variable in list(os.environ):
    if variable.startswith(("PREFECT_", "MLFLOW_", "POLICYLINE_")) or variable == "RAY_ADDRESS":
        del os.environ[variable]
HOME = Path(tempfile.mkdtemp(prefix="policyline-")).resolve()
os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, where spinning threads would starve each other.
os.environ["POLICYLINE_HOME"] = str(HOME)
os.environ["PREFECT_HOME"] = str(HOME / "prefect")

from policyline.flows import embedded  # noqa: E402


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def home():
    """The session's home folder. Its MLflow store is shared, so use `name` for anything registered."""
    return HOME


@pytest.fixture(scope="session")
def prefect_server(home):
    """The server that flows use anyway. Ask for it to call a task, or Prefect's client, outside a flow."""
    embedded.private_server(home)
    from policyline.flows.definition import prefect_server

    with prefect_server():
        yield embedded.private_server(home)
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def policyline(prefect_server, tmp_path):
    """Runs the command in `tmp_path`, over the session's home and server.

    It checks the exit status, and returns the parsed object with `--json`, or else the finished process.
    """

    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "policyline.flows.cli", *map(str, arguments)],
            env=os.environ | prefect_server.client_settings | (env or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments and status == 0 else done

    return run
