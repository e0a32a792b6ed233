"""Starts and stops the local Prefect server. Nothing here imports Prefect, so the two can load at once."""

import atexit
import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home

START_SECONDS = 300
STOP_SECONDS = 30
USUAL_UI_URL = "http://127.0.0.1:4200"


def listen(port: int) -> socket.socket:
    """A listening socket on loopback. Port 0 takes any free one."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error


class PrefectServer:
    """A server over the home folder. With a UI it also runs the scheduler and asks for no password."""

    def __init__(self, port: int = 0, with_ui: bool = False) -> None:
        folder = home("prefect")
        self._log = home("logs") / "prefect.log"
        self._ready = False
        with listen(port) as listener, self._log.open("a") as log:
            self.port = listener.getsockname()[1]
            self.url = f"http://127.0.0.1:{self.port}"
            self.client_settings = {"PREFECT_API_URL": f"{self.url}/api"}
            settings = {
                "PREFECT_HOME": str(folder),
                "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
                "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
                "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
                "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
                "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.url,
                "PREFECT_SERVER_UI_API_URL": "/api",
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
                "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
                "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "15",
                "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
                "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "5",
                "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
            }
            # A server with no UI is gone after its command, so links lead to where `up` will show its runs.
            self.client_settings["PREFECT_UI_URL"] = self.url if with_ui else USUAL_UI_URL
            if not with_ui:
                password = f"policyline:{secrets.token_hex(16)}"
                settings["PREFECT_SERVER_API_AUTH_STRING"] = password
                self.client_settings["PREFECT_API_AUTH_STRING"] = password
            mode = "ui" if with_ui else "api"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "policyline.flows.prefect_server", str(listener.fileno()), mode],
                env=os.environ | self.client_settings | settings,
                cwd=folder,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Ctrl-C must not reach it: the flow still has its last state to report.
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        if self._ready:
            return
        # The socket is already listening, so this request waits in its backlog until the server takes it.
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=START_SECONDS)
        try:
            connection.request("GET", "/api/health")
            connection.getresponse().read()
        except OSError as error:
            raise ChildProcessError(f"the local Prefect server did not start: see {self._log}") from error
        finally:
            connection.close()
        self._ready = True

    def stop(self) -> None:
        if not self._ready:
            self.process.kill()
        try:
            self.process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def stack_file() -> Path:
    """Where `policyline up` records its addresses. It holds a lock beside the file while it runs."""
    return home() / "up.json"


def running_stack() -> dict[str, str] | None:
    """The environment that reaches the servers of `policyline up`, if it is running over this home."""
    if not stack_file().exists():
        return None
    from filelock import FileLock, Timeout

    try:
        with FileLock(stack_file().with_suffix(".lock"), timeout=0):
            return None
    except Timeout:
        return json.loads(stack_file().read_text())


@cache
def private_server(folder: Path) -> PrefectServer:
    """This process's own server for the home `folder`. It is started once, and stopped at exit."""
    server = PrefectServer()
    atexit.register(server.stop)
    return server


def prepare_process() -> None:
    """For a process that is ours alone: picks its Prefect server, and starts it without waiting."""
    os.environ.setdefault("PREFECT_HOME", str(home("prefect")))
    if os.environ.get("PREFECT_API_URL"):
        return
    os.environ.update(running_stack() or {})
    # `up` has no Prefect server of its own to offer if it was pointed at another.
    if not os.environ.get("PREFECT_API_URL"):
        private_server(home())
