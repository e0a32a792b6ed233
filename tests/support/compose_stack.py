"""Runs the services of infra/compose.yaml as processes on loopback, with their own commands and environments."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from pathlib import Path

import psutil
import pytest
from processes import eventually

ROOT = Path(__file__).parents[2]
SECRETS = (
    "POSTGRES_PASSWORD",
    "S3_SECRET_KEY",
    "PREFECT_PASSWORD",
    "MLFLOW_PASSWORD",
    "MLFLOW_SECRET_KEY",
    "RAY_TOKEN",
)
PORTS = ("5432", "8333", "9333", "8080", "8888", "4200", "5000", "6379")
# infra/bin comes first, as in the image: Ray's own command would call the cloud metadata addresses.
_FOLDERS = [ROOT / "infra/bin", Path(sys.executable).parent, os.environ["PATH"], ROOT / ".venv/stack/bin"]
PATH = os.pathsep.join(map(str, [*_FOLDERS, *Path("/usr/lib/postgresql").glob("*/bin")]))


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        (pytest.fail if "REQUIRE_STACK" in os.environ else pytest.skip)(f"needs {missing}: see docs/deployment.md")


def compose_config(variables):
    require("docker-compose")
    command = ["docker-compose", "--env-file", os.devnull, "-f", ROOT / "infra/compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env={"PATH": PATH} | variables, capture_output=True, text=True)


def _free_ports():
    """Below the range of outgoing connections, and free 10,000 higher too, where SeaweedFS puts gRPC."""
    for port in range(20_000 + os.getpid() % 1000, 22_000):
        with suppress(OSError):
            for each in (port, port + 10_000):
                socket.create_server(("127.0.0.1", each)).close()
            yield str(port)


class Stack:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.secrets = {name: f"secret{secrets.token_hex(12)}" for name in SECRETS}
        self.ports = dict(zip(PORTS, _free_ports(), strict=False))
        text = compose_config(self.secrets).stdout
        text = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: self.ports[port[0]], text)
        hosts = "|".join(json.loads(text)["services"])
        text = re.sub(rf'\b({hosts})(?=:\d)|0\.0\.0\.0|(?<="PGHOST": ")\w+', "127.0.0.1", text)
        for inside, here in {"/opt/policyline": ROOT, "/home/policyline": folder, "=/data": f"={folder}/s3"}.items():
            text = text.replace(inside, str(here))
        text = text.replace("ray start --block --address", f"python {ROOT}/tests/support/ray_join.py --address")
        self.services = json.loads(text)["services"]

    def environment(self, name):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        local = {"PATH": PATH, "HOME": str(home), "RAY_TMPDIR": str(self.folder)}
        return local | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} | self.services[name]["environment"]

    def start(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for needed in needs[name]:
                self._wait_for(needed)
            if name == "postgres":
                self._start_postgres()
            else:
                self._start(name, ["weed"] * (name == "s3") + self.services[name]["command"])

    def check_running(self):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-5000:]

    def family(self):
        running = [psutil.Process(process.pid) for process in self.processes.values() if process.poll() is None]
        return running + [child for process in running for child in process.children(recursive=True)]

    def stop(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
            process.wait()

    def _start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            options |= {"env": self.environment(name), "cwd": self.folder / name, "start_new_session": True}
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)

    def _wait_for(self, name):
        def healthy():
            self.check_running()
            check = self.services[name]["healthcheck"]["test"][1:]
            return subprocess.run(check, env={"PATH": PATH}, capture_output=True).returncode == 0

        eventually(healthy, 600, 0.5)

    def _start_postgres(self):
        """Does what the official image's entry point does."""
        settings, home = self.environment("postgres"), self.folder / "postgres"
        (home / "password").write_text(settings["POSTGRES_PASSWORD"])
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        if owner:
            shutil.chown(home, **owner)
        options = {"env": settings, "cwd": home, "check": True, "stdout": subprocess.DEVNULL, **owner}
        login = ["-U", settings["POSTGRES_USER"], "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(["initdb", "-D", "data", "-E", "UTF8", "--no-sync", *login], **options)
        with (ROOT / "infra/databases.sql").open() as statements:
            subprocess.run(["postgres", "--single", "-D", "data", "postgres"], stdin=statements, **options)
        self._start(
            "postgres", ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.ports["5432"], "-k", ""], **owner
        )


@contextmanager
def running_stack():
    require("weed", "initdb", "curl")
    # Not pytest's folder: Ray's socket paths must be short, and PostgreSQL's user must reach it.
    with tempfile.TemporaryDirectory(prefix="stack", ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o711)
        stack = Stack(Path(folder))
        try:
            stack.start()
            yield stack
        finally:
            stack.stop()
            for log in stack.folder.glob("*.log"):
                print(f"--- {log.name}\n{log.read_text()[-3000:]}")
